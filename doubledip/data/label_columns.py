"""Which columns of a manifest hold the labels, and each row's label."""

import re
from collections.abc import Sequence

from doubledip.data.names import listed_columns, named_column, plain
from doubledip.data.source import Unlabelled
from doubledip.data.tables import Table, whole_numbers
from doubledip.errors import InputError

#: The first of these that is there is the label column.
FIRST_CHOICES = ("label", "labels", "class", "classname", "category", "target")
#: One of these is the label column only if no other is there too.
OTHER_NAMES = (
    *("dx", "diagnosis", "finding", "findings", "findinglabel", "findinglabels", "pathology", "disease"),
    *("classid", "classlabel", "labelid", "labelname", "categoryid", "groundtruth", "y"),
    *("level", "grade", "species", "breed"),
)
LABEL_NAMES = FIRST_CHOICES + OTHER_NAMES
#: An empty cell, or what R, pandas, databases and spreadsheets write in place of one.
NO_VALUE = re.compile(r"|NA|<NA>|\?+|-+|\\N|(?i:nan|null|#?n/a)|#[A-Z/0]+[!?]")
_FLAGS = {"0": False, "false": False, "1": True, "true": True}


def label_columns(table: Table, setting: str | Sequence[str] | None, taken: Sequence[str]) -> list[str]:
    """One column, or several one-hot columns. Those that are `taken` hold the images and groups."""
    if setting:
        names = [setting] if isinstance(setting, str) else setting
        try:
            return [named_column(table.columns, name, "label_column") for name in names]
        except InputError as error:
            raise Unlabelled(str(error)) from None
    free = [column for column in table.columns if column not in taken]
    if usual := [column for name in FIRST_CHOICES for column in free if plain(column) == name]:
        return usual[:1]
    likely = [column for column in free if plain(column) in OTHER_NAMES]
    if len(likely) == 1:
        return likely
    flags = {column: values for column in free if (values := _flags(table.column(column)))}
    if not likely and len(flags) > 1:
        # Columns that are clearly one-hot but for some rows are taken, so that those rows get named.
        single = sum(sum(row) == 1 for row in zip(*flags.values(), strict=True))
        if single == len(table.lines) or (len(flags) == len(free) and 2 * single > len(table.lines)):
            return list(flags)
    if len(table.columns) == 2 and free:
        return free
    raise Unlabelled(
        f"it is not clear which column holds the labels; "
        f"set label_column to one of {listed_columns(table.columns)}"
    )


def read_labels(table: Table, columns: Sequence[str]) -> list[str]:
    if len(columns) > 1:
        return _one_hot_labels(table, columns)
    (column,) = columns
    cells = table.column(column)
    if all(NO_VALUE.fullmatch(cell) for cell in set(cells)):
        raise Unlabelled(f'its column "{column}" is empty; fill it in, or set label_column')
    require_values(table, column, "label")
    labels = whole_numbers(cells)
    distinct = set(labels)
    if several := {label for label in distinct if _holds_several(label, distinct)}:
        row = next(row for row, label in enumerate(labels) if label in several)
        raise _several(table.lines[row], f'"{labels[row]}" in the column "{column}"')
    return labels


def require_values(table: Table, column: str, role: str) -> None:
    cells = table.column(column)
    if missing := {cell for cell in set(cells) if NO_VALUE.fullmatch(cell)}:
        row = next(row for row, cell in enumerate(cells) if cell in missing)
        raise InputError(
            f'line {table.lines[row]} has no {role}, only "{cells[row]}"; fill it in or remove it'
        )


def _flags(cells: list[str]) -> list[bool] | None:
    if len(set(cells)) > 8:
        return None
    cells = [cell.lower() for cell in whole_numbers(cells)]
    return [_FLAGS[cell] for cell in cells] if set(cells) <= _FLAGS.keys() else None


def _one_hot_labels(table: Table, columns: Sequence[str]) -> list[str]:
    flags = []
    for column in columns:
        if (values := _flags(table.column(column))) is None:
            raise InputError(
                f'label_column: "{column}" is not one-hot; name one column, or several of 0 and 1'
            )
        flags.append(values)
    labels = []
    for line, row in zip(table.lines, zip(*flags, strict=True), strict=True):
        marked = [column for column, flag in zip(columns, row, strict=True) if flag]
        if len(marked) > 1:
            raise _several(line, listed_columns(marked))
        if not marked:
            raise InputError(
                f"line {line} has no label: it is 0 in all of {listed_columns(columns)}; "
                "mark one, or set label_column to a single column"
            )
        labels += marked
    return labels


def _holds_several(label: str, labels: set[str]) -> bool:
    """Commas and spaces occur in single names too, so they count only between labels or between numbers."""
    if re.search(r"\w\s*[|;]\s*\w|^\[.+,.+\]$|^\d+([ ]+\d+)+$|^\d+(, ?\d+){2,}$", label):
        return True
    lists = (re.split(rf"\s*{separator}\s*", label) for separator in (",", "/", "&", " "))
    return any(len(parts) > 1 and set(parts) <= labels for parts in lists)


def _several(line: int, labels: str) -> InputError:
    return InputError(
        f"line {line} has several labels, {labels}, and a model gives each image one class; "
        "keep one label a row, or set label_column to a column that has one"
    )
