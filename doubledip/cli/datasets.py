"""The command that takes a dataset."""

import sys
from typing import Annotated, Literal

import typer

import doubledip
from doubledip.cli.options import Home, Set, app, overrides


@app.command()
def data(
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="A folder, a manifest, an .npz or a built-in name.")
    ],
    format: Annotated[Literal["table", "json"], typer.Option()] = "table",
    settings: Set = None,
    home: Home = None,
) -> None:
    """Show what is read from a dataset: classes, groups, copies and warnings."""
    sys.stdout.write(doubledip.describe_data(data, format=format, overrides=overrides(settings), home=home))
