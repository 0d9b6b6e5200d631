"""A sweep file and the cells that its grid stands for."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from doubledip.errors import InputError
from doubledip.sweep.document import (
    Flat,
    Overrides,
    flatten,
    nest,
    parse_overrides,
    parse_yaml,
    setting_paths,
    validate,
)
from doubledip.sweep.spec import Cell, Header, listed

MAX_TRIALS = 100_000
AXES = ("backbone", "dataset", "size", "frozen", "defense", "seed")
#: Settings whose value is a list, so that a list of them is not an axis.
LISTS = ("attacks", "smoothing.sigma", "smoothing.candidates")
CELL_PATHS = setting_paths(Cell)
TOP_PATHS = [*CELL_PATHS, *Header.model_fields, "grid"]

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "sweeps" if (_PACKAGE / "sweeps").is_dir() else _PACKAGE.parent / "sweeps"


def shipped_sweeps() -> dict[str, Path]:
    return {file.relative_to(SHIPPED).with_suffix("").as_posix(): file for file in SHIPPED.rglob("*.yaml")}


@dataclass(frozen=True)
class SweepFile:
    #: What errors call it.
    file: str
    #: What relative paths start from.
    folder: str
    header: dict[str, Any]
    #: One mapping for each part of the grid, from a setting to its values.
    grids: list[dict[str, list[Any]]]
    common: Flat

    @classmethod
    def read(cls, path: Path, *, shown_as: str, folder: Path) -> "SweepFile":
        document = parse_yaml(path.read_bytes(), shown_as)
        if not isinstance(document, Mapping):
            raise InputError(f"{shown_as}: this is not a sweep; it needs grid: {{backbone, dataset, size}}")
        common = flatten(document, TOP_PATHS, f"{shown_as}: ")
        header = {name: common.pop(name) for name in Header.model_fields if name in common}
        header = {"name": path.stem} | {name: value for name, value in header.items() if value is not None}
        parts = listed(common.pop("grid", None))
        if not parts or not all(isinstance(part, Mapping) for part in parts):
            raise InputError(
                f"{shown_as}: grid: give a mapping of backbone, dataset and size, or a list of them"
            )
        axes = {name: common.pop(name) for name in AXES if name in common}
        grids = [_axes(axes, shown_as) | _axes(part, shown_as) for part in parts]
        return cls(shown_as, str(folder), header, grids, common)

    def override(self, overrides: Overrides) -> "SweepFile":
        """Apply `--set`. It wins over the file wherever the file has that setting, the grid included."""
        header, common = dict(self.header), dict(self.common)
        grids = [dict(grid) for grid in self.grids]
        for path, value in parse_overrides(overrides).items():
            section, _, entry = path.partition(".")
            if path == "name":
                header[path] = value
            elif section in ("datasets", "weights"):
                entries = {entry: value} if entry else value
                if not isinstance(entries, Mapping):
                    raise InputError(f"--set {path}: name what it is for, as in --set {path}.NAME=PATH")
                # A path typed on the command line starts from the working directory.
                here = {
                    n: str(Path(v).expanduser().absolute()) for n, v in entries.items() if isinstance(v, str)
                }
                header[section] = {**header.get(section, {}), **entries, **here}
            elif section == "grid" or path in AXES:
                axes = {entry if section == "grid" else path: value} if path != "grid" else value
                if not isinstance(axes, Mapping):
                    raise InputError("--set grid: name the axis, as in --set grid.seed=[0,1]")
                for grid in grids:
                    grid |= _axes(axes, "--set")
            else:
                for name, setting in flatten({path: value}, CELL_PATHS, "--set ").items():
                    common[name] = setting
                    for grid in grids:
                        grid.pop(name, None)
        return SweepFile(self.file, self.folder, header, grids, common)

    @cached_property
    def settings(self) -> Header:
        return validate(Header, self.header, self.file)

    @cached_property
    def columns(self) -> list[str]:
        """The settings beyond the usual columns that the grid varies."""
        usual = (*AXES, "threshold", "resolution", "smoothing.sigma")
        return [name for name in CELL_PATHS if name not in usual and any(name in grid for grid in self.grids)]

    def cells(self) -> list[Cell]:
        count = sum(math.prod(map(len, grid.values())) for grid in self.grids)
        if count > MAX_TRIALS:
            raise InputError(
                f"{self.file}: grid: it has {count:,} trials, and the limit is {MAX_TRIALS:,}; "
                "shorten a list, or split the sweep"
            )
        return [
            validate(
                Cell, nest(self.common | dict(zip(grid, values, strict=True))), self.file, {*grid, *AXES}
            )
            for grid in self.grids
            for values in itertools.product(*grid.values())
        ]

    def error(self, setting: str, problem: object) -> InputError:
        grid = "grid." if any(setting in grid for grid in self.grids) else ""
        return InputError(f"{self.file}: {grid}{setting}: {problem}")

    def path(self, typed: str) -> Path:
        return Path(self.folder, Path(typed.replace("\\", "/")).expanduser())


def _axes(part: Mapping[Any, Any], file: str) -> dict[str, list[Any]]:
    flat = flatten(part, CELL_PATHS, f"{file}: grid.")
    for name, value in flat.items():
        if value == [] and name != "attacks":
            raise InputError(f"{file}: grid.{name}: the list is empty; give at least one value")
    return {name: [value] if name in LISTS else listed(value) for name, value in flat.items()}
