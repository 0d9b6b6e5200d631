"""A protected model as a run in MLflow's experiment `protect`."""

import time
from pathlib import Path
from typing import Any

from mlflow import MlflowException
from mlflow.entities import Metric, Param

from doubledip.errors import InputError
from doubledip.storage.workspace import Workspace
from doubledip.tracking.experiment import Experiment, without_retries

NOTE = "The accuracies were measured on the records, and are outside the guarantee. Share only `model`."


def open_experiment(workspace: Workspace) -> Experiment:
    try:
        with without_retries():
            return Experiment(workspace, "protect")
    except MlflowException as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"--tracking-uri: MLflow cannot be reached ({cause}); start it, or correct it"
        ) from None


def start_run(experiment: Experiment, name: str) -> str:
    tags = {"mlflow.note.content": NOTE}
    return experiment.client.create_run(experiment.id, tags=tags, run_name=name).info.run_id


def log_run(
    experiment: Experiment, run: str, folder: Path, params: dict[str, Any], figures: dict[str, Any]
) -> str:
    """Returns the model's URI."""
    client, now = experiment.client, int(time.time() * 1000)
    metrics = [Metric(name, value, now, 0) for name, value in figures.items() if isinstance(value, float)]
    client.log_batch(run, metrics, [Param(name, str(value)) for name, value in params.items()])
    client.log_artifacts(run, str(folder), "model")
    client.set_terminated(run)
    return f"runs:/{run}/model"
