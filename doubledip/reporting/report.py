"""One self-contained HTML page: the answer, then the tables and plots behind it."""

import re
from collections import Counter
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path

from markupsafe import Markup

from doubledip.errors import InputError, suggest
from doubledip.pages import render_page
from doubledip.pipeline.findings import RISK, rounded_up
from doubledip.pipeline.rows import grouped
from doubledip.reporting import plots
from doubledip.reporting.close_ups import close_ups
from doubledip.reporting.drawing import FIGURE_FORMATS, Gallery, report_style
from doubledip.reporting.explanations import attack_list, glossary, remarks
from doubledip.reporting.naming import shared_params
from doubledip.reporting.pooling import Setting
from doubledip.reporting.standings import ATTACKER, Standing, headlines, standings
from doubledip.reporting.steps import Commands, next_steps
from doubledip.reporting.verdict import Answer, Verdict

#: The datasets that get plots, which keeps a large sweep's page quick and small.
MOST_DATASETS = 6


@dataclass(frozen=True)
class Comparison:
    """The plots of one dataset."""

    dataset: str
    plane: Markup | None
    stages: Markup | None
    frozen: Markup | None


def render_report(
    name: str,
    verdict: Verdict,
    commands: Commands | None = None,
    *,
    figures: Path | None = None,
    figure_format: str = "svg",
) -> str:
    if figure_format not in FIGURE_FORMATS:
        raise InputError(
            f'--figure-format: "{figure_format}" is unknown; {suggest(figure_format, FIGURE_FORMATS)}'
        )
    rows, answers, stands = verdict.rows, verdict.answers, standings(verdict)
    by_dataset = grouped(rows, lambda row: str(row.params.get("dataset", "")))
    gallery = Gallery(figures, figure_format)
    with report_style():
        comparisons = [
            _compare(answer, stands, gallery, f"-{number}-{_slug(answer.dataset)}" * (len(answers) > 1))
            for number, answer in enumerate(answers[:MOST_DATASETS], 1)
            if len(answer.settings) > 1 or (figures and answer.dataset)
        ]
        details = close_ups(answers, stands, gallery)
    return render_page(
        "doubledip.reporting",
        "report.html",
        name=name,
        today=date.today(),
        version=version("doubledip"),
        statuses=Counter(row.status for row in rows),
        bound=f"{verdict.max_asr:g}",
        access=verdict.access,
        attacker=ATTACKER[verdict.access],
        risk=RISK[verdict.access],
        answers=answers,
        headlines=headlines(verdict),
        outcomes=dict.fromkeys(by_dataset, "undecided") | {each.dataset: each.outcome for each in answers},
        steps={each.dataset: list(next_steps(each, commands, by_dataset[each.dataset])) for each in answers},
        run_command=commands.run(rows[0]) if commands and rows else "",
        warnings=[
            (setting, text) for setting, each in stands.items() if each.own for text in each.own.warnings
        ],
        standings=stands,
        shared=shared_params(rows),
        remarks={setting: remarks(each) for setting, each in stands.items()},
        comparisons=comparisons,
        unplotted=answers[MOST_DATASETS:],
        attacks=attack_list(verdict),
        close_ups=details,
        glossary=glossary(rows),
        fingerprints={
            dataset or "Fingerprint": ", ".join(found)
            for dataset, each in by_dataset.items()
            if (
                found := dict.fromkeys(
                    r.fingerprint for r in each if r.fingerprint and r.status == "finished"
                )
            )
        },
        rounded_up=rounded_up,
    )


def write_report(out: Path, page: str) -> None:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"--out: {out} cannot be written: {error.strerror}; name another file") from None


def _compare(answer: Answer, stands: dict[Setting, Standing], gallery: Gallery, suffix: str) -> Comparison:
    own = {setting: stands[setting] for setting in answer.settings}
    return Comparison(
        answer.dataset,
        gallery.show("plane" + suffix, plots.plane(own, answer)),
        gallery.show("stages" + suffix, plots.stages(own)),
        gallery.show("frozen" + suffix, plots.frozen_layers(own)),
    )


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[A-Za-z0-9]+", text))[-40:]
