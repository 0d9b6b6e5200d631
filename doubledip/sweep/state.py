"""What the store holds of a sweep's trials, and so what is left to do."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from doubledip.pipeline import cost
from doubledip.pipeline.findings import Finding, add_findings
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.pipeline.rows import Row
from doubledip.pipeline.settings import Sigma
from doubledip.pipeline.trial import Trial
from doubledip.storage import names
from doubledip.storage.store import Store
from doubledip.sweep.history import History, RowNames


@dataclass(frozen=True)
class Failure:
    cause: str
    traceback: str = ""


@dataclass(frozen=True)
class StoredRow:
    names: RowNames
    #: `metrics`, `details`, `curve`, `placement`, `timing`, and the digest of the `model` that it measured.
    result: dict[str, Any]


class State:
    def __init__(self, store: Store, trials: list[Trial], history: History) -> None:
        self.store, self.trials, self.history = store, trials, history
        rows = [(trial, sigma) for trial in trials for sigma in trial.rows]
        #: The finished rows, by name.
        self.finished = self._with_all_findings(self._read([RowNames.of(*row) for row in rows]))
        earlier = {
            (trial.typed, sigma): history.earlier(trial, sigma)
            for trial, sigma in rows
            if trial.rows[sigma] not in self.finished
        }
        stored = self._read([each for versions in earlier.values() for each in versions])
        self._outdated = {
            row: next((stored[each.row] for each in versions if each.row in stored), None)
            for row, versions in earlier.items()
        }
        unfinished = {trial.failure for trial in trials if self.missing(trial)}
        failures = store.collect(names.FAILURES, unfinished, store.read_json)
        self.failures = {name: Failure(**failure) for name, failure in failures.items()}

    def _read(self, rows: list[RowNames]) -> dict[str, StoredRow]:
        """A row counts only while the model that it measured is the one in the store."""
        models = self.store.collect(names.MODELS, {each.model for each in rows}, self.store.digest)
        results = self.store.collect(names.ROWS, {each.row for each in rows}, self.store.read_json)
        return {
            each.row: StoredRow(each, results[each.row])
            for each in rows
            if each.row in results and results[each.row]["model"] == models.get(each.model)
        }

    def _with_all_findings(self, rows: dict[str, StoredRow]) -> dict[str, StoredRow]:
        """Whatever any run has found out about a row's model counts, even if this sweep does not list it."""
        folders = self.store.read_folders({names.findings(row.result["model"]) for row in rows.values()})

        def raised(row: StoredRow) -> StoredRow:
            findings = [
                Finding(**each) for listed in folders[names.findings(row.result["model"])] for each in listed
            ]
            return StoredRow(row.names, add_findings(row.result, findings))

        return {name: raised(row) for name, row in rows.items()}

    def missing(self, trial: Trial) -> list[Sigma]:
        return [sigma for sigma, name in trial.rows.items() if name not in self.finished]

    def outdated(self, trial: Trial, sigma: Sigma) -> StoredRow | None:
        """What an earlier version of its methods stored for a row that is not finished."""
        return self._outdated.get((trial.typed, sigma))

    def stored(self, trial: Trial, sigma: Sigma) -> StoredRow | None:
        return self.finished.get(trial.rows[sigma]) or self.outdated(trial, sigma)

    def status(self, trial: Trial) -> str:
        """That of its least advanced row."""
        statuses = {self._row_status(trial, sigma) for sigma in trial.rows}
        return next(each for each in ("failed", "pending", "outdated", "finished") if each in statuses)

    def _row_status(self, trial: Trial, sigma: Sigma) -> str:
        if trial.rows[sigma] in self.finished:
            return "finished"
        if trial.failure in self.failures:
            return "failed"
        return "outdated" if self.outdated(trial, sigma) else "pending"

    def row(self, trial: Trial, sigma: Sigma) -> Row:
        status, columns = self._row_status(trial, sigma), list(trial.params.items())
        stored = None if status == "failed" else self.stored(trial, sigma)
        return Row(
            params=dict([*columns[:6], ("sigma", sigma), *columns[6:]]),
            status=status,
            metrics=stored.result["metrics"] if stored else {},
            details=stored.result["details"] if stored else {},
            access=trial.settings.access,
            fingerprint=trial.fingerprint,
            grouped_by=trial.grouped_by,
            summaries={attack.column: attack.summary() for attack in trial.settings.attacks}
            | {trial.settings.defense.name: trial.settings.defense.summary()},
            frozen_count=trial.target.architecture.frozen,
        )

    @cached_property
    def _trained(self) -> set[str]:
        needed = {spec.name for trial in self.trials if self.missing(trial) for spec in trial.models}
        return set(self.store.collect(names.MODELS, needed, self.store.digest))

    def untrained(self, trial: Trial) -> list[ModelSpec]:
        return (
            [spec for spec in trial.models if spec.name not in self._trained] if self.missing(trial) else []
        )

    @cached_property
    def _features_due(self) -> dict[int, float]:
        """By a trial's id: the share of its images whose features it would be the first to compute."""
        due, splits, known = {}, set(), dict[str, float]()
        for trial in sorted(self.trials, key=lambda trial: bool(self.missing(trial))):
            if not (spec := trial.target).head_only:
                continue
            folder = trial.features
            if (folder, spec.split) in splits:
                continue
            splits.add((folder, spec.split))
            if self.missing(trial):
                if folder not in known:
                    stored_bytes = sum(self.store.files.sizes(folder, deep=False).values())
                    known[folder] = stored_bytes / (4 * spec.facts.width)
                # A split is a random draw, so it meets the known images in proportion to their number.
                due[id(trial)] = max(0.0, 1 - known[folder] / max(1, trial.dataset_size))
                known[folder] += 2 * spec.size * due[id(trial)]
        return due

    def feature_seconds(self, trial: Trial, cpu: cost.Cpu = cost.USUAL_CPU) -> float:
        return self._features_due.get(id(trial), 0) * cost.feature_seconds(trial.target, cpu)

    def seconds_left(self, trial: Trial) -> float:
        """On one core of this machine."""
        rows, cpu = [(trial, sigma) for sigma in self.missing(trial)], cost.this_cpu()
        return cost.seconds(self.untrained(trial), rows, cpu) + self.feature_seconds(trial, cpu)
