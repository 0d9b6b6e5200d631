"""The verbs that read a sweep without running it.

Those that return a DataFrame return text instead when they are given a `format`.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from doubledip.api.places import Places, open_workspace
from doubledip.errors import InputError, suggest
from doubledip.pipeline.findings import RISK
from doubledip.pipeline.rows import Row
from doubledip.reporting.screens import plan_screen, status_screen
from doubledip.reporting.tables import csv_text, flat, render
from doubledip.reporting.verdict import Verdict, check_bound, judge
from doubledip.spec.document import Overrides, parse_overrides
from doubledip.spec.settings import listed
from doubledip.storage.workspace import PathLike
from doubledip.sweep.locate import SweepLike
from doubledip.sweep.sweep import Sweep
from doubledip.tracking.commands import sweep_commands
from doubledip.tracking.links import linked_rows

if TYPE_CHECKING:
    from pandas import DataFrame

Lines = list[dict[str, Any]]
Sweeps = SweepLike | Sequence[SweepLike]


def plan(
    sweep: SweepLike,
    *,
    max_asr: float | None = None,
    format: str | None = None,
    overrides: Overrides = (),
    **places: Unpack[Places],
) -> Any:
    """Check a sweep, and list each trial with its split, its status and the cost that is left.

    It downloads nothing. Returns a DataFrame, or text for the `format` "table", "csv" or "json". The table
    says so if the trials have too few records for attacks to decide `max_asr`, by default the sweep's.
    """
    opened = Sweep(sweep, open_workspace(places), overrides)
    bound = _bound([opened], max_asr)
    return _output(
        opened.plan(), format, lambda trials: [*opened.data_summary(), *plan_screen(trials, bound)]
    )


def status(
    sweep: SweepLike, *, format: str | None = None, overrides: Overrides = (), **places: Unpack[Places]
) -> Any:
    """List each trial as finished, running, waiting, outdated, or failed with its cause and traceback.

    Returns a DataFrame, or text for the `format` "table", "csv" or "json".
    """
    return _output(Sweep(sweep, open_workspace(places), overrides).status(), format, status_screen)


def results(
    sweep: Sweeps, *, format: str | None = None, overrides: Overrides = (), **places: Unpack[Places]
) -> Any:
    """The settings, status and metrics of each trial at each sigma.

    A list of sweeps gives their rows together, with a `sweep` column. Returns a DataFrame, or text for the
    `format` "table", "csv", "json", "markdown" or "latex".
    """
    sweeps = _open_all(sweep, overrides, places)
    rows, attacks = _joined(sweeps, Sweep.rows), [name for each in sweeps for name in each.attacks]
    return render(rows, format, attacks, _bound(sweeps)) if format else results_frame(rows, attacks)


def model_uris(
    sweep: SweepLike, *, format: str | None = None, overrides: Overrides = (), **places: Unpack[Places]
) -> Any:
    """The URI of each row's model, beside its accuracy and ASR.

    Returns a DataFrame, or text for the `format` "csv" or "json".
    """
    lines = [
        row.params
        | {"status": row.status}
        | {name: row.metrics.get(name) for name in ("acc", "asr", "asr_any")}
        | {"model": row.model_uri}
        for row in linked_rows(Sweep(sweep, open_workspace(places), overrides))
        if row.model_uri
    ]
    return _output(lines, format)


def records(
    sweep: SweepLike, *, format: str | None = None, overrides: Overrides = (), **places: Unpack[Places]
) -> Any:
    """Every attacked record's scores. This says who is a member, so it is as sensitive as the data.

    Returns a DataFrame, or text for the `format` "csv" or "json".
    """
    return _output(list(Sweep(sweep, open_workspace(places), overrides).records()), format)


def verdict(
    sweep: Sweeps,
    *,
    max_asr: float | None = None,
    access: str | None = None,
    overrides: Overrides = (),
    **places: Unpack[Places],
) -> dict[str, Any]:
    """Whether a model of the sweep is shown to keep ASR within `max_asr`, and which.

    `access` is what the attacker gets, "weights" or "labels". Both default to the sweep's. The result has
    `verdict` ("pass", "fail" or "undecided"), `basis` ("proven" or "measured"), `access`, `max_asr`, the URI
    of the `model` if it passed, and the reasons for each of the `datasets`.
    """
    return _judge(sweep, max_asr, access, overrides, places)[1].summary()


def report(
    sweep: Sweeps,
    *,
    out: PathLike = "report.html",
    max_asr: float | None = None,
    access: str | None = None,
    figures: PathLike | None = None,
    figure_format: str = "svg",
    overrides: Overrides = (),
    **places: Unpack[Places],
) -> Path:
    """Write the `verdict` on a sweep or a list of them as one self-contained HTML file, and return its path.

    `figures` is a folder in which to save the plots too, as "svg" or "pdf". For a single sweep, this report
    and its verdict also replace those in MLflow.
    """
    from doubledip.reporting.report import render_report, write_report

    sweeps, judged = _judge(sweep, max_asr, access, overrides, places)
    for each in sweeps:
        if not each.state.finished:
            each.require_started()
    page = render_report(
        ", ".join(each.name for each in sweeps),
        judged,
        sweep_commands(sweeps),
        figures=Path(figures) if figures else None,
        figure_format=figure_format,
    )
    write_report(Path(out), page)
    first = sweeps[0]
    if len(sweeps) == 1 and any(row.model_uri for row in judged.rows) and not first.workspace.read_only:
        from doubledip.tracking.experiment import Experiment
        from doubledip.tracking.overview import Overview

        Overview(Experiment(first.workspace, first.name), first).publish(first.state, judged, lambda: page)
    return Path(out)


def ui(*, port: int = 5000, **places: Unpack[Places]) -> None:
    """Serve the MLflow UI on this workspace, on loopback, until interrupted."""
    from doubledip.tracking.server import serve

    serve(open_workspace(places), port)


def results_frame(rows: Sequence[Row], attacks: Sequence[str]) -> DataFrame:
    return _output(flat(rows, attacks), None)


def _judge(
    sweep: Sweeps, max_asr: float | None, access: str | None, overrides: Overrides, places: Places
) -> tuple[list[Sweep], Verdict]:
    choices = [_open_all(sweep, overrides, places)]
    if access in RISK:
        # The sweep may have been run as written, or with this access and so with other default attacks.
        choices.append(_open_all(sweep, parse_overrides(overrides) | {"access": access}, places))
    sweeps = max(choices, key=lambda opened: sum(len(each.state.finished) for each in opened))
    return sweeps, judge(_joined(sweeps, linked_rows), _bound(sweeps, max_asr), access)


def _bound(sweeps: list[Sweep], max_asr: float | None = None) -> float:
    """The bound that is given, or else the strictest of the sweeps' own."""
    bound = min(each.max_asr for each in sweeps) if max_asr is None else max_asr
    check_bound(bound)
    return bound


def _open_all(sweeps: Sweeps, overrides: Overrides, places: Places) -> list[Sweep]:
    workspace = open_workspace(places)
    opened = [Sweep(each, workspace, overrides) for each in listed(sweeps)]
    if not opened or len({each.name for each in opened}) < len(opened):
        raise InputError("give one or more sweeps, each with a `name` of its own")
    return opened


def _joined(sweeps: list[Sweep], rows_of: Callable[[Sweep], list[Row]]) -> list[Row]:
    if len(sweeps) == 1:
        return rows_of(sweeps[0])
    return [
        replace(row, params={"sweep": each.name} | row.params) for each in sweeps for row in rows_of(each)
    ]


def _output(lines: Lines, format: str | None, screen: Callable[[Lines], Iterable[str]] | None = None) -> Any:
    match format:
        case None:
            import pandas

            return pandas.DataFrame(lines)
        case "csv":
            return csv_text(lines)
        case "json":
            return json.dumps(lines, indent=1) + "\n"
        case "table" if screen:
            return "".join(f"{line}\n" for line in screen(lines))
    known = ["csv", "json", *(["table"] if screen else [])]
    raise InputError(f'--format: "{format}" is unknown; {suggest(str(format), known)}')
