"""The command that trains a classifier under a proven bound."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

import doubledip
from doubledip.cli.options import Set, Tracking, app, overrides


@app.command()
def protect(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A folder of classes, a manifest or an .npz.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the model and its card.")],
    max_asr: Annotated[float, typer.Option(help="The bound on every attack's success, in percent.")] = 60,
    test: Annotated[
        str | None, typer.Option(metavar="DATA", help="Measure accuracy on these. Default: cross-validate.")
    ] = None,
    public: Annotated[
        str | None, typer.Option(metavar="DATA", help="Images of the same kind that need no protection.")
    ] = None,
    format: Annotated[Literal["table", "json"], typer.Option()] = "table",
    settings: Set = None,
    home: Annotated[Path | None, typer.Option(help="Log it in this workspace. [env: DOUBLEDIP_HOME]")] = None,
    tracking_uri: Tracking = None,
) -> None:
    """Train a classifier on all your images, with a proven bound on what it reveals."""
    try:
        text = doubledip.protect(
            data,
            out,
            max_asr=max_asr,
            test=test,
            public=public,
            format=format,
            overrides=overrides(settings),
            home=home,
            tracking_uri=tracking_uri,
        )
    except doubledip.SelfCheckFailed as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(1) from None
    sys.stdout.write(text)
