"""A table of images, their labels and, optionally, their groups and splits."""

import os
import re
import unicodedata
from functools import cached_property
from pathlib import Path

from doubledip.data.decoding import ImageFiles
from doubledip.data.label_columns import LABEL_NAMES, NO_VALUE, label_columns, read_labels, require_values
from doubledip.data.names import group_columns, listed_columns, named_column, plain, split_named, splits_in
from doubledip.data.source import DataSettings, Listing, some
from doubledip.data.tables import read_table, whole_numbers
from doubledip.data.tree import Tree, walk
from doubledip.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt")
#: The first of these that is there is the image column. Otherwise it is the column that names files.
PATH_NAMES = ("path", "filepath", "imagepath", "file", "filename", "image")
IMAGE_ID = re.compile(r"(image|img|file|photo|isic)(id|index|name|file|filename|path)?s?|id|idcode")
SPLIT_NAMES = ("split", "set", "subset", "partition", "dataset", "datasplit", "usage", "phase", "traintest")
#: How many rows are looked up to see whether a column names files.
SAMPLE = 20


def _splits_by_folder(paths: list[str]) -> list[str] | None:
    """Each file's split, if the files lie in folders such as `train` and `test`."""
    folders = [path.rpartition("/")[0] for path in paths]
    shared = os.path.commonpath(set(folders))
    return splits_in([folder.removeprefix(shared) for folder in folders])


class Manifest:
    """Raises InputError if the table has no column of images. `tree` is its folder, if already walked."""

    def __init__(self, path: Path, settings: DataSettings, tree: Tree | None = None) -> None:
        self.path, self.settings = path, settings
        self.folder = str(path.parent / (settings.image_folder or ""))
        self._tree = None if settings.image_folder else tree
        self.table = read_table(path, self._known_names)
        if not self.table.lines:
            raise InputError("it lists no images; add some")
        self.image_column = self._find_image_column()

    def has_labels(self) -> bool:
        try:
            return bool(self.label_columns)
        except InputError:
            return False

    def listing(self) -> Listing:
        table, labelling = self.table, self.label_columns
        require_values(table, self.image_column, "path")
        labels = read_labels(table, labelling)
        groups = self._groups(besides=labelling)
        for column in groups:
            # Published tables often lack some patients, but a column made for grouping should be whole.
            if "group" in plain(column):
                require_values(table, column, "group")
        paths = self._paths()
        splits = (splits_in(table.column(name)) for name in table.columns if plain(name) in SPLIT_NAMES)
        return Listing(
            ImageFiles(paths),
            labels,
            files=[self.path, *paths],
            groups=groups,
            splits=next(filter(None, splits), None) or _splits_by_folder(paths),
            declared_classes=tuple(labelling) if len(labelling) > 1 else None,
            labelled_by=f"column{'s' * (len(labelling) > 1)} {listed_columns(labelling)} of {self.path.name}",
        )

    def groups_by_path(self) -> dict[str, dict[str, str]]:
        """For each group column, the group of each listed file that exists."""
        files = [self._matches(written) for written in self.table.column(self.image_column)]
        return {
            column: {path: name for paths, name in zip(files, names, strict=True) for path in paths}
            for column, names in self._groups(besides=[]).items()
        }

    @cached_property
    def label_columns(self) -> list[str]:
        taken = [self.image_column, *group_columns(self.table.columns, self.settings.group_column)]
        taken += [name for name in self.table.columns if plain(name) in SPLIT_NAMES]
        return label_columns(self.table, self.settings.label_column, taken)

    def _groups(self, besides: list[str]) -> dict[str, list[str]]:
        setting = self.settings.group_column
        columns = [name for name in self.table.columns if setting or name not in besides]
        return {
            name: whole_numbers(
                ["" if NO_VALUE.fullmatch(cell) else cell for cell in self.table.column(name)]
            )
            for name in group_columns(columns, setting)
        }

    def _known_names(self, cells: list[str]) -> int:
        known = {*PATH_NAMES, *LABEL_NAMES, plain(self.settings.image_column or "path")}
        named = sum(name in known or bool(IMAGE_ID.fullmatch(name)) for name in map(plain, cells))
        return named + len(group_columns(cells, None))

    def _find_image_column(self) -> str:
        columns = self.table.columns
        if self.settings.image_column:
            return named_column(columns, self.settings.image_column, "image_column")
        usual = [column for name in PATH_NAMES for column in columns if plain(column) == name]
        if usual and self._names_files(usual[0]):
            return usual[0]
        found = [column for column in columns if self._names_files(column)]
        identifiers = [column for column in columns if IMAGE_ID.fullmatch(plain(column))]
        found = [column for column in found if column in usual + identifiers] or found
        if len(found) == 1 and found[0] not in usual + identifiers and self._matches(found[0]):
            raise InputError('its first line is an image and not a header; start it with "path,label"')
        if len({tuple(self._matches(self.table.column(column)[0])) for column in found}) == 1:
            return found[0]
        if not found and (expected := usual + identifiers):
            raise self._missing(self.table.column(expected[0]))
        raise InputError(
            f"{'several columns name' if found else 'no column names'} image files under {self.folder}; "
            f"set image_column to one of {listed_columns(columns)}"
        )

    def _names_files(self, column: str) -> bool:
        cells = self.table.cells[self.table.header.index(column)]
        sample = cells[:: len(cells) // SAMPLE + 1]
        # Labels such as 0 and 1 may match file names too, but they repeat.
        distinct = 2 * len(set(cells)) > len(cells) or plain(column) in PATH_NAMES
        return distinct and 2 * sum(bool(self._matches(cell)) for cell in sample) >= len(sample)

    def _paths(self) -> list[str]:
        cells = self.table.column(self.image_column)
        matches = [self._matches(written) for written in cells]
        if missing := [written for written, paths in zip(cells, matches, strict=True) if not paths]:
            raise self._missing(missing)
        for line, paths in zip(self.table.lines, matches, strict=True):
            if len(paths) > 1:
                raise InputError(
                    f"line {line} could mean any of these files; set image_folder, or give whole paths:"
                    + some(paths)
                )
        return [paths[0] for paths in matches]

    def _missing(self, cells: list[str]) -> InputError:
        return InputError(
            f"these files do not exist under {self.folder}; correct them, or set image_folder:" + some(cells)
        )

    def _matches(self, written: str) -> list[str]:
        """The files that a cell could mean. It may lack its extension and the folders that lead to it."""
        # os.path, because pathlib costs several times as much for each of 100,000 rows.
        written = os.path.expanduser(written.replace("\\", "/")).removeprefix("./")  # noqa: PTH111
        # Systems differ in whether an accent is its own character.
        spellings = dict.fromkeys(
            [written, *(unicodedata.normalize(form, written) for form in ("NFC", "NFD"))]
        )
        for spelling in spellings:
            if os.path.isfile(path := os.path.join(self.folder, spelling)):  # noqa: PTH113, PTH118
                return [path]
        self._tree = tree = self._tree or walk(Path(self.folder))
        found = []
        for spelling in spellings:
            folder, _, name = f"/{spelling}".rpartition("/")
            found += [p for p in tree.by_name.get(name, ()) if f"/{p}".rpartition("/")[0].endswith(folder)]
        if len(found) > 1 and (split := split_named(self.path.stem)):
            found = [path for path in found if split_named(path.rpartition("/")[0]) == split] or found
        return tree.full(found)
