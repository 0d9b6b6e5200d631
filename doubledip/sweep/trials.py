"""Check each point of the grid against its data and backbone, and turn it into a trial."""

from dataclasses import replace
from functools import reduce
from typing import Any

from doubledip.errors import InputError
from doubledip.models.catalog import Architecture, frozen_count
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.settings import TrialSettings
from doubledip.pipeline.trial import Trial
from doubledip.storage import names
from doubledip.sweep.grid import AXES
from doubledip.sweep.inputs import Data, Inputs


def plan_trials(inputs: Inputs) -> list[Trial]:
    grid = inputs.sweep.trials(inputs.pin)
    inputs.check_names([settings for _, settings in grid])
    # Before any dataset is fetched, so that a typing mistake costs no download.
    for _, settings in grid:
        _check(inputs, settings)
    trials: dict[tuple[Any, ...], Trial] = {}
    for typed, settings in grid:
        trial = plan_trial(inputs, typed, settings)
        # Parts of a grid may overlap, or differ only in their sigmas.
        if same := trials.get(columns := tuple(trial.params.values())):
            if same.settings.defense.reference != settings.defense.reference:
                raise inputs.sweep.error("defense", f"two are called {settings.defense.label}; rename one")
            sigma = tuple(dict.fromkeys(same.settings.smoothing.sigma + settings.smoothing.sigma))
            smoothing = settings.smoothing.model_copy(update={"sigma": sigma})
            trial = replace(trial, settings=trial.settings.model_copy(update={"smoothing": smoothing}))
        trials[columns] = trial
    return list(trials.values())


def _check(inputs: Inputs, settings: TrialSettings) -> None:
    _frozen(inputs, settings)
    least, most = inputs.facts(settings).min_resolution, settings.size // 2
    if (settings.resolution or least) < least:
        problem = f"{settings.backbone} cannot work at {settings.resolution} px; use {least} or more"
        raise inputs.sweep.error("resolution", problem)
    if settings.canaries > most:
        raise inputs.sweep.error("canaries", f"that is over half of size {settings.size}; use at most {most}")


def _frozen(inputs: Inputs, settings: TrialSettings) -> int | None:
    facts = inputs.facts(settings)
    try:
        return frozen_count(settings.backbone, facts, settings.frozen)
    except InputError as error:
        raise inputs.sweep.error("frozen", error) from None


def plan_trial(inputs: Inputs, typed: str, settings: TrialSettings) -> Trial:
    data, facts = inputs.data(settings), inputs.facts(settings)
    if settings.size > inputs.largest_size(settings):
        raise inputs.sweep.error("size", _too_large(settings, data, inputs.largest_size(settings)))
    architecture = Architecture(
        backbone=inputs.backbone(settings.backbone),
        classes=len(data.classes),
        resolution=settings.resolution or facts.resolution,
        frozen=_frozen(inputs, settings),
    )
    weights = None if architecture.frozen is None else inputs.weights(settings.backbone)
    split = names.split(data.fingerprint, settings.size, settings.seed, settings.canaries)
    target = ModelSpec.of(settings, architecture, facts, weights=weights, split=split, size=settings.size)
    params = {name: _column(settings, name) for name in AXES}
    params |= {"threshold": settings.threshold, "resolution": architecture.resolution}
    settings = settings.for_model(target.traits)
    params |= {name: _column(settings, name) for name in inputs.sweep.columns}
    grouped_by = data.catalog.grouped_by if data.catalog else ()
    return Trial(settings, typed, params, target, data.fingerprint, data.classes, grouped_by, data.records)


def _column(settings: TrialSettings, setting: str) -> str | int | float:
    value: Any = reduce(getattr, setting.split("."), settings)
    if isinstance(value, tuple):
        return "+".join(str(getattr(each, "label", each)) for each in value)
    return "default" if value is None else getattr(value, "label", value)


def _too_large(settings: TrialSettings, data: Data, largest: int) -> str:
    shadow = ", and the shadow model as many again" if settings.threshold == "shadow" else ""
    return (
        f"{settings.dataset} has {data.records:,} distinct images, and {settings.size} members need "
        f"{settings.size} non-members{shadow}; use a size of at most {largest}"
    )
