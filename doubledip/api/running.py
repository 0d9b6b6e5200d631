"""Running a sweep here, or handing it to a cluster."""

import contextlib
import os
from collections.abc import Callable

from doubledip.api.sweep import Sweep
from doubledip.errors import InputError
from doubledip.orchestration.progress import Progress
from doubledip.planning.locate import Manifest
from doubledip.planning.staging import stage
from doubledip.planning.state import Failure, State
from doubledip.storage.lease import holder, lease
from doubledip.tracking.entries import entries
from doubledip.trial.spec import Trial


def run(sweep: Sweep, address: str | None, *, resume: bool) -> bool:
    """Whether every trial has finished."""
    if resume and not Manifest.load(sweep.store, sweep.name):
        raise InputError(
            f'{sweep.file.file}: sweep "{sweep.name}" was never started in {sweep.store.location}; '
            "start it with `doubledip run`, or check --home and --store"
        )
    _open(sweep)
    progress, failures = Progress(), dict[str, Failure]()
    with lease(sweep.store, sweep.name) as claim, contextlib.ExitStack() as stack:
        unfinished = _stage(sweep, progress)

        def track() -> Callable[[list[Trial]], None]:
            from doubledip.tracking.tracker import Tracker

            settled = [trial for trial in sweep.trials if not sweep.state.missing(trial)]
            tracker = stack.enter_context(Tracker(sweep.workspace, sweep.name, settled, progress.note))
            return tracker.add

        if unfinished:
            progress.say("Starting Ray")
            from doubledip.orchestration.driver import Driver

            driver = Driver(sweep.file, sweep.state, claim, progress)
            driver.run(address or os.environ.get("RAY_ADDRESS") or None, track)
            failures = driver.failures
        elif sweep.workspace.embedded and _tracked_in_full(sweep):
            progress.say("Nothing to do: every trial has finished")
        else:
            progress.say("Every trial has finished; bringing MLflow up to date")
            track()
    if unfinished:
        sweep.state = State(sweep.store, sweep.trials)
        sweep.state.failures |= failures
    return not any(sweep.state.missing(trial) for trial in sweep.trials)


def submit(sweep: Sweep, address: str | None, *, detach: bool, announce: Callable[[str], None]) -> int:
    """The job's exit status, or 0 when detached. `announce` gets the job's id as soon as it has one."""
    from doubledip.orchestration.submission import Submitter, check_destinations

    address = check_destinations(sweep.workspace, address or os.environ.get("RAY_ADDRESS"))
    submitter = Submitter(address)
    _open(sweep)
    if claim := holder(sweep.store, sweep.name):
        raise claim.refusal(sweep.name)
    _stage(sweep, Progress())
    announce(job := submitter.submit(sweep.name, sweep.workspace))
    return 0 if detach else submitter.follow(job)


def _open(sweep: Sweep) -> None:
    """Bad input is refused before anything is stored."""
    if sweep.trials:
        sweep.workspace.create()
        sweep.store.open(create=True)


def _stage(sweep: Sweep, progress: Progress) -> list[Trial]:
    unfinished = [trial for trial in sweep.trials if sweep.state.missing(trial)]
    if unfinished:
        progress.say(
            f"{sweep.name}: {len(unfinished)} of {len(sweep.trials)} trials to run; staging data and weights"
        )
    stage(sweep.inputs, sweep.trials, unfinished)
    for report in sweep.store.take_reports():
        progress.note(report)
    return unfinished


def _tracked_in_full(sweep: Sweep) -> bool:
    runs = sweep.tracked()
    shown = {(row, run.content) for row, run in runs.items()}
    whole = all((entry.identity, entry.content) in shown for entry in entries(sweep.state))
    return whole and not any(run.running for run in runs.values())
