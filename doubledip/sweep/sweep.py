"""A sweep in its workspace, and all that the store can tell of it."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import safetensors.numpy

from doubledip.data import Dataset, check_memory, describe, summary_lines
from doubledip.errors import InputError
from doubledip.pipeline.findings import least_bound
from doubledip.pipeline.rows import Row, record_lines
from doubledip.pipeline.settings import Sigma
from doubledip.pipeline.split import STARTS, Split
from doubledip.pipeline.trial import Trial
from doubledip.spec.document import Overrides, parse_overrides
from doubledip.storage import names
from doubledip.storage.lease import holder
from doubledip.storage.workspace import Workspace
from doubledip.sweep.disk import disk_needed
from doubledip.sweep.history import History
from doubledip.sweep.inputs import Inputs
from doubledip.sweep.locate import STORED, SweepLike, locate
from doubledip.sweep.manifest import Manifest
from doubledip.sweep.state import State
from doubledip.sweep.trials import plan_trials


class Sweep:
    """`fetch` is for a sweep that is about to run: it downloads what is missing."""

    def __init__(
        self, sweep: SweepLike, workspace: Workspace, overrides: Overrides = (), *, fetch: bool = False
    ) -> None:
        self.workspace, self.store = workspace, workspace.store
        self.store.open(create=False)
        found, stored = locate(sweep, self.store)
        self.file = found.override(overrides)
        self.overrides = parse_overrides(overrides)
        #: What a command calls it. A sweep that was given as a dict is found in the store.
        self.typed = STORED + self.file.settings.name if isinstance(sweep, Mapping) else os.fspath(sweep)
        self.name, self.max_asr = self.file.settings.name, self.file.settings.max_asr
        self.inputs = Inputs(self.file, workspace, stored=stored, fetch=fetch)
        if not stored:
            self.inputs.manifest = replace(self.inputs.manifest, written=found)
        self.history = History(self.inputs)

    @cached_property
    def trials(self) -> list[Trial]:
        return plan_trials(self.inputs)

    @cached_property
    def state(self) -> State:
        state = self.read_state(self.trials)
        for report in self.store.take_reports():
            print(report, file=sys.stderr)
        return state

    def require_started(self) -> None:
        """Refuse a sweep that the store does not know, as when a command is run in the wrong folder."""
        if not Manifest.load(self.store, self.name):
            raise InputError(
                f'{self.file.file}: sweep "{self.name}" was never started in {self.store.location}; '
                "start it with `doubledip run`, or check --home and --store"
            )

    def read_state(self, trials: list[Trial]) -> State:
        """What the store holds of these trials now."""
        return State(self.store, trials, self.history)

    @property
    def attacks(self) -> list[str]:
        return list(dict.fromkeys(attack.column for t in self.trials for attack in t.settings.attacks))

    def each_row(self) -> Iterator[tuple[Trial, Sigma]]:
        return ((trial, sigma) for trial in self.trials for sigma in trial.rows)

    def rows(self) -> list[Row]:
        return [self.state.row(trial, sigma) for trial, sigma in self.each_row()]

    def plan(self) -> list[dict[str, Any]]:
        for settings in {(t.fingerprint, t.settings.size): t.settings for t in self.trials}.values():
            if dataset := self.inputs.data(settings).dataset:
                try:
                    check_memory(dataset.catalog, min(2 * settings.size + STARTS, len(dataset.catalog)))
                except InputError as error:
                    raise self.file.error("image_size", error) from None
        # The settings that a verdict compares: on each dataset, the rows of one seed.
        rivals = Counter((trial.settings.dataset, trial.settings.seed) for trial, _ in self.each_row())
        return [
            self._describe(trial, rivals[trial.settings.dataset, trial.settings.seed]) | {"disk_bytes": disk}
            for trial, disk in zip(self.trials, disk_needed(self.inputs, self.state), strict=True)
        ]

    def data_summary(self) -> Iterator[str]:
        """What was read from each dataset, in brief."""
        for data in {data.name: data for data in self.inputs.datasets.values()}.values():
            if data.catalog:
                yield from [*summary_lines(data.name, describe(data.catalog)), ""]

    def _describe(self, trial: Trial, rivals: int) -> dict[str, Any]:
        settings = trial.settings
        return trial.params | {
            "trial": trial.label,
            "sigma": list(trial.rows),
            "attacks": [attack.column for attack in settings.attacks],
            "epochs": trial.target.recipe.epochs,
            "frozen_layers": trial.target.architecture.frozen,
            "members": settings.size,
            "nonmembers": settings.size,
            "spare": self.inputs.data(settings).records - 2 * settings.size,
            "largest_size": self.inputs.largest_size(settings),
            "access": settings.access,
            "least_bound": round(
                least_bound(self._independent_records(trial), len(settings.attacks), rivals), 1
            ),
            "status": self.state.status(trial),
            "core_seconds": round(self.state.seconds_left(trial), 1),
        }

    def _independent_records(self, trial: Trial) -> float:
        """On each side, for the attack that has the fewest. The records of one group count as one."""
        settings, catalog = trial.settings, self.inputs.data(trial.settings).catalog
        records = min(settings.size, *(settings.records_for(a) or settings.size for a in settings.attacks))
        if catalog is None or catalog.groups is None:
            return records
        return max(1, records * (catalog.groups.max() + 1) / len(catalog))

    def status(self) -> list[dict[str, Any]]:
        claim = holder(self.store, self.name)
        lines = []
        for trial in self.trials:
            status, failure = self.state.status(trial), self.state.failures.get(trial.failure)
            to_run = status in ("pending", "outdated")
            activity = claim.running.get(trial.target.name) if claim and to_run else None
            lines.append(
                trial.params
                | {
                    "trial": trial.label,
                    "status": "running" if activity else "waiting" if status == "pending" else status,
                    "activity": activity,
                    "cause": failure.cause if failure else None,
                    "traceback": failure.traceback if failure else None,
                }
            )
        return lines

    def records(self) -> Iterator[dict[str, Any]]:
        """Each attacked record of each row, by the name that the dataset gives its image."""

        datasets: dict[str, Dataset] = {}

        @cache
        def identify(split_name: str) -> tuple[list[str], np.ndarray, np.ndarray]:
            split = Split.from_bytes(self.store.require(split_name))
            return *datasets[split_name].identify(split.images, split.digests), split.member

        for trial, sigma in self.each_row():
            if not (stored := self.state.stored(trial, sigma)):
                continue
            if not (dataset := self.inputs.data(trial.settings).dataset):
                problem = f"{trial.settings.dataset} is not here to name its records; ask where it is"
                raise self.file.error("dataset", problem)
            datasets[stored.names.split] = dataset
            labels, order, member = identify(stored.names.split)
            scores = safetensors.numpy.load(self.store.require(names.scores(stored.names.row)))
            scores = dict(sorted(scores.items()))  # They are loaded in a random order.
            params = self.state.row(trial, sigma).params
            yield from (params | line for line in record_lines(labels, member, scores, order))
