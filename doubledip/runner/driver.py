"""The driver: run a sweep's unfinished jobs, record how each ends, and keep the user informed."""

import contextlib
from collections.abc import Callable
from dataclasses import asdict

from doubledip.errors import InputError
from doubledip.pipeline.cost import GPU_CORES
from doubledip.pipeline.trial import Trial
from doubledip.runner.cluster import check_store, connect
from doubledip.runner.progress import Progress
from doubledip.runner.schedule import Schedule
from doubledip.runner.tuning import tune_all
from doubledip.storage import names
from doubledip.storage.lease import Claim
from doubledip.sweep.grid import SweepFile
from doubledip.sweep.jobs import Job, jobs_left
from doubledip.sweep.state import Failure, State


class Driver:
    def __init__(self, sweep: SweepFile, state: State, claim: Claim, progress: Progress) -> None:
        self.sweep, self.store, self.claim, self.progress = sweep, state.store, claim, progress
        self.jobs = jobs_left(state)
        self.trials = sum(len(job.trials) for job in self.jobs)
        self.ended = 0
        #: Kept here as well as in the store, which may be the very thing that fails.
        self.failures: dict[str, Failure] = {}

    def run(self, address: str | None, tracker: Callable[[], Callable[[list[Trial]], None]]) -> None:
        """`tracker` is called once Ray is up. It returns the function that takes trials as they end."""
        with connect(address) as cluster:
            try:
                self.schedule = Schedule(self.jobs, cluster, closed=self._closed, retried=self._retried)
            except InputError as error:
                raise self.sweep.error("resources", error) from None
            if not cluster.private:
                check_store(self.store)
            for failure in self.store.names(names.FAILURES) & {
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
        self.claim.check()
        running = [scheduled for scheduled in self.schedule.started.values() if scheduled.activity]
        self.claim.running = {
            (scheduled.parent or scheduled).job.model.name: scheduled.activity for scheduled in running
        }
        self.progress.show(
            f"{self.ended} of {self.trials} trials over, {len(running)} running, {self._left()}",
            self.schedule.done / self.schedule.total,
            [f"{scheduled.job.label}: {scheduled.activity}" for scheduled in running],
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
