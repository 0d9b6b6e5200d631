"""One self-contained HTML page: the answer, then the plots and tables behind it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from doubledip.errors import InputError, suggest
from doubledip.pipeline.findings import RISK, counting
from doubledip.pipeline.rows import Row, attacks_of, varying
from doubledip.reporting import attack_plots, layout, plots
from doubledip.reporting.drawing import FIGURE_FORMATS, Gallery, report_style
from doubledip.reporting.pooling import Setting, pareto_front, pool
from doubledip.reporting.verdict import Answer, Verdict

#: What keeps a large sweep's page quick and small: datasets with plots, and panels in the close-ups.
MOST_DATASETS, MOST_PANELS = 6, 30


@dataclass(frozen=True)
class Comparison:
    """The plots of one dataset."""

    dataset: str
    front: list[Setting]
    #: The outcome of each setting that was judged.
    outcomes: dict[Setting, str]
    plane: Markup | None
    stages: Markup | None
    frozen: Markup | None


@dataclass(frozen=True)
class CloseUp:
    """One setting's attacks. The plots and the classes are those of its first finished seed."""

    setting: Setting
    attacks: list[str]
    distributions: Markup | None
    roc: Markup | None


def render_report(
    name: str,
    verdict: Verdict,
    *,
    load_command: Callable[[Row], str] | None,
    figures: Path | None = None,
    figure_format: str = "svg",
) -> str:
    if figure_format not in FIGURE_FORMATS:
        raise InputError(
            f'--figure-format: "{figure_format}" is unknown; {suggest(figure_format, FIGURE_FORMATS)}'
        )
    rows, answers, settings = verdict.rows, verdict.answers, pool(verdict.rows)
    gallery = Gallery(figures, figure_format)
    with report_style():
        comparisons = [
            _compare(answer, gallery, f"-{number}-{_slug(answer.dataset)}" if len(answers) > 1 else "")
            for number, answer in enumerate(answers[:MOST_DATASETS], 1)
            if answer.dataset or len(answer.contenders) > 1
        ]
        close_ups = [_close_up(each, gallery, number) for number, each in enumerate(_featured(answers), 1)]
    shown = {"model", "backbone", "size", "frozen", "defense", "sigma", *varying(rows)}
    environment = Environment(
        loader=PackageLoader("doubledip.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["label"] = lambda setting: setting.label(shown - {"dataset"})
    environment.filters["full_label"] = lambda setting: setting.label(shown)
    environment.globals["counting"] = counting
    return environment.get_template("report.html").render(
        name=name,
        max_asr=verdict.max_asr,
        access=verdict.access,
        risk=RISK[verdict.access],
        statuses=Counter(row.status for row in rows),
        answers=answers,
        load_command=load_command,
        warnings=[
            (setting, text)
            for setting in settings
            for text in dict.fromkeys(chain.from_iterable(row.warnings for row in setting.finished))
        ],
        failed=[setting for setting in settings if any(row.status == "failed" for row in setting.rows)],
        comparisons=comparisons,
        unplotted=answers[MOST_DATASETS:],
        close_ups=close_ups,
        tables=layout.paper_tables(rows),
        legend=layout.LEGEND,
    )


def write_report(out: Path, page: str) -> None:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"--out: {out} cannot be written: {error.strerror}; name another file") from None


def _compare(answer: Answer, gallery: Gallery, suffix: str) -> Comparison:
    settings = answer.settings
    winner = answer.winner.setting if answer.winner else None
    return Comparison(
        answer.dataset,
        pareto_front(settings),
        {each.setting: each.outcome for each in answer.contenders},
        gallery.show("plane" + suffix, plots.plane(settings, winner, answer.max_asr)),
        gallery.show("stages" + suffix, plots.stages(settings)),
        gallery.show("frozen" + suffix, plots.frozen_layers(settings)),
    )


def _featured(answers: Sequence[Answer]) -> Iterator[Setting]:
    """From each dataset in turn: its answer, its Pareto front and the rest, while there are panels left."""
    rankings = [
        [
            answer.subject.setting,
            *pareto_front(answer.settings),
            *(each.setting for each in answer.contenders),
        ]
        for answer in answers
    ]
    panels = 0
    for setting in filter(None, dict.fromkeys(chain.from_iterable(zip_longest(*rankings)))):
        if panels >= MOST_PANELS:
            return
        panels += len(attacks_of(setting.finished)) + 2
        yield setting


def _close_up(setting: Setting, gallery: Gallery, number: int) -> CloseUp:
    names = attacks_of(setting.finished)
    details = setting.finished[0].details.get("attacks", {})
    attacks = {name: details[name] for name in names if name in details}
    return CloseUp(
        setting,
        names,
        gallery.show(f"scores-{number}", attack_plots.distributions(attacks) if attacks else None),
        gallery.show(f"roc-{number}", attack_plots.roc_curves(attacks) if attacks else None),
    )


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[A-Za-z0-9]+", text))[-40:]
