"""From a sweep's rows to their MLflow runs and models."""

import sys
from dataclasses import replace

from doubledip.pipeline.rows import Row
from doubledip.pipeline.settings import Sigma
from doubledip.pipeline.trial import Trial
from doubledip.sweep.state import State
from doubledip.sweep.sweep import Sweep
from doubledip.tracking.runs import Run, run_contents, served


def tracked_runs(sweep: Sweep) -> dict[str, Run]:
    """The sweep's runs, by the identity of their rows."""
    if sweep.workspace.embedded and not sweep.workspace.database.is_file():
        return {}
    from doubledip.tracking.experiment import open_client, without_retries
    from doubledip.tracking.search import find_experiment, find_runs

    with without_retries():
        client = open_client(sweep.workspace)
        found = find_experiment(client, sweep.name)
        return find_runs(client, found.experiment_id) if found and found.lifecycle_stage == "active" else {}


def linked_rows(sweep: Sweep) -> list[Row]:
    """The rows, each with its model's URI if MLflow has it."""
    try:
        runs = tracked_runs(sweep)
    except Exception as error:  # MLflow passes on the errors of whatever lies behind it.
        print(f"MLflow does not answer, so the models have no URI: {str(error)[:200]}", file=sys.stderr)
        runs = {}
    return link_rows(sweep.state, runs)


def link_rows(state: State, runs: dict[str, Run]) -> list[Row]:
    by_model = {run.model: run for run in runs.values() if run.content}
    # Rows that measure one model in different ways share its weights, but each has a run of its own.
    own = {(each.trial.typed, each.sigma): runs.get(each.identity) for each in run_contents(state)}

    def link(trial: Trial, sigma: Sigma) -> Row:
        row, stored = state.row(trial, sigma), state.stored(trial, sigma)
        model = served(stored.result["model"], trial, sigma) if stored else None
        for run in (own.get((trial.typed, sigma)), by_model.get(model) if model else None):
            if run and run.content and run.model == model:
                return replace(row, model_uri=f"runs:/{run.id}/model")
        return row

    return [link(trial, sigma) for trial in state.trials for sigma in trial.rows]
