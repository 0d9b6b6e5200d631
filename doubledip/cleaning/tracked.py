"""Choosing what to delete from one MLflow database or server."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from mlflow.entities import Experiment

from doubledip.cleaning.erasure import Erasure
from doubledip.cleaning.mlflow_runs import LoggedRun, Mlflow
from doubledip.storage.workspace import Workspace
from doubledip.tracking.runs import ROW


@dataclass
class Shown:
    """One experiment, and what is to be deleted from it."""

    sweep: str | None
    experiment: Experiment
    runs: list[LoggedRun]
    doomed: list[LoggedRun] = field(default_factory=list)
    weights: list[str] = field(default_factory=list)
    whole: bool = False


class Tracked:
    """A server may hold other people's work, so only the experiments of this store's sweeps are looked at."""

    def __init__(self, workspace: Workspace, sweeps: Collection[str]) -> None:
        self.server, self.mlflow = workspace.server, Mlflow(workspace)
        #: Whether every run of a sweep here came from this store.
        self.sole = workspace.embedded and not workspace.named_store
        named = {each.experiment_id: (s, each) for s in sweeps if (each := self.mlflow.experiment_of(s))}
        others = {each.experiment_id: (None, each) for each in self.mlflow.experiments()} if self.sole else {}
        self.shown = [Shown(s, each, self.mlflow.runs(each)) for s, each in (others | named).values()]
        self._other_runs: list[LoggedRun] = []

    def registered(self, *, outside: Collection[str]) -> Iterator[LoggedRun]:
        """The runs whose models are in the registry, but for those of the sweeps `outside`."""
        return (run for each in self.shown if each.sweep not in outside for run in each.runs if run.versions)

    def choose(self, erasure: Erasure, kept: Collection[str]) -> None:
        """`kept` has the digests of the models that stay."""

        def goes(run: LoggedRun, sweep: str | None) -> bool:
            if run.digest not in kept and erasure.withdrawn & {run.digest, *run.fingerprints}:
                return True
            # A model that this store has never had may be from another store that uses the same MLflow.
            ours = run.digest in kept or run.digest in erasure.unneeded or (self.sole and sweep is not None)
            if sweep in erasure.whole:
                return ours or run.digest is None
            return ours and run.digest is not None and run.digest not in kept and not run.versions

        for each in self.shown:
            ours = [run for run in each.runs if ROW in run.run.data.tags]
            going = {run.id for run in ours if goes(run, each.sweep)}
            each.doomed = [run for run in ours if run.id in going and not self.mlflow.is_erased(run)]
            staying = [run for run in each.runs if run.id not in going]
            if going or each.sweep:
                each.weights = self.mlflow.unused_weights(each.experiment, staying)
            each.whole = each.sweep in erasure.whole and not staying
        self._other_runs = [run for run_id in erasure.runs if (run := self.mlflow.run(run_id))]

    @property
    def doomed(self) -> list[LoggedRun]:
        return [*(run for each in self.shown for run in each.doomed), *self._other_runs]

    def delete(self) -> None:
        for each in self.shown:
            self.mlflow.delete_weights(each.experiment, each.weights)
        for run in self.doomed:
            self.mlflow.delete_run(run)
        for each in self.shown:
            if each.whole:
                self.mlflow.delete_experiment(each.experiment)
