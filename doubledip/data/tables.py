"""A CSV or TSV file as columns of text."""

import csv
import io
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path

from doubledip.errors import InputError

HEADER_WITHIN = 30
DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Table:
    header: list[str]
    cells: list[list[str]]
    #: Each row's line in the file, counted from 1.
    lines: list[int]

    @property
    def columns(self) -> list[str]:
        return [name for name in self.header if name]

    def column(self, name: str) -> list[str]:
        if [other.lower() for other in self.header].count(name.lower()) > 1:
            raise InputError(f'the header has two columns called "{name.lower()}"; rename or remove one')
        return self.cells[self.header.index(name)]


def read_table(path: Path, known_names: Callable[[list[str]], int]) -> Table:
    """`known_names` counts the cells of a line that look like column names, to find the header."""
    try:
        lines = io.StringIO(path.read_text(encoding="utf-8-sig"))
        above, delimiter, header = _find_header(list(islice(lines, HEADER_WITHIN)), known_names)
        lines.seek(0)
        rows = csv.reader(islice(lines, above, None), delimiter=delimiter, skipinitialspace=True)
        table = Table(header, [[] for _ in header], [])
        for raw in rows:
            row = [cell.strip() for cell in raw]
            if not any(row) or row == header:
                continue
            if any(row[len(header) :]):
                raise InputError(
                    f"line {above + rows.line_num} has more cells than the header; "
                    f"put quotes around any cell that contains {delimiter!r}"
                )
            table.lines.append(above + rows.line_num)
            for column, cell in zip(table.cells, row + [""] * len(header), strict=False):
                column.append(sys.intern(cell))
    except UnicodeDecodeError as error:
        raise InputError('it is not UTF-8 text; save it again as "CSV UTF-8"') from error
    except csv.Error as error:
        raise InputError(f"it is not a table ({error}); look for a quote that is not closed") from error
    return table


def whole_numbers(cells: list[str]) -> list[str]:
    """In a column of whole numbers, undo what data frames and spreadsheets do: 1.0, 1,0 and 1E+00 are 1."""
    distinct = {cell for cell in cells if re.search(r"\d", cell)}
    if not all(re.fullmatch(r"[-+]?\d+(\.\d+|,0{1,2})?([eE][-+]\d\d?)?", cell) for cell in distinct):
        return cells
    numbers = {
        cell: Decimal(cell.replace(",", ".")) for cell in distinct if not (cell.isascii() and cell.isdigit())
    }
    if any(number != int(number) for number in numbers.values()):
        return cells
    return [str(int(numbers[cell])) if cell in numbers else cell for cell in cells]


def _find_header(lines: list[str], known_names: Callable[[list[str]], int]) -> tuple[int, str, list[str]]:
    """The line with the most known names; without any, the first of the widest lines."""
    candidates = [
        (number, delimiter, [cell.strip() for cell in cells])
        for number, line in enumerate(lines, 1)
        for delimiter in DELIMITERS
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        if sum(map(bool, cells)) > 1
    ]
    if not candidates:
        raise InputError(
            f"no header in its first {HEADER_WITHIN} lines names an image and a label column; "
            'start it with "path,label" or "path,label,group"'
        )
    best = max(candidates, key=lambda candidate: known_names(candidate[2]))
    return best if known_names(best[2]) else max(candidates, key=lambda candidate: len(candidate[2]))
