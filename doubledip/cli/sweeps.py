"""The commands that take a sweep."""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from doubledip.cli.options import Address, Data, Home, Set, Store, SweepName, Tracking, app, overrides

if TYPE_CHECKING:
    from doubledip.api.sweep import Sweep
else:
    Sweep = None

Listing = Annotated[Literal["table", "json"], typer.Option()]
Command = Callable[..., None]


def sweep_command(*, fetch: bool = False) -> Callable[[Command], Command]:
    """Register a command whose first parameter is the opened sweep; its others are its own options."""

    def register(command: Command) -> Command:
        def opened(
            sweep: SweepName,
            *,
            settings: Set = None,
            data: Data = None,
            home: Home = None,
            store: Store = None,
            tracking_uri: Tracking = None,
            **own: Any,
        ) -> None:
            from doubledip.api.sweep import Places, Sweep

            places = Places(home=home, store=store, tracking_uri=tracking_uri)
            command(Sweep(sweep, overrides(settings, data), places, fetch=fetch), **own)

        first, *shared, _ = inspect.signature(opened, eval_str=True).parameters.values()
        _, *own = inspect.signature(command, eval_str=True).parameters.values()
        opened.__signature__ = inspect.Signature([first, *own, *shared])  # type: ignore[attr-defined]
        opened.__annotations__ = {each.name: each.annotation for each in (first, *own, *shared)}
        app.command(command.__name__, help=command.__doc__)(opened)
        return command

    return register


@sweep_command(fetch=True)
def run(sweep: Sweep, address: Address = None) -> None:
    """Run what is not finished yet. Running again is resuming."""
    _run(sweep, address, resume=False)


@sweep_command(fetch=True)
def resume(sweep: Sweep, address: Address = None) -> None:
    """Run the failed and unfinished trials of a started sweep."""
    _run(sweep, address, resume=True)


def _run(sweep: Sweep, address: str | None, *, resume: bool) -> None:
    from doubledip.api import running
    from doubledip.cli import screens

    try:
        finished = running.run(sweep, address, resume=resume)
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise typer.Exit(130) from None
    screens.results(sweep.rows())
    if not finished:
        print(
            "Some trials failed: `doubledip status` says why, and `doubledip resume` retries.",
            file=sys.stderr,
        )
    print(f"Browse the runs: {sweep.ui_command()}", file=sys.stderr)
    raise typer.Exit(0 if finished else 1)


@sweep_command(fetch=True)
def submit(
    sweep: Sweep,
    address: Address = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id and return.")] = False,
) -> None:
    """Run a sweep as a Ray job on a cluster."""
    from doubledip.api import running

    try:
        raise typer.Exit(running.submit(sweep, address, detach=detach, announce=typer.echo))
    except KeyboardInterrupt:
        print("No longer following. A submitted job goes on until `ray job stop ID`.", file=sys.stderr)
        raise typer.Exit(130) from None


@sweep_command()
def plan(sweep: Sweep, format: Listing = "table") -> None:
    """Check a sweep; list its trials and their cost. Downloads nothing."""
    from doubledip.cli import screens

    if format == "json":
        print(json.dumps(sweep.plan(), indent=1))
    else:
        screens.plan(sweep)


@sweep_command()
def status(sweep: Sweep, format: Listing = "table") -> None:
    """Show which trials are finished, running, failed or waiting."""
    from doubledip.cli import screens

    if format == "json":
        print(json.dumps(sweep.status(), indent=1))
    else:
        screens.status(sweep.status())


@sweep_command()
def results(
    sweep: Sweep,
    format: Annotated[Literal["table", "csv", "json", "markdown", "latex"], typer.Option()] = "table",
) -> None:
    """Print accuracy and ASR, one row per trial and sigma."""
    from doubledip.cli import screens
    from doubledip.reporting.tables import render

    if format == "table":
        screens.results(sweep.rows())
    else:
        sys.stdout.write(render(sweep.rows(), format, sweep.attacks))


@sweep_command()
def report(
    sweep: Sweep,
    out: Path = Path("report.html"),
    max_asr: Annotated[float, typer.Option(help="The bound that the recommended setting stays under.")] = 55,
    figures: Annotated[Path | None, typer.Option(help="Also save the plots in this folder.")] = None,
    figure_format: Literal["svg", "pdf"] = "svg",
) -> None:
    """Write a self-contained HTML report."""
    sweep.report(out, max_asr=max_asr, figures=figures, figure_format=figure_format)
    print(out)


@sweep_command()
def models(sweep: Sweep) -> None:
    """Print each row's model URI, as CSV."""
    from doubledip.reporting.tables import csv_text

    sys.stdout.write(csv_text(sweep.models()))


@sweep_command()
def records(sweep: Sweep) -> None:
    """Print each record's scores, as CSV. This names the members."""
    from doubledip.reporting.tables import csv_text

    sys.stdout.write(csv_text(list(sweep.records())))


@app.command()
def ui(port: int = 5000, home: Home = None, tracking_uri: Tracking = None) -> None:
    """Serve the MLflow UI on this workspace, on loopback."""
    from doubledip import api

    api.ui(port=port, home=home, tracking_uri=tracking_uri)
