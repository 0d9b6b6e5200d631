"""The command that attacks a model that was trained elsewhere."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import doubledip
from doubledip.cli.options import (
    Access,
    Check,
    Home,
    MaxAsr,
    Set,
    Tracking,
    TrustCode,
    VerdictFormat,
    announce,
    app,
    overrides,
)

Images = Annotated[str, typer.Option(metavar="DATA", help="A folder of classes, a manifest or an .npz.")]


@app.command()
def audit(
    model: Annotated[
        str, typer.Argument(help="FILE.py:NAME, a backbone with --weights, FILE.onnx or an MLflow URI.")
    ],
    members: Images,
    nonmembers: Images,
    attacks: Annotated[
        str | None, typer.Option(metavar="A,B", help="Default: those the access allows.")
    ] = None,
    out: Annotated[Path, typer.Option(help="For results.csv, records.csv and report.html.")] = Path("audit"),
    weights: Annotated[
        Path | None, typer.Option(help="A checkpoint for the backbone or FILE.py:NAME.")
    ] = None,
    max_asr: MaxAsr = 55,
    access: Access = None,
    check: Check = False,
    format: VerdictFormat = "text",
    trust_code: TrustCode = False,
    settings: Set = None,
    home: Home = None,
    tracking_uri: Tracking = None,
) -> None:
    """Attack a model that you already have."""
    found = doubledip.audit(
        model,
        members,
        nonmembers,
        attacks=attacks,
        out=out,
        weights=weights,
        max_asr=max_asr,
        access=access,
        trust_code=trust_code,
        overrides=overrides(settings),
        home=home,
        tracking_uri=tracking_uri,
    )
    if format == "text":
        print(found, end="")
    print(f"Report: {out / 'report.html'}", file=sys.stderr)
    announce(found.verdict, format, check=check)
