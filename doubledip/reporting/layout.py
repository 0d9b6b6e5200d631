"""The paper's table layout: a line for each dataset and setting, a block of columns for each size."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from doubledip.pipeline.rows import Row, attacks_of, grouped, varying
from doubledip.reporting.paper import CITATION, paper_figures
from doubledip.reporting.pooling import Setting, pool

#: Sizes stand side by side up to this many columns of figures, and get a table each beyond it.
WIDEST = 10
LEGEND = (
    "Percentages: the mean over seeds and its 95% interval. ASR is the highest among the label-only attacks "
    "that ran, ASR(any) the highest of all, and 50 is a coin toss. "
    "ACC is the accuracy on non-members. NTL: no transfer learning. "
    f'TL-N: N frozen layers. Figures marked "paper" are from {CITATION}.'
)


@dataclass(frozen=True)
class TableCell:
    value: str
    interval: str = ""
    #: The paper's figure, or how many of the seeds stand behind ours.
    notes: tuple[str, ...] = ()

    @property
    def parts(self) -> list[str]:
        return [part for part in (self.value, self.interval, *self.notes) if part]


@dataclass(frozen=True)
class Line:
    dataset: str
    setting: str
    figures: list[TableCell]


@dataclass(frozen=True)
class Table:
    title: str
    #: The heading of each block of columns, and the headings that every block repeats.
    sizes: list[str]
    columns: list[str]
    lines: list[Line]


def paper_tables(rows: Sequence[Row], attacks: Sequence[str] = ()) -> list[Table]:
    tables = []
    for part in grouped(rows, lambda row: (row.params.get("backbone"), row.params.get("threshold"))).values():
        columns = {f"asr_{name}": f"ASR({name})" for name in attacks_of(part, attacks)}
        columns |= {"asr_any": "ASR(any)"} if any(row.access == "weights" for row in part) else {}
        columns |= {"asr": "ASR", "acc": "ACC"}
        by_size = grouped(part, lambda row: row.params.get("size"))
        blocks = [part] if len(by_size) * len(columns) <= WIDEST else by_size.values()
        tables += [_table(block, columns) for block in blocks]
    return tables


def _table(rows: Sequence[Row], columns: dict[str, str]) -> Table:
    first = rows[0].params
    title = str(first.get("backbone", first.get("model", "")))
    if "threshold" in first:
        title += f", {first['threshold']} threshold"
    sizes = list(dict.fromkeys(row.params.get("size") for row in rows))
    shown = {"frozen", "defense", "sigma", *varying(rows)} - {"dataset", "size"}
    lines = []
    for dataset, settings in grouped(pool(rows), lambda each: each.params.get("dataset", "")).items():
        for alike in grouped(settings, lambda each: each.key("size")).values():
            by_size = {each.params.get("size"): each for each in alike}
            figures = [_cell(by_size.get(size), metric) for size in sizes for metric in columns]
            lines.append(Line(str(dataset), alike[0].label(shown), figures))
    headings = ["" if size is None else f"{size} images" for size in sizes]
    return Table(title, headings, list(columns.values()), lines)


def _cell(setting: Setting | None, metric: str) -> TableCell:
    if setting is None:
        return TableCell("")
    figure = paper_figures(setting.rows[0]).get(metric)
    notes: tuple[str, ...] = (f"paper {figure}",) if figure else ()
    if not setting.finished and (outdated := [row for row in setting.rows if row.status == "outdated"]):
        setting = Setting([replace(row, status="finished") for row in outdated])
        notes += ("outdated",) if metric == "asr" else ()
    if not setting.finished:
        failed = any(row.status == "failed" for row in setting.rows)
        return TableCell(("failed" if failed else "pending") if metric == "asr" else "–", notes=notes)
    if (mean := setting.mean(metric)) is None:
        return TableCell("–", notes=notes)
    if metric == "asr" and len(setting.finished) < len(setting.rows):
        notes += (f"{len(setting.finished)} of {len(setting.rows)} seeds",)
    return TableCell(f"{mean.value:.1f}", mean.interval, notes)


def markdown(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        headings = [f"{size} {column}".strip() for size in table.sizes for column in table.columns]
        cells = [["Dataset", "Setting", *map(markdown_text, headings)]]
        cells.append(["---", "---", *["---:"] * len(headings)])
        for line in table.lines:
            figures = [
                " ".join(filter(None, [each.value, each.interval, *(f"({note})" for note in each.notes)]))
                for each in line.figures
            ]
            cells.append([markdown_text(line.dataset), markdown_text(line.setting), *figures])
        blocks += [f"### {markdown_text(table.title)}", "\n".join(f"| {' | '.join(c)} |" for c in cells)]
    return "\n\n".join([*blocks, LEGEND]) + "\n"


def latex(tables: Sequence[Table]) -> str:
    """Floats that compile in a plain LaTeX document, with no package."""
    return "\n".join(_latex_table(table) for table in tables)


def _latex_table(table: Table) -> str:
    width = len(table.columns)
    sizes = [rf"\multicolumn{{{width}}}{{c}}{{{_latex_text(size)}}}" for size in table.sizes]
    headings = ["Dataset", "Setting", *map(_latex_text, table.columns * len(table.sizes))]
    body = [" & ".join(["", "", *sizes]) + r" \\", " & ".join(headings) + r" \\"]
    for dataset, lines in grouped(table.lines, lambda line: line.dataset).items():
        body.append(r"\hline")
        for line in lines:
            # Braces keep a leading [ from being read as an option of the \\ before it.
            stacks = [r"\\".join(f"{{{_latex_text(part)}}}" for part in each.parts) for each in line.figures]
            cells = [_latex_text(dataset if line is lines[0] else ""), _latex_text(line.setting)]
            body.append(" & ".join(cells + [rf"\shortstack{{{stack}}}" for stack in stacks]) + r" \\[4pt]")
    return "\n".join(
        [
            r"\begin{table*}",
            r"\centering\scriptsize\setlength{\tabcolsep}{2pt}",
            rf"\caption{{{_latex_text(f'{table.title}. {LEGEND}')}}}",
            rf"\begin{{tabular}}{{ll{('|' + 'c' * width) * len(table.sizes)}}}",
            r"\hline",
            *body,
            r"\hline",
            r"\end{tabular}",
            "\\end{table*}\n",
        ]
    )


_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "σ": r"$\sigma$",
        "–": "--",
    }
)


def _latex_text(text: str) -> str:
    return re.sub(r'"(\w+)"', r"``\1''", " ".join(text.split())).translate(_LATEX)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))
