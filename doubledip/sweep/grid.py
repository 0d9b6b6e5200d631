"""A sweep file and the trials that its grid stands for."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from doubledip.data import DataSettings
from doubledip.errors import InputError
from doubledip.pipeline.findings import DEFAULT_MAX_ASR
from doubledip.pipeline.settings import TrialSettings
from doubledip.spec.document import (
    Flat,
    Overrides,
    flatten,
    nest,
    parse_overrides,
    parse_yaml,
    setting_paths,
    validate,
)
from doubledip.spec.keys import key
from doubledip.spec.methods import Pin
from doubledip.spec.settings import listed


class Location(DataSettings):
    """Where a named dataset lies, and how it is read."""

    path: str | None = None
    #: Where its test set is, if that lies apart.
    test: str | None = None


class Header(DataSettings):
    """The settings that hold for the whole sweep. Those for reading data hold for all of its datasets."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str = Field(min_length=1, max_length=200)
    datasets: dict[
        str, Annotated[Location, BeforeValidator(lambda v: {"path": v} if isinstance(v, str) else v)]
    ] = Field(default_factory=dict)
    weights: dict[str, str] = Field(default_factory=dict)
    #: The bound that the verdict holds each model's ASR to.
    max_asr: float = Field(DEFAULT_MAX_ASR, gt=50, le=100)


MAX_TRIALS = 100_000
AXES = ("backbone", "dataset", "size", "frozen", "defense", "seed")
#: Settings whose value is a list, so that a list of them is not an axis.
LISTS = ("attacks", "smoothing.sigma", "smoothing.candidates")
TRIAL_PATHS = setting_paths(TrialSettings)
TOP_PATHS = [*TRIAL_PATHS, *Header.model_fields, "grid"]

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
        return cls.of(
            parse_yaml(path.read_bytes(), shown_as), name=path.stem, shown_as=shown_as, folder=folder
        )

    @classmethod
    def of(cls, document: object, *, name: str, shown_as: str, folder: Path) -> "SweepFile":
        """`name` is the sweep's name unless the document gives one."""
        if not isinstance(document, Mapping):
            raise InputError(f"{shown_as}: this is not a sweep; it needs grid: {{backbone, dataset, size}}")
        common = flatten(document, TOP_PATHS, f"{shown_as}: ")
        header = {field: common.pop(field) for field in Header.model_fields if field in common}
        header = {"name": name} | {field: value for field, value in header.items() if value is not None}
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
            if path in ("name", "max_asr") or path in DataSettings.model_fields:
                header[path] = value
            elif section == "datasets":
                header[section] = _override_datasets(header.get(section, {}), entry, value)
            elif section == "weights":
                entries = {entry: value} if entry else value
                if not isinstance(entries, Mapping):
                    raise InputError(f"--set {path}: name what it is for, as in --set {path}.NAME=PATH")
                here = {n: _from_here(v) for n, v in entries.items()}
                header[section] = {**header.get(section, {}), **here}
            elif section == "grid" or path in AXES:
                axes = {entry if section == "grid" else path: value} if path != "grid" else value
                if not isinstance(axes, Mapping):
                    raise InputError("--set grid: name the axis, as in --set grid.seed=[0,1]")
                for grid in grids:
                    grid |= _axes(axes, "--set")
            else:
                for name, setting in flatten({path: value}, TRIAL_PATHS, "--set ").items():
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
        return [
            name for name in TRIAL_PATHS if name not in usual and any(name in grid for grid in self.grids)
        ]

    def trials(self, pin: Pin | None = None) -> list[tuple[str, TrialSettings]]:
        """Each point of the grid: a hash of what was typed for it, and its settings."""
        count = sum(math.prod(map(len, grid.values())) for grid in self.grids)
        if count > MAX_TRIALS:
            raise InputError(
                f"{self.file}: grid: it has {count:,} trials, and the limit is {MAX_TRIALS:,}; "
                "shorten a list, or split the sweep"
            )
        trials = []
        for grid in self.grids:
            for values in itertools.product(*grid.values()):
                typed = self.common | dict(zip(grid, values, strict=True))
                settings = validate(TrialSettings, nest(typed), self.file, {*grid, *AXES}, pin)
                # The sigmas choose the trial's rows and the resources its place; neither says what a row is.
                what = {n: v for n, v in typed.items() if not n.startswith(("smoothing.sigma", "resources."))}
                trials.append((key(what), settings))
        return trials

    def error(self, setting: str, problem: object) -> InputError:
        grid = "grid." if any(setting in grid for grid in self.grids) else ""
        return InputError(f"{self.file}: {grid}{setting}: {problem}")

    def path(self, typed: str) -> Path:
        return Path(self.folder, Path(typed.replace("\\", "/")).expanduser())


def _from_here(path: object) -> object:
    """A path typed on the command line starts from the working directory."""
    return str(Path(path).expanduser().absolute()) if isinstance(path, str) else path


def _override_datasets(datasets: Mapping[str, Any], entry: str, value: Any) -> dict[str, Any]:
    """`entry` is NAME or NAME.SETTING, and a name may hold dots. The dataset's other settings stay."""
    name, _, setting = entry.rpartition(".")
    entries = (
        {name: {setting: value}}
        if name and setting in Location.model_fields
        else {entry: value}
        if entry
        else value
    )
    if not isinstance(entries, Mapping):
        raise InputError("--set datasets: name what it is for, as in --set datasets.NAME=PATH")
    merged = dict(datasets)
    for name, new in entries.items():
        old, new = (each if isinstance(each, Mapping) else {"path": each} for each in (merged.get(name), new))
        merged[name] = {**old, **new, **{n: _from_here(new[n]) for n in ("path", "test") if n in new}}
    return merged


def _axes(part: Mapping[Any, Any], file: str) -> dict[str, list[Any]]:
    flat = flatten(part, TRIAL_PATHS, f"{file}: grid.")
    for name, value in flat.items():
        if value == [] and name != "attacks":
            raise InputError(f"{file}: grid.{name}: the list is empty; give at least one value")
    return {name: [value] if name in LISTS else listed(value) for name, value in flat.items()}
