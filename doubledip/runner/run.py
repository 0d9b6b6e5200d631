"""Running a sweep here, or handing it to a cluster."""

import contextlib
import os
from collections.abc import Callable

from doubledip.pipeline.trial import Trial
from doubledip.runner.progress import Progress
from doubledip.storage.lease import lease
from doubledip.sweep.staging import stage
from doubledip.sweep.state import Failure
from doubledip.sweep.sweep import Sweep


def run_sweep(sweep: Sweep, address: str | None, *, resume: bool) -> str | None:
    """Run the unfinished trials and bring MLflow up to date. `sweep.state` then tells how each ended.

    Returns the id of the sweep's MLflow experiment, if MLflow answered.
    """
    if resume:
        sweep.require_started()
    _create_store(sweep)
    progress, failures = Progress(), dict[str, Failure]()
    trackers = []
    with lease(sweep.store, sweep.name) as claim, contextlib.ExitStack() as stack:
        sweep.store.discard_damaged()
        unfinished = _stage(sweep, progress)

        def track() -> Callable[[list[Trial]], None]:
            from doubledip.tracking.tracker import Tracker

            settled = [trial for trial in sweep.trials if not sweep.state.missing(trial)]
            trackers.append(stack.enter_context(Tracker(sweep, settled, progress.note)))
            return trackers[0].add

        if unfinished:
            progress.say("Starting Ray")
            from doubledip.runner.driver import Driver

            driver = Driver(sweep.file, sweep.state, claim, progress)
            driver.run(address or os.environ.get("RAY_ADDRESS") or None, track)
            failures = driver.failures
        else:
            progress.say("Nothing to do: every trial has finished. Checking that MLflow has them all")
            track()
    if unfinished:
        sweep.state = sweep.read_state(sweep.trials)
        sweep.state.failures |= failures
    return trackers[0].experiment_id


def submit_sweep(sweep: Sweep, address: str | None) -> str:
    """Stage the sweep's inputs, start a Ray job that runs it, and return the job's id."""
    from doubledip.runner.submission import Submitter, check_destinations

    progress = Progress()
    check_destinations(sweep.workspace, address, progress.note)
    submitter = Submitter(address)
    _create_store(sweep)
    with lease(sweep.store, sweep.name):
        sweep.store.discard_damaged()
        _stage(sweep, progress)
    return submitter.submit(sweep.name, sweep.workspace)


def _create_store(sweep: Sweep) -> None:
    if sweep.trials:  # Planning them refuses bad input, before anything is stored.
        sweep.workspace.create()
        sweep.store.open(create=True)


def _stage(sweep: Sweep, progress: Progress) -> list[Trial]:
    if left := sum(bool(sweep.state.missing(trial)) for trial in sweep.trials):
        progress.say(f"{sweep.name}: {left} of {len(sweep.trials)} trials to run; staging data and weights")
    unfinished = stage(sweep.inputs, sweep.state)
    for report in sweep.store.take_reports():
        progress.note(report)
    return unfinished
