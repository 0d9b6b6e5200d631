"""The driver: run a sweep's unfinished jobs, record how each ends, and keep the user informed."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

from doubledip.errors import InputError
from doubledip.pipeline.cost import GPU_CORES, this_cpu
from doubledip.pipeline.trial import Trial
from doubledip.runner.cluster import connect
from doubledip.runner.growth import NodeWait
from doubledip.runner.nodes import check_store, present_nodes, request_node, survey
from doubledip.runner.progress import Progress
from doubledip.runner.resources import Cluster, Node
from doubledip.runner.schedule import Schedule
from doubledip.runner.tuning import tune_all
from doubledip.storage import names
from doubledip.storage.lease import Claim
from doubledip.sweep.grid import SweepFile
from doubledip.sweep.jobs import Job, jobs_left
from doubledip.sweep.state import Failure, State

#: How often the cluster's nodes are counted.
COUNT_SECONDS = 2


class Driver:
    def __init__(self, sweep: SweepFile, state: State, claim: Claim, progress: Progress) -> None:
        self.sweep, self.store, self.claim, self.progress = sweep, state.store, claim, progress
        self.jobs = jobs_left(state)
        self.trials = sum(len(job.trials) for job in self.jobs)
        self.ended = 0
        self.asked = {job.trials[0].settings.resources for job in self.jobs}
        self.wait = NodeWait(max((each.wait_seconds for each in self.asked), default=0), progress.say)
        #: Kept here as well as in the store, which may be the very thing that fails.
        self.failures: dict[str, Failure] = {}

    def run(self, address: str | None, tracker: Callable[[], Callable[[list[Trial]], None]]) -> None:
        """`tracker` is called once Ray is up. It returns the function that takes trials as they end."""
        with connect(address) as private:
            cluster = self._cluster(private)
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
            self._count_nodes()
            if not self.waiting:
                size = f"{cluster.cpus:g} CPUs and {cluster.gpus:g} GPUs"
                self.progress.say(f"Running on {size}, {self._left()}")
            with self.progress:
                tune_all(self.schedule, self.store.location, note=self.progress.note, tick=self._tick)

    def _cluster(self, private: bool) -> Cluster:
        """If nobody has said what the cluster can add, ask for the nodes that it lacks and see what comes."""
        cluster = survey(private=private)
        for asked in self.asked:
            need = Node(asked.cpu or 1, asked.gpu or 0)
            if cluster.kinds is None and not cluster.holds(need.cpus, need.gpus):
                request_node(need, partial(self._await, need))
                cluster = survey(private=private)
        return cluster

    def _await(self, need: Node) -> str | None:
        if waiting := self.wait.check([need], present_nodes()):
            self.progress.show(waiting, 0, [])
        return waiting

    def _count_nodes(self) -> None:
        """Nodes come and go, which changes the time left, and may leave no node that a job fits."""
        now = Cluster(present_nodes(), [])
        shares = [scheduled.allocation for scheduled in self.schedule.started.values() or self.schedule.ready]
        self.waiting = self.wait.check({Node(share.cpus, share.gpus) for share in shares}, now.nodes)
        self.cores = now.gpus * GPU_CORES or max(1, now.cpus) * this_cpu().products
        self.counted = time.monotonic()

    def _left(self) -> str:
        return self.progress.time_left(self.schedule.done, self.schedule.total, self.cores)

    def _tick(self) -> None:
        self.claim.check()
        if time.monotonic() - self.counted > COUNT_SECONDS:
            self._count_nodes()
        running = [scheduled for scheduled in self.schedule.started.values() if scheduled.activity]
        self.claim.running = {
            (scheduled.parent or scheduled).job.model.name: scheduled.activity for scheduled in running
        }
        self.progress.show(
            self.waiting
            or f"{self.ended} of {self.trials} trials over, {len(running)} running, {self._left()}",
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
