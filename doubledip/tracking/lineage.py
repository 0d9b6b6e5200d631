"""A run's input and output as MLflow's own entities: its dataset, and its logged model."""

import re
from pathlib import Path

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModelOutput
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from doubledip.models.file_format import Card
from doubledip.pipeline.trial import Trial


def model_signature(card: Card) -> ModelSignature:
    """An array of images in, and a class for each out.

    MLflow refuses whatever a signature does not allow. The model takes images of any size and depth,
    which only the type `object` allows. A size would also tell of a private model's records.
    """
    images = TensorSpec(np.dtype(object), (-1,))
    classes = TensorSpec(np.dtype(np.int64 if card.numbered else str), (-1,))
    return ModelSignature(Schema([images]), Schema([classes]))


def log_dataset(client: MlflowClient, run_id: str, trial: Trial) -> None:
    """Its name and fingerprint only. MLflow's usual source, schema and profile would describe the records."""
    dataset = Dataset(
        trial.settings.dataset[-250:], trial.fingerprint, source_type="code", source='{"tags": {}}'
    )
    client.log_inputs(run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])])


def log_model(client: MlflowClient, run_id: str, folder: Path, run_name: str, params: dict[str, str]) -> str:
    """Upload a model's folder as the run's logged model, which the UI can register. Returns its id."""
    run = client.get_run(run_id)
    if run.outputs and run.outputs.model_outputs:
        model_id = run.outputs.model_outputs[0].model_id
    else:
        # It cannot be renamed, so its name leaves out the setting's number, which changes as a sweep grows.
        name = "-".join(re.findall(r"\w+", re.sub(r"(?<=\d)\.", "_", run_name.partition(" ")[2])))[:200]
        model_id = client.create_logged_model(run.info.experiment_id, name, run_id, params=params).model_id
        client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])
    client.log_model_artifacts(model_id, str(folder))
    client.finalize_logged_model(model_id, "READY")
    return model_id
