"""Check each cell of the grid against its data and backbone, and turn it into a trial."""

from functools import cache, reduce
from typing import Any

from doubledip.errors import InputError
from doubledip.models.catalog import Architecture, frozen_count
from doubledip.planning.inputs import Data, Inputs
from doubledip.sweep.spec import Cell
from doubledip.trial.spec import Fit, Trial, split_name


def plan_trials(inputs: Inputs) -> list[Trial]:
    sweep, cells = inputs.sweep, inputs.sweep.cells()
    inputs.check_names(cells)

    @cache
    def frozen(backbone: str, typed: int | str) -> int | None:
        facts = inputs.facts(backbone)
        try:
            return frozen_count(backbone, facts, typed)
        except InputError as error:
            raise sweep.error("frozen", error) from None

    # Before any dataset is fetched, so that a typing mistake costs no download.
    for cell in cells:
        frozen(cell.backbone, cell.frozen)
        least = inputs.facts(cell.backbone).min_resolution
        if (cell.resolution or least) < least:
            problem = f"{cell.backbone} cannot work at {cell.resolution} px; use {least} or more"
            raise sweep.error("resolution", problem)
        if cell.canaries > cell.size // 2:
            raise sweep.error(
                "canaries", f"that is over half of size {cell.size}; use at most {cell.size // 2}"
            )

    trials: dict[tuple[Any, ...], Trial] = {}
    for cell in cells:
        data, facts = inputs.data(cell), inputs.facts(cell.backbone)
        if cell.size > inputs.largest_size(cell):
            raise sweep.error("size", _too_large(cell, data, inputs.largest_size(cell)))
        architecture = Architecture(
            backbone=cell.backbone,
            classes=len(data.classes),
            resolution=cell.resolution or facts.resolution,
            frozen=frozen(cell.backbone, cell.frozen),
        )
        weights = None if architecture.frozen is None else inputs.weights(cell.backbone)
        split = split_name(data.fingerprint, cell)
        target = Fit.of(cell, architecture, facts, weights=weights, split=split, size=cell.size)
        params = {
            name: _column(cell, name) for name in ("backbone", "dataset", "size", "frozen", "defense", "seed")
        }
        params |= {"threshold": cell.threshold, "resolution": architecture.resolution}
        params |= {name: _column(cell, name) for name in sweep.columns}
        # Parts of a grid may overlap, or differ only in their sigmas.
        if same := trials.get(tuple(params.values())):
            sigma = tuple(dict.fromkeys(same.cell.smoothing.sigma + cell.smoothing.sigma))
            cell = cell.model_copy(update={"smoothing": cell.smoothing.model_copy(update={"sigma": sigma})})
        trials[tuple(params.values())] = Trial(cell, params, target, data.fingerprint, data.classes)
    return list(trials.values())


def _column(cell: Cell, setting: str) -> str | int | float:
    value: Any = reduce(getattr, setting.split("."), cell)
    if isinstance(value, tuple):
        return "+".join(str(getattr(each, "label", each)) for each in value)
    return "default" if value is None else getattr(value, "label", value)


def _too_large(cell: Cell, data: Data, largest: int) -> str:
    shadow = ", and the shadow model as many again" if cell.threshold == "shadow" else ""
    return (
        f"{cell.dataset} has {data.records:,} distinct images, and {cell.size} members need "
        f"{cell.size} non-members{shadow}; use a size of at most {largest}"
    )
