"""The commands that take a sweep."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import doubledip
from doubledip.cli.options import (
    Access,
    Address,
    Check,
    Data,
    Home,
    Set,
    Store,
    Sweep,
    Sweeps,
    Tracking,
    VerdictFormat,
    announce,
    app,
    overrides,
)

Listing = Annotated[Literal["table", "json"], typer.Option()]
SweepBound = Annotated[
    float | None,
    typer.Option(help="The bound that a model's ASR must stay within. [default: the sweep's max_asr, or 55]"),
]
Command = Callable[..., None]


def sweep_command(command: Command) -> Command:
    """Register a command, adding the options that all sweep commands share. It gets them as `**shared`."""

    def with_shared(
        *,
        settings: Set = None,
        data: Data = None,
        home: Home = None,
        store: Store = None,
        tracking_uri: Tracking = None,
        **own: Any,
    ) -> None:
        command(**own, overrides=overrides(settings, data), home=home, store=store, tracking_uri=tracking_uri)

    # Typer reads a command's options from its signature, so the two signatures are joined.
    *shared, _ = inspect.signature(with_shared).parameters.values()
    *own, _ = inspect.signature(command).parameters.values()
    with_shared.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    with_shared.__annotations__ = {each.name: each.annotation for each in (*own, *shared)}
    app.command(command.__name__, help=command.__doc__)(with_shared)
    return command


@sweep_command
def run(sweep: Sweep, address: Address = None, max_asr: SweepBound = None, **shared: Any) -> None:
    """Run what is not finished yet. Running again is resuming."""
    _run(doubledip.run, sweep, address, max_asr, shared)


@sweep_command
def resume(sweep: Sweep, address: Address = None, max_asr: SweepBound = None, **shared: Any) -> None:
    """Run the failed and unfinished trials of a started sweep."""
    _run(doubledip.resume, sweep, address, max_asr, shared)


def _run(
    verb: Callable[..., Any], sweep: str, address: str | None, max_asr: float | None, shared: dict[str, Any]
) -> None:
    shared["overrides"] += [] if max_asr is None else [f"max_asr={max_asr}"]
    try:
        finished = (verb(sweep, address=address, show=True, **shared)["status"] == "finished").all()
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise typer.Exit(130) from None
    raise typer.Exit(0 if finished else 1)


@sweep_command
def submit(
    sweep: Sweep,
    address: Address = None,
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id and return.")] = False,
    **shared: Any,
) -> None:
    """Run a sweep as a Ray job on a cluster."""
    try:
        typer.echo(job := doubledip.submit(sweep, address=address, detach=True, **shared))
        raise typer.Exit(0 if detach else doubledip.follow(job, address=address))
    except KeyboardInterrupt:
        print("No longer following. A submitted job goes on until `ray job stop ID`.", file=sys.stderr)
        raise typer.Exit(130) from None


@sweep_command
def plan(sweep: Sweep, max_asr: SweepBound = None, format: Listing = "table", **shared: Any) -> None:
    """Check a sweep; list its trials and their cost. Downloads nothing."""
    sys.stdout.write(doubledip.plan(sweep, max_asr=max_asr, format=format, **shared))


@sweep_command
def status(sweep: Sweep, format: Listing = "table", **shared: Any) -> None:
    """Show which trials are finished, running, failed, outdated or waiting."""
    sys.stdout.write(doubledip.status(sweep, format=format, **shared))


@sweep_command
def results(
    sweeps: Sweeps,
    format: Annotated[Literal["table", "csv", "json", "markdown", "latex"], typer.Option()] = "table",
    **shared: Any,
) -> None:
    """Print accuracy and ASR, one row per trial and sigma."""
    sys.stdout.write(doubledip.results(sweeps, format=format, **shared))


@sweep_command
def report(
    sweeps: Sweeps,
    out: Path = Path("report.html"),
    max_asr: SweepBound = None,
    access: Access = None,
    check: Check = False,
    format: VerdictFormat = "text",
    figures: Annotated[Path | None, typer.Option(help="Also save the plots in this folder.")] = None,
    figure_format: Literal["svg", "pdf"] = "svg",
    **shared: Any,
) -> None:
    """Give the verdict, and write a self-contained HTML report."""
    shared |= {"max_asr": max_asr, "access": access}
    doubledip.report(sweeps, out=out, figures=figures, figure_format=figure_format, **shared)
    if format == "text":
        print(out)
    announce(doubledip.verdict(sweeps, **shared) | {"report": str(out)}, format, check=check)


@sweep_command
def models(sweep: Sweep, **shared: Any) -> None:
    """Print each row's model URI, as CSV."""
    sys.stdout.write(doubledip.model_uris(sweep, format="csv", **shared))


@sweep_command
def records(sweep: Sweep, **shared: Any) -> None:
    """Print each record's scores, as CSV. This names the members."""
    sys.stdout.write(doubledip.records(sweep, format="csv", **shared))


@app.command()
def ui(port: int = 5000, home: Home = None, tracking_uri: Tracking = None) -> None:
    """Serve the MLflow UI on this workspace, on loopback."""
    doubledip.ui(port=port, home=home, tracking_uri=tracking_uri)


@app.command()
def clean(
    sweep: Annotated[str | None, typer.Argument(metavar="[SWEEP]", help="Delete all of this sweep.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be deleted.")] = False,
    format: Listing = "table",
    home: Home = None,
    store: Store = None,
    tracking_uri: Tracking = None,
) -> None:
    """Delete what no sweep needs, and all that came from withdrawn images."""
    sys.stdout.write(
        doubledip.clean(
            sweep, dry_run=dry_run, format=format, home=home, store=store, tracking_uri=tracking_uri
        )
    )
