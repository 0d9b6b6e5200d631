"""The commands that take a model."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from doubledip.cli.options import Home, ModelName, Set, Tracking, app, overrides

Images = Annotated[str, typer.Option(metavar="DATA", help="A folder of classes, a manifest or an .npz.")]


@app.command()
def audit(
    model: Annotated[
        str, typer.Argument(help="FILE.py:FUNCTION, a backbone with --weights, or an MLflow URI.")
    ],
    members: Images,
    nonmembers: Images,
    attacks: Annotated[
        str | None, typer.Option(metavar="A,B", help="Default: those the access allows.")
    ] = None,
    out: Annotated[Path, typer.Option(help="For results.csv, records.csv and report.html.")] = Path("audit"),
    weights: Annotated[Path | None, typer.Option(help="The trained weights of a backbone.")] = None,
    settings: Set = None,
    home: Home = None,
    tracking_uri: Tracking = None,
) -> None:
    """Attack a model that you already have."""
    from doubledip import api
    from doubledip.cli import screens

    found = api.audit(
        model,
        members,
        nonmembers,
        attacks=attacks,
        out=out,
        weights=weights,
        overrides=overrides(settings),
        home=home,
        tracking_uri=tracking_uri,
    )
    screens.results(found.rows)
    print(f"Report: {out / 'report.html'}", file=sys.stderr)


@app.command()
def predict(model: ModelName, images: list[Path], home: Home = None, tracking_uri: Tracking = None) -> None:
    """Label images with a protected model, as CSV."""
    from doubledip import api
    from doubledip.reporting.tables import csv_text

    labels = api.predict(model, images, home=home, tracking_uri=tracking_uri).tolist()
    sys.stdout.write(
        csv_text([{"image": str(i), "label": label} for i, label in zip(images, labels, strict=True)])
    )


@app.command()
def export(
    model: ModelName,
    out: Path,
    scores: Annotated[
        bool, typer.Option("--scores", help="Serve probabilities, which leak far more.")
    ] = False,
    home: Home = None,
    tracking_uri: Tracking = None,
) -> None:
    """Copy a model into a folder that needs no tracking server."""
    from doubledip import api

    print(api.export(model, out, scores=scores, home=home, tracking_uri=tracking_uri))
