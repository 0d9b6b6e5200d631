"""Which job starts next, and what becomes of one that ends."""

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from doubledip.runner.resources import Allocation, Cluster, allocate
from doubledip.sweep.jobs import Job
from doubledip.sweep.state import Failure

#: A job fails once it has been lost this many times in a row without getting any further.
LOSSES = 5


class Ending(StrEnum):
    FINISHED = "finished"
    #: An error that would recur.
    FAILED = "failed"
    OUT_OF_MEMORY = "out of memory"
    #: Its worker, its node, its GPU or its connection to the store.
    LOST = "lost"


@dataclass
class ScheduledJob:
    job: Job
    allocation: Allocation
    checkpoint_seconds: float
    #: The job that has this one as a prerequisite, and how many prerequisites this one still waits for.
    parent: "ScheduledJob | None" = None
    waiting_for: int = 0
    closed: bool = False
    activity: str = ""
    done: float = 0.0
    losses: int = 0


class Schedule:
    """`closed` is called for each job that is over for good, and `retried` for each that is tried again."""

    def __init__(
        self,
        jobs: list[Job],
        cluster: Cluster,
        *,
        closed: Callable[[Job, Failure | None], None],
        retried: Callable[[Job, str], None],
    ) -> None:
        self.cluster, self._closed, self._retried = cluster, closed, retried
        self._ready: list[tuple[float, int, ScheduledJob]] = []
        self._order = itertools.count()
        self.open = count = sum(1 + len(job.prerequisites) for job in jobs)
        self.total = sum(each.seconds for job in jobs for each in (job, *job.prerequisites))
        self._closed_seconds = 0.0
        self.started: dict[str, ScheduledJob] = {}
        for job in jobs:
            asked = job.trials[0].settings.resources
            parent, *first = [
                ScheduledJob(each, allocate(each, asked, cluster, jobs=count), asked.checkpoint_seconds)
                for each in (job, *job.prerequisites)
            ]
            parent.waiting_for = len(first)
            for scheduled in first:
                scheduled.parent = parent
            for scheduled in first or [parent]:
                self._queue(scheduled)

    @property
    def done(self) -> float:
        return self._closed_seconds + sum(
            min(scheduled.done, scheduled.job.seconds) for scheduled in self.started.values()
        )

    @property
    def ready(self) -> list[ScheduledJob]:
        return [scheduled for _, _, scheduled in self._ready]

    def start(self, attempt: str) -> ScheduledJob | None:
        """The longest job that is ready, counting the job that waits for it."""
        if not self._ready:
            return None
        scheduled = self.started[attempt] = heapq.heappop(self._ready)[2]
        return scheduled

    def advance(self, attempt: str, activity: str, done: float) -> None:
        scheduled = self.started[attempt]
        if done > scheduled.done:
            scheduled.done, scheduled.losses = done, 0
        scheduled.activity = activity

    def end(self, attempt: str, ending: Ending, failure: Failure | None) -> None:
        scheduled = self.started.pop(attempt)
        scheduled.activity = ""
        if ending is Ending.OUT_OF_MEMORY and (
            roomier := scheduled.allocation.after_out_of_memory(self.cluster)
        ):
            scheduled.allocation = roomier
            self._retry(
                scheduled, f"out of memory; trying again with batches of {roomier.batch} and more room"
            )
        elif ending is Ending.LOST and scheduled.losses + 1 < LOSSES:
            scheduled.losses += 1
            self._retry(scheduled, f"{failure.cause if failure else 'lost'}; resuming from its checkpoint")
        else:
            self._close(scheduled, failure)

    def _retry(self, scheduled: ScheduledJob, why: str) -> None:
        self._retried(scheduled.job, why)
        self._queue(scheduled)

    def _queue(self, scheduled: ScheduledJob) -> None:
        length = scheduled.job.seconds + (scheduled.parent.job.seconds if scheduled.parent else 0)
        heapq.heappush(self._ready, (-length, next(self._order), scheduled))

    def _close(self, scheduled: ScheduledJob, failure: Failure | None) -> None:
        scheduled.closed = True
        self.open -= 1
        self._closed_seconds += scheduled.job.seconds
        self._closed(scheduled.job, failure)
        if (parent := scheduled.parent) and not parent.closed:
            parent.waiting_for -= 1
            if failure:
                self._close(parent, failure)
            elif not parent.waiting_for:
                self._queue(parent)
