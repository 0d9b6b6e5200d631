"""A CSV or TSV table of image paths, labels and, optionally, groups."""

import csv
import io
import os
import re
import sys
import unicodedata
from decimal import Decimal
from itertools import islice
from pathlib import Path

from doubledip.data.images import ImageFiles
from doubledip.data.source import Listing, some
from doubledip.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt")
#: What each column may be called, in any case and with any spacing; the first name found is used.
COLUMNS = {
    "path": ("path", "filepath", "imagepath", "file", "filename", "image"),
    "label": ("label", "labels", "class", "classname", "category", "target"),
    "group": ("group", "groups", "groupid"),
}
HEADER_WITHIN = 30
#: An empty cell, or what R, pandas and spreadsheets write in place of one.
NO_VALUE = re.compile(r"|NA|<NA>|(?i:nan|#?n/a)|#[A-Z/0]+[!?]")


def list_manifest(manifest: Path) -> Listing:
    try:
        cells = _read(manifest.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError('it is not UTF-8 text; save it again as "CSV UTF-8"') from error
    except csv.Error as error:
        raise InputError(f"it is not a table ({error}); look for a quote that is not closed") from error
    paths = [_locate(str(manifest.parent), written) for written in cells["path"]]
    if missing := [written for written, path in zip(cells["path"], paths, strict=True) if not path]:
        raise InputError(
            f"these files do not exist; give paths that are absolute or start at {manifest.parent}:"
            + some(missing)
        )
    groups = _whole_numbers(cells["group"]) if "group" in cells else None
    return Listing(ImageFiles(paths), _whole_numbers(cells["label"]), files=[manifest, *paths], groups=groups)


def _whole_numbers(cells: list[str]) -> list[str]:
    """In a column of whole numbers, undo what data frames and spreadsheets do: 1.0 and 1E+00 are 1."""
    distinct = set(cells)
    if not all(re.fullmatch(r"-?\d+(\.\d+)?([eE]\+\d\d)?", cell) for cell in distinct):
        return cells
    numbers = {cell: Decimal(cell) for cell in distinct if not (cell.isascii() and cell.isdigit())}
    if any(number != int(number) for number in numbers.values()):
        return cells
    return [str(int(numbers[cell])) if cell in numbers else cell for cell in cells]


def _read(text: str) -> dict[str, list[str]]:
    """The cells of each known column."""
    lines = io.StringIO(text)
    above, delimiter, header = _find_header(lines)
    columns = _columns(header)
    cells: dict[str, list[str]] = {role: [] for role in columns}
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for raw in rows:
        row = [cell.strip() for cell in raw]
        if not any(row) or row == header:
            continue
        if any(row[len(header) :]):
            raise InputError(
                f"line {above + rows.line_num} has more cells than the header; "
                f"put quotes around any cell that contains {delimiter!r}"
            )
        for role, column in columns.items():
            cell = row[column] if column < len(row) else ""
            if NO_VALUE.fullmatch(cell):
                raise InputError(
                    f'line {above + rows.line_num} has no {role}, only "{cell}"; fill it in or remove it'
                )
            cells[role].append(cell if role == "path" else sys.intern(cell))
    return cells


def _find_header(lines: io.StringIO) -> tuple[int, str, list[str]]:
    """The header's line number, delimiter and cells. `lines` is left just after it."""
    for number, line in enumerate(islice(lines, HEADER_WITHIN), 1):
        for delimiter in ",;\t|":
            header = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])]
            if {"path", "label"} <= _columns(header).keys():
                return number, delimiter, header
    raise InputError(
        f"no header in its first {HEADER_WITHIN} lines names a path and a label column; "
        'start it with "path,label" or "path,label,group"'
    )


def _columns(header: list[str]) -> dict[str, int]:
    plain = [re.sub(r"[\W_]", "", cell).lower() for cell in header]
    columns = {}
    for role, names in COLUMNS.items():
        if name := next((name for name in names if name in plain), None):
            if plain.count(name) > 1:
                raise InputError(f'the header has two columns called "{name}"; rename or remove one')
            columns[role] = plain.index(name)
    return columns


def _locate(folder: str, written: str) -> str:
    """The file's full path, or "". Systems differ in whether an accent is its own character."""
    # os.path, because pathlib costs several times as much for each of 100,000 rows.
    written = os.path.expanduser(written.replace("\\", "/"))  # noqa: PTH111
    for spelling in (written, unicodedata.normalize("NFC", written), unicodedata.normalize("NFD", written)):
        if os.path.isfile(path := os.path.join(folder, spelling)):  # noqa: PTH113, PTH118
            return path
    return ""
