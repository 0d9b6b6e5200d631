"""From a sweep's rows to their MLflow runs and models."""

import os
import re
import shlex
import sys
from dataclasses import replace

from doubledip.pipeline.rows import Row
from doubledip.pipeline.settings import Sigma
from doubledip.pipeline.trial import Trial
from doubledip.storage.workspace import Workspace
from doubledip.sweep.sweep import Sweep
from doubledip.tracking.runs import Run, run_contents, served


def tracked_runs(sweep: Sweep) -> dict[str, Run]:
    """The sweep's runs, by the identity of their rows."""
    if sweep.workspace.embedded and not sweep.workspace.database.is_file():
        return {}
    from doubledip.tracking.experiment import find_runs, open_client, without_retries

    with without_retries():
        return find_runs(open_client(sweep.workspace), sweep.name)


def linked_rows(sweep: Sweep) -> list[Row]:
    """The rows, each with its model's URI if MLflow has it."""
    try:
        runs = tracked_runs(sweep)
    except Exception as error:  # MLflow passes on the errors of whatever lies behind it.
        print(f"MLflow does not answer, so the models have no URI: {str(error)[:200]}", file=sys.stderr)
        runs = {}
    by_model = {run.model: run for run in runs.values() if run.content}
    # Rows that measure one model in different ways share its weights, but each has a run of its own.
    own = {(each.trial.typed, each.sigma): runs.get(each.identity) for each in run_contents(sweep.state)}

    def link(trial: Trial, sigma: Sigma) -> Row:
        row, stored = sweep.state.row(trial, sigma), sweep.state.stored(trial, sigma)
        model = served(stored.result["model"], trial, sigma) if stored else None
        for run in (own.get((trial.typed, sigma)), by_model.get(model) if model else None):
            if run and run.content and run.model == model:
                return replace(row, model_uri=f"runs:/{run.id}/model")
        return row

    return [link(trial, sigma) for trial, sigma in sweep.each_row()]


def workspace_option(workspace: Workspace) -> str:
    """The option that leads another command to this workspace's runs; empty if it needs none."""
    if not workspace.embedded:
        return f" --tracking-uri {shlex.quote(_without_password(workspace.tracking_uri))}"
    usual = workspace.home == Workspace().home
    return "" if usual else f" --home {shlex.quote(os.path.relpath(workspace.home))}"


def ui_command(workspace: Workspace) -> str:
    uri = workspace.tracking_uri
    return _without_password(uri) if uri.startswith("http") else f"doubledip ui{workspace_option(workspace)}"


def _without_password(uri: str) -> str:
    return re.sub(r"//[^/]*@", "//", uri)
