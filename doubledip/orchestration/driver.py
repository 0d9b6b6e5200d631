"""The driver: run a sweep's unfinished jobs, record how each ends, and keep the user informed."""

import contextlib
from collections.abc import Callable
from dataclasses import asdict

from doubledip.errors import InputError
from doubledip.orchestration.cluster import check_store, connect
from doubledip.orchestration.progress import Progress
from doubledip.orchestration.schedule import Schedule
from doubledip.orchestration.tuning import tune_all
from doubledip.planning.state import Failure, Job, State
from doubledip.storage.lease import Claim
from doubledip.sweep.grid import SweepFile
from doubledip.trial.cost import GPU_CORES
from doubledip.trial.spec import Trial


class Driver:
    def __init__(self, sweep: SweepFile, state: State, claim: Claim, progress: Progress) -> None:
        self.sweep, self.store, self.claim, self.progress = sweep, state.store, claim, progress
        self.jobs = state.jobs()
        self.trials = sum(len(job.trials) for job in self.jobs)
        self.ended = 0
        #: Kept here as well as in the store, which may be the very thing that fails.
        self.failures: dict[str, Failure] = {}

    def run(self, address: str | None, tracker: Callable[[], Callable[[list[Trial]], None]]) -> None:
        """`tracker` starts the tracking once Ray is up, and returns what to tell of each ended trial."""
        with connect(address) as cluster:
            try:
                self.schedule = Schedule(self.jobs, cluster, closed=self._closed, retried=self._retried)
            except InputError as error:
                raise self.sweep.error("resources", error) from None
            if not cluster.private:
                check_store(self.store)
            for failure in self.store.names("failures") & {
                t.failure for job in self.jobs for t in job.trials
            }:
                self.store.delete(failure)
            self.track = tracker()
            self.cores = cluster.gpus * GPU_CORES or max(1, cluster.cpus)
            self.progress.say(f"Running on {cluster.cpus:g} CPUs and {cluster.gpus:g} GPUs, {self._left()}")
            with self.progress:
                tune_all(self.schedule, self.store.location, note=self.progress.note, tick=self._tick)

    def _left(self) -> str:
        return self.progress.time_left(self.schedule.done, self.schedule.total, self.cores)

    def _tick(self) -> None:
        running = [task for task in self.schedule.started.values() if task.activity]
        self.claim.running = {(task.parent or task).job.fit.name: task.activity for task in running}
        self.progress.show(
            f"{self.ended} of {self.trials} trials over, {len(running)} running, {self._left()}",
            self.schedule.done / self.schedule.total,
            [f"{task.job.label}: {task.activity}" for task in running],
        )

    def _retried(self, job: Job, why: str) -> None:
        self.progress.say(f"{job.label}: {why}", "yellow")

    def _closed(self, job: Job, failure: Failure | None) -> None:
        for trial in job.trials:
            self.ended += 1
            count = f"[{self.ended}/{self.trials}]"
            if failure:
                self.failures[trial.failure] = failure
                with contextlib.suppress(OSError):
                    self.store.write_json(trial.failure, asdict(failure))
                self.progress.say(f"{count} failed: {trial.label}: {failure.cause}", "red")
            else:
                self.progress.say(
                    f"{count} finished: {trial.label}" + f", {self._left()}" * bool(self.schedule.open)
                )
        self.track(list(job.trials))
