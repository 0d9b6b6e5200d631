"""Result rows as CSV, JSON, Markdown, LaTeX and a table for the terminal."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console

from doubledip.errors import InputError, suggest
from doubledip.pipeline.findings import DEFAULT_MAX_ASR
from doubledip.pipeline.rows import Row, attacks_of
from doubledip.reporting import layout
from doubledip.reporting.pooling import DIGITS
from doubledip.reporting.terminal import terminal_table
from doubledip.reporting.verdict import judge

FORMATS = ("table", "csv", "json", "markdown", "latex")
PARAMS = ("backbone", "dataset", "size", "frozen", "defense", "seed", "sigma", "threshold", "resolution")
METRICS = (
    "acc",
    "acc_members",
    "asr",
    "asr_low",
    "asr_high",
    "asr_any",
    "asr_proven",
    "balanced_acc",
    "acc_baseline",
)
ATTACK_METRICS = ("asr", "auc", "tpr_at_1pct_fpr", "seconds")


def flat(rows: Sequence[Row], attacks: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Params, status and metrics, with the same keys in every dict. `attacks` names those yet to run."""
    params = dict.fromkeys(name for row in rows for name in row.params)
    metrics = _metric_names(rows, attacks)
    classes = dict.fromkeys(name for row in rows for name in row.details.get("recall", ()))
    return [
        {name: row.params.get(name) for name in params}
        | {"status": row.status}
        | {name: round(row.metrics[name], DIGITS) if name in row.metrics else None for name in metrics}
        | {f"recall_{name}": row.details.get("recall", {}).get(name) for name in classes}
        for row in rows
    ]


def _metric_names(rows: Sequence[Row], attacks: Sequence[str]) -> list[str]:
    fixed = [*METRICS, *(f"{kind}_{name}" for name in attacks_of(rows, attacks) for kind in ATTACK_METRICS)]
    return fixed + sorted({name for row in rows for name in row.metrics}.difference(fixed))


def csv_text(records: Sequence[Mapping[str, Any]]) -> str:
    """CSV in which no text can run as a formula in a spreadsheet."""
    names = list(dict.fromkeys(name for record in records for name in record))
    if not names:
        return ""
    lines: list[Sequence[object]] = [names, *([record.get(name) for name in names] for record in records)]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_inert(value) for value in line] for line in lines)
    return text.getvalue()


def _inert(value: object) -> object:
    if not isinstance(value, str):
        return value
    # A bare carriage return would be written unquoted, and start a new line.
    text = value.replace("\r", "\n")
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def render(
    rows: Sequence[Row], format: str, attacks: Sequence[str] = (), max_asr: float = DEFAULT_MAX_ASR
) -> str:
    match format:
        case "table":
            console = Console()
            with console.capture() as captured:
                console.print(terminal_table(judge(rows, max_asr)))
            return captured.get()
        case "csv":
            return csv_text(flat(rows, attacks)) or ",".join([*PARAMS, "status", *METRICS]) + "\n"
        case "json":
            return json.dumps(flat(rows, attacks), indent=2) + "\n"
        case "markdown":
            return layout.markdown(layout.paper_tables(rows, attacks))
        case "latex":
            return layout.latex(layout.paper_tables(rows, attacks))
    raise InputError(f'--format: "{format}" is unknown; {suggest(format, FORMATS)}')
