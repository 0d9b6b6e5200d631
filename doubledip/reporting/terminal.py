"""The table that `run`, `results` and `audit` print: a line for each setting, in 80 columns."""

from collections.abc import Iterator
from dataclasses import replace

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from doubledip.pipeline.findings import RISK
from doubledip.reporting.contender import REASONS
from doubledip.reporting.naming import printable, shared_params
from doubledip.reporting.pooling import Setting
from doubledip.reporting.standings import ATTACKER, Standing, headlines, standings
from doubledip.reporting.verdict import Verdict

STYLES = {"pass": "green", "fail": "red", "undecided": "yellow"}


def terminal_table(verdict: Verdict) -> RenderableType:
    lines = list(standings(verdict).values())
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 0))
    table.add_column("setting", overflow="fold")
    headings = ["acc", "ASR", "95%", "by", *(["proven"] if any(each.proven for each in lines) else [])]
    for heading in (*headings, "verdict"):
        table.add_column(heading, justify="left" if heading in ("by", "verdict") else "right", no_wrap=True)
    for each in lines:
        name = each.setting.name + (f" ({each.seeds})" if each.seeds else "")
        figures = _figures(each) if each.own else _unfinished(each.setting, RISK[verdict.access])
        cells = [Text(figures.get(heading, "")) for heading in headings]
        table.add_row(Text(name), *cells, Text(each.outcome, style=STYLES[each.outcome]))
    answers = headlines(verdict)
    sentences = [f"{dataset}: {text}" if len(answers) > 1 else text for dataset, text in answers.items()]
    notes = Text("\n".join(_notes(verdict, lines)), style="dim")
    return Group(table, notes, Text("\n".join(map(printable, sentences)), style="bold"))


def _figures(standing: Standing) -> dict[str, str]:
    assert standing.own
    tested = standing.setting.average("acc_test")
    return {
        "acc": f"{standing.setting.acc.value:.1f}" + ("" if tested is None else f" ({tested:.1f})"),
        "ASR": standing.risk.replace("at least ", ">="),
        "95%": f"{standing.asr.low:.1f}-{standing.asr.high:.1f}",
        "by": standing.own.strongest + ("!" if standing.own.warnings else ""),
        "proven": standing.proven,
    }


def _unfinished(setting: Setting, risk: str) -> dict[str, str]:
    """An outdated row keeps its figures, but today's attacks may find more."""
    statuses = {row.status for row in setting.rows}
    stored = Setting([replace(row, status="finished") for row in setting.rows if row.metrics])
    acc, asr = stored.average("acc"), stored.average(risk)
    figures = {} if acc is None or asr is None else {"acc": f"{acc:.1f}", "ASR": f">={asr:.1f}"}
    return figures | {"95%": "failed" if "failed" in statuses else min(statuses)}


def _notes(verdict: Verdict, lines: list[Standing]) -> Iterator[str]:
    shared = shared_params(verdict.rows)
    if (seeds := max((len(each.setting.rows) for each in lines), default=0)) > 1:
        shared.append(f"means over {seeds} seeds")
    if shared:
        yield ", ".join(shared)
    yield f"ASR: the best attack's success in percent, given {ATTACKER[verdict.access]}"
    yield f"50 is a coin toss, and a pass must be shown to stay within {verdict.max_asr:g}"
    measured = [each.own for each in lines if each.own]
    # These two reasons cannot be read from the figures.
    for reason in ("useless", "imprecise"):
        if numbers := [f"#{each.setting.number}" for each in measured if each.reason == reason]:
            yield f"{' '.join(numbers)}: {REASONS[reason]}"
    if missing := dict.fromkeys(name for each in measured for name in each.missing):
        yield f">=: unless proven, it may be far higher; these have not run in full: {', '.join(missing)}"
    if any("acc_test" in row.metrics for row in verdict.rows):
        yield "acc: on the non-members, and in brackets on the dataset's own test set"
    if any(row.status == "outdated" for row in verdict.rows):
        yield "outdated: stored by an earlier version of its methods; `doubledip run` replaces it"
    if warned := sum(bool(each.warnings) for each in measured):
        yield f"!: the figures of {warned} of the settings may be too low; the report says why"
