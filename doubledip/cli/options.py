"""The application, and the options that several commands share."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from doubledip import InputError

app = typer.Typer(
    help="Measure and limit what an image classifier reveals about its training set. "
    "Start with: doubledip run quickstart",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_SWEEP = "A YAML file, or a name such as quickstart or paper/table3."
Sweep = Annotated[str, typer.Argument(metavar="SWEEP", help=_SWEEP)]
Sweeps = Annotated[list[str], typer.Argument(metavar="SWEEP...", help=f"{_SWEEP} Several are joined.")]
ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A URI such as runs:/ID/model, or a folder.")]
Set = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting.")]
Data = Annotated[list[str] | None, typer.Option(metavar="NAME=PATH", help="Read a named dataset from here.")]
Home = Annotated[
    Path | None, typer.Option(help="The workspace. [env: DOUBLEDIP_HOME; default: ./doubledip-runs]")
]
Store = Annotated[str | None, typer.Option(help="A store on NFS or s3://. [env: DOUBLEDIP_STORE]")]
Tracking = Annotated[str | None, typer.Option(help="An MLflow server. [env: MLFLOW_TRACKING_URI]")]
Address = Annotated[str | None, typer.Option(help="A Ray cluster. [env: RAY_ADDRESS]")]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Run the Python file that the model carries.")]
MaxAsr = Annotated[float, typer.Option(help="The bound that a model's ASR must stay within.")]
Access = Annotated[
    Literal["weights", "labels"] | None, typer.Option(help="What the attacker gets. [default: weights]")
]
Check = Annotated[bool, typer.Option("--check", help="Exit with status 3 unless the verdict is a pass.")]
VerdictFormat = Annotated[
    Literal["text", "json"], typer.Option(help="json prints the verdict as one object.")
]


def announce(verdict: dict[str, Any], format: str, *, check: bool) -> None:
    """Print a verdict, and end with status 3 if a pass was demanded and it is none."""
    if format == "json":
        print(json.dumps(verdict, indent=1))
    reasons = "; ".join(dict.fromkeys(each["why"] for each in verdict["datasets"]))
    print(
        f"Verdict at ASR {verdict['max_asr']:g}, for an attacker with the {verdict['access']}: "
        f"{verdict['verdict']} ({reasons or 'no row has finished'})",
        file=sys.stderr,
    )
    if check and verdict["verdict"] != "pass":
        raise typer.Exit(3)


def overrides(settings: list[str] | None, data: list[str] | None = None) -> list[str]:
    """`--set` and `--data` as the verbs take them."""
    found = list(settings or [])
    for place in data or []:
        name, _, path = place.partition("=")
        if not path:
            raise InputError(f"--data {place}: write it as NAME=PATH, as in --data cifar10=./cifar10.npz")
        found.append(f"datasets.{name}={json.dumps(path, ensure_ascii=False)}")
    return found
