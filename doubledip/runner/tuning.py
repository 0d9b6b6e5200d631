"""Ray Tune, fed from the schedule."""

import contextlib
import logging
import os
import pickle
import signal
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray import tune
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import RayActorError, RayTaskError
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from doubledip.environment import handling, variables
from doubledip.runner.schedule import Ending, Schedule
from doubledip.runner.worker import Assignment, Worker
from doubledip.sweep.state import Failure


class _Unsaved:
    """Opts out of the pickling that Tune does for `Tuner.restore`. A sweep resumes from the store."""

    def __getstate__(self) -> dict:
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


class _Source(_Unsaved, Searcher):
    """Hands Tune each job once the jobs that it reads from are over, and again when it is retried."""

    def __init__(self, schedule: Schedule, store: str) -> None:
        super().__init__(metric="progress", mode="max")
        self.schedule, self.store = schedule, store

    def suggest(self, trial_id: str) -> Any:
        if not self.schedule.open:
            return Searcher.FINISHED
        if not (scheduled := self.schedule.start(trial_id)):
            return None
        job, allocation = replace(scheduled.job, prerequisites=()), scheduled.allocation
        assignment = Assignment(
            pickle.dumps(job), job.code, allocation, self.store, scheduled.checkpoint_seconds
        )
        return {
            "assignment": _Opaque(pickle.dumps(assignment)),
            "cpus": allocation.cpus,
            "gpus": allocation.gpus,
        }

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """Nothing to do: `_Listener` is told as well, and gets the error itself."""


class _Opaque(bytes):
    """Bytes that print as one word, since Tune puts a trial's settings into its name and its logs."""

    def __str__(self) -> str:
        return "job"

    __repr__ = __str__


class _Listener(_Unsaved, tune.Callback):
    def __init__(self, schedule: Schedule, note: Callable[[str], None], tick: Callable[[], None]) -> None:
        self.schedule, self.note, self.tick = schedule, note, tick
        self.stop = threading.Event()

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if self.stop.is_set():
            raise KeyboardInterrupt
        self.tick()

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict, **info: Any
    ) -> None:
        for note in result["notes"]:
            self.note(note)
        self.schedule.advance(trial.trial_id, result["activity"], result["progress"])
        if "ending" in result:
            failure = Failure(result["cause"], result["traceback"]) if "cause" in result else None
            self.schedule.end(trial.trial_id, Ending(result["ending"]), failure)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        if trial.trial_id in self.schedule.started:
            error = Path(trial.error_file).read_text() if trial.error_file else ""
            if "low on memory" in error:
                ending, cause = Ending.OUT_OF_MEMORY, "its node ran out of memory"
            else:
                ending, cause = Ending.LOST, "its worker or node was lost"
            self.schedule.end(trial.trial_id, ending, Failure(cause, error))


@contextlib.contextmanager
def _worker_errors_end_only_their_trial() -> Iterator[None]:
    """Unpatched, Tune gives up the whole sweep on an unexpected error, such as an out-of-memory kill."""
    unpatched = RayActorManager._actor_task_failed

    def failed(self: RayActorManager, tracked_actor_task: Any, exception: Exception) -> None:
        if not isinstance(exception, RayActorError | RayTaskError):
            exception = RayActorError(error_msg=str(exception))
        unpatched(self, tracked_actor_task, exception)

    with patch.object(RayActorManager, "_actor_task_failed", failed):
        yield


def tune_all(
    schedule: Schedule, store: str, *, note: Callable[[str], None], tick: Callable[[], None]
) -> None:
    listener, cluster = _Listener(schedule, note, tick), schedule.cluster
    settings = {
        "RAY_AIR_NEW_OUTPUT": "0",
        "RAY_CHDIR_TO_TRIAL_DIR": "0",  # Users' own code may open files by relative paths.
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
        "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
        # Waiting trials are the demand that an autoscaler sees.
        "TUNE_MAX_PENDING_TRIALS_PG": str(max(2 if cluster.kinds == [] else 64, int(cluster.cpus))),
    }
    logging.getLogger("ray").setLevel(os.environ.get("RAY_LOGGER_LEVEL", "critical").upper())
    with (
        tempfile.TemporaryDirectory() as scratch,
        variables(settings),
        warnings.catch_warnings(action="ignore"),
    ):
        tuner = tune.Tuner(
            Worker,
            tune_config=tune.TuneConfig(
                search_alg=_Source(schedule, store),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                verbose=0,
                callbacks=[listener],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        # Ctrl-C and SIGTERM end the loop between two of its steps.
        with (
            handling(dict.fromkeys((signal.SIGINT, signal.SIGTERM), lambda *_: listener.stop.set())),
            _worker_errors_end_only_their_trial(),
        ):
            tuner.fit()
