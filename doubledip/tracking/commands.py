"""The commands that reports and descriptions offer, ready to be pasted."""

import json
import os
import re
import shlex
from collections.abc import Sequence

from doubledip.pipeline.rows import Row
from doubledip.pipeline.trial import Trial
from doubledip.reporting.steps import Commands
from doubledip.storage.workspace import Workspace
from doubledip.sweep.sweep import Sweep
from doubledip.tracking.view import view_link


def workspace_option(workspace: Workspace) -> str:
    """The option that leads another command to this workspace's runs; empty if it needs none."""
    if not workspace.embedded:
        return f" --tracking-uri {shlex.quote(_without_password(workspace.tracking_uri))}"
    return _home_option(workspace)


def browse_hint(workspace: Workspace, experiment_id: str | None) -> str:
    """A tracking server's link to the saved view, or else the command that serves the UI and prints one."""
    uri = workspace.tracking_uri
    if not uri.startswith("http"):
        return f"doubledip ui{workspace_option(workspace)}"
    return _without_password(uri).rstrip("/") + (f"/{view_link(experiment_id)}" if experiment_id else "")


def sweep_commands(sweeps: Sequence[Sweep]) -> Commands:
    by_name = {sweep.name: sweep for sweep in sweeps}

    def export(row: Row) -> str:
        option = workspace_option(sweeps[0].workspace)
        return f"doubledip export {row.model_uri} released{option}" if row.model_uri else ""

    return Commands(lambda row: _run_command(by_name.get(str(row.params.get("sweep")), sweeps[0])), export)


def model_commands(uri: str, trial: Trial, workspace: Workspace) -> list[str]:
    """Load, export and serve."""
    option, own_code = workspace_option(workspace), bool(trial.target.released_code)
    environment = "MLFLOW_DISABLE_TELEMETRY=true" + " DOUBLEDIP_TRUST_CODE=1" * own_code
    return [
        f"doubledip predict {uri} IMAGE{option}" + " --trust-code" * own_code,
        f"doubledip export {uri} released{option}",
        f"{environment} mlflow models serve -m released --env-manager local --port 5001",
    ]


def _run_command(sweep: Sweep) -> str:
    workspace, words = sweep.workspace, ["doubledip", "run", sweep.typed]
    for name, value in sweep.overrides.items():
        words += ["--set", f"{name}={json.dumps(value, ensure_ascii=False)}"]
    if workspace.named_store:
        words += ["--store", _without_password(os.fspath(workspace.named_store))]
    return (
        shlex.join(words)
        + _home_option(workspace)
        + ("" if workspace.embedded else workspace_option(workspace))
    )


def _home_option(workspace: Workspace) -> str:
    usual = workspace.home == Workspace().home
    return "" if usual else f" --home {shlex.quote(os.path.relpath(workspace.home))}"


def _without_password(uri: str) -> str:
    return re.sub(r"//[^/]*@", "//", uri)
