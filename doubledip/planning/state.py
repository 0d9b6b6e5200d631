"""What the store holds of a sweep's trials, and so what is left to do."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from doubledip.reporting.rows import Row
from doubledip.storage.store import Store
from doubledip.sweep.spec import Sigma
from doubledip.trial import cost
from doubledip.trial.spec import Fit, Trial


@dataclass(frozen=True)
class Failure:
    cause: str
    traceback: str = ""


@dataclass(frozen=True)
class Job:
    """What one Tune trial does: make one model, and finish every trial that is about that model."""

    fit: Fit
    trials: tuple[Trial, ...]
    label: str
    seconds: float
    #: Jobs that train its models ahead of it.
    after: tuple["Job", ...] = field(default=(), repr=False)

    @property
    def name(self) -> str:
        return self.fit.name + ("" if self.trials else " ahead")


class State:
    def __init__(self, store: Store, trials: list[Trial]) -> None:
        self.store, self.trials = store, trials
        self.models = store.collect("models", {trial.target.name for trial in trials}, store.digest)
        stored = store.collect("rows", {n for trial in trials for n in trial.rows.values()}, store.read_json)
        #: A row counts only while the model that it measured is the one in the store.
        self.results: dict[str, dict[str, Any]] = {
            name: stored[name]
            for trial in trials
            for name in trial.rows.values()
            if name in stored and stored[name]["model"] == self.models.get(trial.target.name)
        }
        unfinished = {trial.failure for trial in trials if self.missing(trial)}
        self.failures = {
            n: Failure(**f) for n, f in store.collect("failures", unfinished, store.read_json).items()
        }

    def missing(self, trial: Trial) -> list[Sigma]:
        return [sigma for sigma, name in trial.rows.items() if name not in self.results]

    def status(self, trial: Trial) -> str:
        return (
            "failed" if trial.failure in self.failures else "pending" if self.missing(trial) else "finished"
        )

    def row(self, trial: Trial, sigma: Sigma) -> Row:
        result = self.results.get(trial.rows[sigma])
        failure = None if result else self.failures.get(trial.failure)
        columns = list(trial.params.items())
        return Row(
            params=dict([*columns[:6], ("sigma", sigma), *columns[6:]]),
            status="finished" if result else "failed" if failure else "pending",
            metrics=result["metrics"] if result else {},
            details=result["details"] if result else {},
            frozen_count=trial.target.architecture.frozen,
            error=failure.cause if failure else None,
        )

    @cached_property
    def _trained(self) -> set[str]:
        others = {fit.name for trial in self.trials if self.missing(trial) for fit in trial.fits[1:]}
        return {*self.models, *self.store.collect("models", others, self.store.digest)}

    def untrained(self, trial: Trial) -> list[Fit]:
        return [fit for fit in trial.fits if fit.name not in self._trained] if self.missing(trial) else []

    def seconds_left(self, trial: Trial) -> float:
        return cost.seconds(self.untrained(trial), [(trial, sigma) for sigma in self.missing(trial)])

    def jobs(self) -> list[Job]:
        """The trials' jobs. Shadow and reference models that are worth spreading go ahead of them."""
        by_model: dict[str, list[Trial]] = defaultdict(list)
        for trial in self.trials:
            if self.missing(trial):
                by_model[trial.target.name].append(trial)
        jobs = []
        for trials in by_model.values():
            target, label = trials[0].target, trials[0].label
            fits = list({fit.name: fit for trial in trials for fit in self.untrained(trial)}.values())
            spread = not target.head_only and any(fit.name != target.name for fit in fits)
            after = tuple(
                Job(fit, (), f"{label} ({_role(fit, target)})", cost.fit_seconds(fit))
                for fit in fits
                if spread
            )
            rows = [(trial, sigma) for trial in trials for sigma in self.missing(trial)]
            jobs.append(Job(target, tuple(trials), label, cost.seconds([] if spread else fits, rows), after))
        return jobs


def _role(fit: Fit, target: Fit) -> str:
    if fit.references:
        return f"reference model {fit.references[0] + 1}"
    return "target model" if fit.name == target.name else "shadow model"
