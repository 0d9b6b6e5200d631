"""Uploads on a thread of their own, so that a slow or dead server holds up no trial."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack

from doubledip.pipeline.trial import Trial
from doubledip.sweep.sweep import Sweep
from doubledip.tracking.experiment import Experiment, without_retries
from doubledip.tracking.overview import Overview
from doubledip.tracking.runs import row_key, run_contents, run_names, served

RETRY_SECONDS = 2
#: How long a sweep that is over waits for a server that keeps failing.
PATIENCE_SECONDS = 20


class Tracker:
    def __init__(self, sweep: Sweep, trials: list[Trial], note: Callable[[str], None]) -> None:
        self.sweep, self.note = sweep, note
        self._before = sweep.state
        self._names = run_names(sweep.rows())
        #: Known once MLflow has answered.
        self.experiment_id: str | None = None
        self._waiting = deque(trials)
        self._shown: list[Trial] = []
        self._deadline: float | None = None
        self._abandoned = False
        self._wake = threading.Event()
        self._experiment: Experiment | None = None
        self._over = threading.Event()

    def __enter__(self) -> "Tracker":
        threading.Thread(target=self._loop, daemon=True).start()
        return self

    def add(self, trials: list[Trial]) -> None:
        self._waiting.extend(trials)
        self._wake.set()

    def __exit__(self, interruption: type | None, *_: object) -> None:
        """Wait for the uploads; when interrupted, only for the trial in hand, so that no run stays open."""
        self._abandoned = interruption is not None
        self._deadline = time.monotonic() + PATIENCE_SECONDS
        self._wake.set()
        try:
            if not self._abandoned:
                self._over.wait()
        finally:
            self._abandoned = True
            self._over.wait(PATIENCE_SECONDS)

    def _loop(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._over.set)
            stack.enter_context(without_retries())
            while not self._abandoned:
                closing = self._deadline
                self._wake.clear()
                try:
                    self._catch_up(last=closing is not None)
                except Exception as error:
                    self._experiment = None
                    cause = f"{type(error).__name__}: {str(error)[:200]}"
                    if self._deadline and time.monotonic() > self._deadline:
                        self.note(
                            f"MLflow is behind ({cause}). The results are stored: `doubledip run` sends them."
                        )
                        return
                    self.note("MLflow cannot be written to; the trials go on, and their runs will follow.")
                    time.sleep(RETRY_SECONDS)
                else:
                    if closing:
                        return
                    self._wake.wait()

    def _catch_up(self, *, last: bool) -> None:
        if self._experiment and last and not self._experiment.active():
            self._experiment = None
        if self._experiment is None:
            self._experiment = Experiment(self.sweep.workspace, self.sweep.name)
            self.experiment_id = self._experiment.id
            self._experiment.close_strays()
            Overview(self._experiment, self.sweep).open(self._before)
            # If the experiment was deleted meanwhile, it lacks the runs that were written before.
            self._waiting.extend(self._shown)
            self._shown.clear()
        while self._waiting and not self._abandoned:
            trial = self._waiting.popleft()
            # If this fails, it comes again after the others, so that it blocks none of them.
            self._shown.append(trial)
            for content in run_contents(self.sweep.read_state([trial])):
                if content.result and (old := self._before.outdated(trial, content.sigma)):
                    self._experiment.mark_outdated(served(old.result["model"], trial, content.sigma))
                if self._experiment.show(content, self._names[row_key(content.row)]) and self._deadline:
                    self._deadline = time.monotonic() + PATIENCE_SECONDS
        if last and not self._abandoned:
            Overview(self._experiment, self.sweep).close(self.sweep.read_state(self.sweep.trials))
