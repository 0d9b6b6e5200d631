"""The verbs that run a sweep."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Unpack

from doubledip.api.places import Places, open_workspace
from doubledip.api.reading import results_frame
from doubledip.errors import InputError
from doubledip.reporting.tables import render
from doubledip.runner.run import run_sweep, submit_sweep
from doubledip.spec.document import Overrides
from doubledip.sweep.locate import SweepLike
from doubledip.sweep.sweep import Sweep
from doubledip.tracking.commands import browse_hint

if TYPE_CHECKING:
    from pandas import DataFrame


def run(
    sweep: SweepLike,
    *,
    overrides: Overrides = (),
    address: str | None = None,
    show: bool = False,
    **places: Unpack[Places],
) -> DataFrame:
    """Run what is not finished yet, and return the results. Running again is resuming.

    `address` is a Ray cluster to join; by default a private Ray is started on this machine. A trial that
    fails raises nothing: its rows have the status `failed`, and `status` gives the cause.
    `show` prints the results too.
    """
    return _run(Sweep(sweep, open_workspace(places), overrides, fetch=True), address, show, resume=False)


def resume(
    sweep: SweepLike,
    *,
    overrides: Overrides = (),
    address: str | None = None,
    show: bool = False,
    **places: Unpack[Places],
) -> DataFrame:
    """The same as `run`, but a sweep that was never started in this store is refused."""
    return _run(Sweep(sweep, open_workspace(places), overrides, fetch=True), address, show, resume=True)


def submit(
    sweep: SweepLike,
    *,
    overrides: Overrides = (),
    address: str | None = None,
    detach: bool = False,
    **places: Unpack[Places],
) -> str:
    """Run the sweep as a Ray job on the cluster whose dashboard is at `address`, and return the job's id.

    It returns at once if `detach` is set, and otherwise when the job has ended. The job needs a `store` and a
    `tracking_uri` that the cluster can reach.
    """
    job = submit_sweep(Sweep(sweep, open_workspace(places), overrides, fetch=True), address)
    if not detach and follow(job, address=address) == 2:
        raise InputError(f"job {job} refused the sweep; its log says why")
    return job


def follow(job: str, *, address: str | None = None) -> int:
    """Copy a submitted job's log to stderr until the job ends, and return its exit status."""
    from doubledip.runner.submission import Submitter

    return Submitter(address).follow(job)


def _run(sweep: Sweep, address: str | None, show: bool, *, resume: bool) -> DataFrame:
    experiment_id = run_sweep(sweep, address, resume=resume)
    rows = sweep.rows()
    if show:
        print(render(rows, "table", max_asr=sweep.max_asr), end="", flush=True)
    if any(row.status == "failed" for row in rows):
        print(
            "Some trials failed: `doubledip status` says why, and `doubledip resume` retries.",
            file=sys.stderr,
        )
    print(f"Browse the runs: {browse_hint(sweep.workspace, experiment_id)}", file=sys.stderr)
    return results_frame(rows, sweep.attacks)
