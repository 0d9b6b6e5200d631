"""Result rows as CSV, JSON, Markdown, LaTeX and a table for the terminal."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from doubledip.errors import InputError, suggest
from doubledip.pipeline.findings import RISK, AttackerAccess, missing_attacks
from doubledip.pipeline.rows import Row, access_of, attacks_of, varying
from doubledip.reporting import layout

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
#: Params that need more of a terminal's 80 characters than this are joined into one column, which wraps.
PARAMS_WIDTH = 42


def flat(rows: Sequence[Row], attacks: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Params, status and metrics, with the same keys in every dict. `attacks` names those yet to run."""
    params = dict.fromkeys(name for row in rows for name in row.params)
    metrics = _metric_names(rows, attacks)
    classes = dict.fromkeys(name for row in rows for name in row.details.get("recall", ()))
    return [
        {name: row.params.get(name) for name in params}
        | {"status": row.status}
        | {name: round(row.metrics[name], 8) if name in row.metrics else None for name in metrics}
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


def render(rows: Sequence[Row], format: str, attacks: Sequence[str] = ()) -> str:
    match format:
        case "table":
            console = Console()
            with console.capture() as captured:
                console.print(terminal_table(rows))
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


def terminal_table(rows: Sequence[Row]) -> RenderableType:
    """The headline figures in 80 columns. Params that all rows share are named once, below them."""
    differing = varying(rows)
    width = sum(1 + max(len(name), *(len(_shown(row, name)) for row in rows)) for name in differing)
    columns = [[name] for name in differing] if width <= PARAMS_WIDTH else [differing]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 0))
    for names in columns:
        table.add_column(Text(" ".join(names)), overflow="fold")
    access = access_of(rows)
    proofs = any("asr_proven" in row.metrics for row in rows)
    for heading in ("acc", RISK[access], "95%", "by", *(["proven"] if proofs else [])):
        table.add_column(heading, justify="left" if heading == "by" else "right", no_wrap=True)
    for row in rows:
        params = [Text(" ".join(_shown(row, name) for name in names)) for names in columns]
        table.add_row(*params, *_figures(row, access)[: len(table.columns) - len(params)])
    first = rows[0].params if rows else {}
    constant = [f"{name} {_shown(rows[0], name)}" for name in first if name not in differing]
    notes = [", ".join(constant)] if constant else []
    attacker = "who has the weights" if access == "weights" else "who gets labels only"
    notes.append(f"{RISK[access]}: the best attack by someone {attacker}; 50 is a coin toss")
    if missing := dict.fromkeys(name for row in rows for name in missing_attacks(row.details, access)):
        notes.append(f">=: the risk may be far higher, as these have not run in full: {', '.join(missing)}")
    if any("acc_test" in row.metrics for row in rows):
        notes.append("acc: on the non-members, and in brackets on the dataset's own test set")
    if any(row.status == "outdated" for row in rows):
        notes.append("outdated: stored by an earlier version of its methods; `doubledip run` replaces it")
    warnings = sum(bool(row.warnings) for row in rows)
    if warnings:
        notes.append(f"! the figures of {warnings} of the rows may be too low; the report says why")
    return Group(table, Text("\n".join(notes), style="dim"))


def _shown(row: Row, name: str) -> str:
    value = row.params.get(name, "-")
    if name == "sigma" and value == "auto" and "sigma_chosen" in row.metrics:
        return f"auto:{row.metrics['sigma_chosen']:g}"
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return "".join(character if character.isprintable() else "?" for character in text)


def _figures(row: Row, access: AttackerAccess) -> list[Text]:
    if not row.metrics:
        return [Text(""), Text(""), Text(row.status, style="red" if row.status == "failed" else "dim")]
    risk = RISK[access]
    acc, asr, low, high, proven = (
        f"{row.metrics[name]:.1f}" if name in row.metrics else ""
        for name in ("acc", risk, f"{risk}_low", f"{risk}_high", "asr_proven")
    )
    acc += f" ({row.metrics['acc_test']:.1f})" if "acc_test" in row.metrics else ""
    asr = f">={asr}" if missing_attacks(row.details, access) else asr
    by = row.details.get("behind", {}).get(risk, "") + ("!" if row.warnings else "")
    by = "outdated" if row.status == "outdated" else by
    return [Text(acc), Text(asr, style="bold"), Text(f"{low}-{high}", style="dim"), Text(by), Text(proven)]
