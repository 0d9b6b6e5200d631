"""A sweep in its workspace, and all that can be told of it without running it."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict

from doubledip.errors import InputError
from doubledip.planning.inputs import Inputs
from doubledip.planning.locate import locate
from doubledip.planning.state import State
from doubledip.planning.trials import plan_trials
from doubledip.reporting.rows import Row
from doubledip.storage.lease import holder
from doubledip.storage.workspace import PathLike, Workspace
from doubledip.sweep.document import Overrides
from doubledip.tracking import database
from doubledip.tracking.entries import Run, entries
from doubledip.trial.spec import Trial, scores_name


class Places(TypedDict, total=False):
    home: PathLike | None
    store: PathLike | None
    tracking_uri: str | None


def open_workspace(places: Places) -> Workspace:
    workspace = Workspace(**places)
    if workspace.embedded:
        database.follow_move(workspace)
    return workspace


class Sweep:
    """`fetch` is for a sweep that is about to run: it downloads what is missing."""

    def __init__(self, sweep: PathLike, overrides: Overrides, places: Places, *, fetch: bool = False) -> None:
        self.workspace = open_workspace(places)
        self.store = self.workspace.store
        self.store.open(create=False)
        found, stored = locate(sweep, self.store)
        self.file = found.override(overrides)
        self.name = self.file.settings.name
        self.inputs = Inputs(self.file, self.workspace, stored=stored, fetch=fetch)

    @cached_property
    def trials(self) -> list[Trial]:
        return plan_trials(self.inputs)

    @cached_property
    def state(self) -> State:
        state = State(self.store, self.trials)
        for report in self.store.take_reports():
            print(report, file=sys.stderr)
        return state

    @property
    def attacks(self) -> list[str]:
        return list(dict.fromkeys(attack.column for trial in self.trials for attack in trial.cell.attacks))

    def rows(self) -> list[Row]:
        return [self.state.row(trial, sigma) for trial in self.trials for sigma in trial.rows]

    def plan(self) -> list[dict[str, Any]]:
        return [self._describe(trial) for trial in self.trials]

    def _describe(self, trial: Trial) -> dict[str, Any]:
        cell, data = trial.cell, self.inputs.data(trial.cell)
        return trial.params | {
            "sigma": list(trial.rows),
            "attacks": [attack.column for attack in cell.attacks],
            "epochs": cell.training.epochs,
            "frozen_layers": trial.target.architecture.frozen,
            "members": cell.size,
            "nonmembers": cell.size,
            "spare": data.records - 2 * cell.size,
            "largest_size": self.inputs.largest_size(cell),
            "status": self.state.status(trial),
            "core_seconds": round(self.state.seconds_left(trial), 1),
        }

    def status(self) -> list[dict[str, Any]]:
        claim = holder(self.store, self.name)
        lines = []
        for trial in self.trials:
            status, failure = self.state.status(trial), self.state.failures.get(trial.failure)
            activity = claim.running.get(trial.target.name) if claim and status == "pending" else None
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
        import numpy as np
        import safetensors.numpy

        from doubledip.data import partition
        from doubledip.reporting.records import record_lines

        for entry in entries(self.state):
            cell = entry.trial.cell
            if not entry.result:
                continue
            if not (dataset := self.inputs.data(cell).dataset):
                raise self.file.error(
                    "dataset", f"{cell.dataset} is not here to name its records; ask where it is"
                )
            parts = partition(dataset.catalog, cell.size, cell.seed)
            pool = np.concatenate([parts.members, parts.nonmembers])
            scores = safetensors.numpy.load(self.store.require(scores_name(entry.trial.rows[entry.sigma])))
            member, order = np.arange(len(pool)) < cell.size, dataset.catalog.positions[pool]
            for line in record_lines(dataset.names(pool), member, scores, order):
                yield entry.row.params | line

    def tracked(self) -> dict[str, Run]:
        """The sweep's MLflow runs, by row."""
        if self.workspace.embedded:
            return database.find_runs(self.workspace, self.name)
        from doubledip.tracking.experiment import find_runs, impatient, open_client

        with impatient():
            return find_runs(open_client(self.workspace), self.name)

    def linked_rows(self) -> list[Row]:
        """The rows, each with its model's URI if MLflow has it."""
        try:
            runs = self.tracked()
        except Exception as error:  # MLflow passes on the errors of whatever lies behind it.
            print(f"MLflow does not answer, so the models have no URI: {str(error)[:200]}", file=sys.stderr)
            runs = {}
        uris = {
            tuple(entry.row.params.values()): f"runs:/{run.id}/model"
            for entry in entries(self.state)
            if entry.result and (run := runs.get(entry.identity)) and run.content == entry.content
        }
        return [replace(row, model_uri=uris.get(tuple(row.params.values()))) for row in self.rows()]

    def models(self) -> list[dict[str, Any]]:
        return [
            row.params
            | {name: row.metrics.get(name) for name in ("acc", "asr", "asr_any")}
            | {"model": row.model_uri}
            for row in self.linked_rows()
            if row.model_uri
        ]

    def report(self, out: Path, *, max_asr: float, figures: Path | None, figure_format: str) -> None:
        from doubledip.reporting.report import render_report
        from doubledip.reporting.verdict import verdict

        def command(row: Row) -> str:
            return f"doubledip predict {row.model_uri} IMAGE{self._where()}" if row.model_uri else ""

        rows = self.linked_rows()
        page = render_report(
            self.name,
            rows,
            max_asr=max_asr,
            load_command=command,
            figures=figures,
            figure_format=figure_format,
        )
        try:
            out.parent.mkdir(parents=True, exist_ok=True)
            out.write_text(page, encoding="utf-8")
        except OSError as error:
            raise InputError(f"--out: {out} cannot be written: {error.strerror}; name another file") from None
        if uri := next((r.model_uri for r in (verdict(rows, max_asr).row, *rows) if r and r.model_uri), None):
            from doubledip.tracking.experiment import Experiment

            Experiment(self.workspace, self.name).attach_report(page, uri.split("/")[1])

    def ui_command(self) -> str:
        uri = self.workspace.tracking_uri
        return without_password(uri) if uri.startswith("http") else f"doubledip ui{self._where()}"

    def _where(self) -> str:
        """The option that leads another command to this sweep's runs."""
        workspace = self.workspace
        if not workspace.embedded:
            return f" --tracking-uri {shlex.quote(without_password(workspace.tracking_uri))}"
        usual = workspace.home == Workspace().home
        return "" if usual else f" --home {shlex.quote(os.path.relpath(workspace.home))}"


def without_password(uri: str) -> str:
    return re.sub(r"//[^/]*@", "//", uri)
