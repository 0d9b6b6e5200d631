"""The commands that take a model."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import doubledip
from doubledip.cli.options import Home, ModelName, Tracking, TrustCode, app


@app.command()
def predict(
    model: ModelName,
    images: list[Path],
    trust_code: TrustCode = False,
    home: Home = None,
    tracking_uri: Tracking = None,
) -> None:
    """Label images with a protected model, as CSV."""
    sys.stdout.write(
        doubledip.predict(
            model, images, as_csv=True, trust_code=trust_code, home=home, tracking_uri=tracking_uri
        )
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
    print(doubledip.export(model, out, scores=scores, home=home, tracking_uri=tracking_uri))
