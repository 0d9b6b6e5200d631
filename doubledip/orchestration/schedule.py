"""Which job starts next, and what becomes of one that ends."""

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from doubledip.orchestration.resources import Cluster, Share, share
from doubledip.planning.state import Failure, Job

#: A job that is lost this many times in a row without getting further has a fault of its own.
LOSSES = 5


class Ending(StrEnum):
    FINISHED = "finished"
    #: An error that would recur.
    FAILED = "failed"
    OUT_OF_MEMORY = "out of memory"
    #: Its worker, its node or its connection to the store.
    LOST = "lost"


@dataclass
class Task:
    job: Job
    share: Share
    checkpoint_seconds: float
    #: The task that reads this one's model, and how many this one still waits for.
    parent: "Task | None" = None
    waiting_for: int = 0
    closed: bool = False
    activity: str = ""
    done: float = 0.0
    losses: int = 0


class Schedule:
    """`closed` hears of each job that is over for good; `retried`, of each that will be tried again."""

    def __init__(
        self,
        jobs: list[Job],
        cluster: Cluster,
        *,
        closed: Callable[[Job, Failure | None], None],
        retried: Callable[[Job, str], None],
    ) -> None:
        self.cluster, self._closed, self._retried = cluster, closed, retried
        self._ready: list[tuple[float, int, Task]] = []
        self._order = itertools.count()
        self.open = count = sum(1 + len(job.after) for job in jobs)
        self.total = sum(each.seconds for job in jobs for each in (job, *job.after))
        self._closed_seconds = 0.0
        self.started: dict[str, Task] = {}
        for job in jobs:
            asked = job.trials[0].cell.resources
            parent, *ahead = [
                Task(each, share(each.fit, asked, cluster, jobs=count), asked.checkpoint_seconds)
                for each in (job, *job.after)
            ]
            parent.waiting_for = len(ahead)
            for task in ahead:
                task.parent = parent
            for task in ahead or [parent]:
                self._queue(task)

    @property
    def done(self) -> float:
        return self._closed_seconds + sum(min(task.done, task.job.seconds) for task in self.started.values())

    def start(self, attempt: str) -> Task | None:
        """The longest job that is ready, counting the job that waits for it."""
        if not self._ready:
            return None
        task = self.started[attempt] = heapq.heappop(self._ready)[2]
        return task

    def advance(self, attempt: str, activity: str, done: float) -> None:
        task = self.started[attempt]
        if done > task.done:
            task.done, task.losses = done, 0
        task.activity = activity

    def end(self, attempt: str, ending: Ending, failure: Failure | None) -> None:
        task = self.started.pop(attempt)
        task.activity = ""
        if ending is Ending.OUT_OF_MEMORY and (roomier := task.share.after_out_of_memory(self.cluster)):
            task.share = roomier
            self._retry(task, f"out of memory; trying again with batches of {roomier.batch} and more room")
        elif ending is Ending.LOST and task.losses + 1 < LOSSES:
            task.losses += 1
            self._retry(task, f"{failure.cause if failure else 'lost'}; resuming from its checkpoint")
        else:
            self._close(task, failure)

    def _retry(self, task: Task, why: str) -> None:
        self._retried(task.job, why)
        self._queue(task)

    def _queue(self, task: Task) -> None:
        length = task.job.seconds + (task.parent.job.seconds if task.parent else 0)
        heapq.heappush(self._ready, (-length, next(self._order), task))

    def _close(self, task: Task, failure: Failure | None) -> None:
        task.closed = True
        self.open -= 1
        self._closed_seconds += task.job.seconds
        self._closed(task.job, failure)
        if (parent := task.parent) and not parent.closed:
            parent.waiting_for -= 1
            if failure:
                self._close(parent, failure)
            elif not parent.waiting_for:
                self._queue(parent)
