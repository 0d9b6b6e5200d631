"""A protected model as an MLflow model folder: written without weights, and found again with them."""

import os
import tempfile
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from doubledip.errors import InputError
from doubledip.models.file_format import CARD_FILE, WEIGHTS_FOLDER, Card, checksum
from doubledip.pipeline.release import Release
from doubledip.serving.card_page import PAGE_FILE, card_page
from doubledip.storage.workspace import Workspace

LIBRARIES = ("mlflow", "torch", "torchvision", "timm", "safetensors", "facenet-pytorch")


def write_folder(folder: Path, card: Card, signature: Any = None) -> None:
    """Write the card and MLflow's own files. MLflow loads the model through the installed doubledip."""
    from mlflow import pyfunc
    from mlflow.models import Model

    folder.mkdir(parents=True, exist_ok=True)
    (folder / CARD_FILE).write_text(card.model_dump_json(indent=1), encoding="utf-8")
    (folder / "requirements.txt").write_text(_requirements())
    if card.promise:
        (folder / PAGE_FILE).write_text(card_page(card), encoding="utf-8")
    # Without an id and a time, the same model always gives the same bytes.
    model = Model(artifact_path="model", model_uuid=None, signature=signature)
    model.utc_time_created = None  # type: ignore[assignment]
    pyfunc.add_to_model(model, loader_module="doubledip.serving.pyfunc", data=CARD_FILE)
    model.save(str(folder / "MLmodel"))


@cache
def _requirements() -> str:
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in LIBRARIES]
    return "\n".join(["# Also install doubledip, from its repository or a wheel.", *pins, ""])


def _tracking_uri(workspace: Workspace | None) -> str | None:
    """None leaves it to MLflow's own setting, as when MLflow is the one that loads the model."""
    if workspace and workspace.embedded and not workspace.database.is_file():
        import mlflow

        if mlflow.is_tracking_uri_set():
            return None
        raise InputError(f"--home: {workspace.home} has no runs; name the workspace, or --tracking-uri")
    return workspace.tracking_uri if workspace else None


def _location(uri: str, server: str | None) -> str:
    """Where a logged or registered model lies. MLflow would look in its default database, and create that."""
    from mlflow import MlflowClient
    from mlflow.store.artifact.utils.models import get_model_name_and_version

    client = MlflowClient(server, os.environ.get("MLFLOW_REGISTRY_URI") or server)
    match get_model_name_and_version(client, uri):
        case (model_id,):
            location = client.get_logged_model(model_id).artifact_location
        case (name, number):
            location = client.get_model_version_download_uri(name, number)
    return _location(location, server) if location.startswith("models:") else location


def download(uri: str, workspace: Workspace | None, into: Path) -> Path:
    """The local folder of a model URI or path."""
    if Path(uri).is_dir():
        return Path(uri)
    if ":/" not in uri:
        raise InputError(
            f"{uri}: there is no such model; give an exported folder, or a URI such as runs:/ID/model"
        )
    import mlflow

    server = _tracking_uri(workspace) if uri.startswith(("runs:", "models:", "mlflow-artifacts:")) else None
    try:
        source = _location(uri, server) if uri.startswith("models:") else uri
        return Path(mlflow.artifacts.download_artifacts(source, dst_path=str(into), tracking_uri=server))
    except (mlflow.MlflowException, OSError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"{uri}: the model cannot be fetched: {cause}; check --home or --tracking-uri"
        ) from None


def weights_file(folder: Path, card: Card, name: str, workspace: Workspace | None, into: Path) -> Path:
    """Find a file that the card names: in the folder, in its experiment's folder above it, or in MLflow."""
    for holder in (folder, *folder.resolve().parents[2:3]):
        if (holder / WEIGHTS_FOLDER / name).is_file():
            return holder / WEIGHTS_FOLDER / name
    if card.experiment_id is None:
        raise InputError(f"{folder}: {WEIGHTS_FOLDER}/{name} is missing; copy or export the model again")
    import mlflow

    try:
        root = (
            mlflow.MlflowClient(_tracking_uri(workspace)).get_experiment(card.experiment_id).artifact_location
        )
    except mlflow.MlflowException as error:
        raise InputError(
            f"{folder}: its weights are kept by its MLflow experiment: {error}; use `doubledip export`"
        ) from None
    return download(
        f"{root}/{WEIGHTS_FOLDER}/{name}" if ":/" in root else Path(root, WEIGHTS_FOLDER, name).as_uri(),
        workspace,
        into,
    )


def check_new(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: it exists already; name a new folder")


def save(released: Release, out: Path) -> None:
    """Write a model with its weights, as a folder that needs no tracking server."""
    contents = {name: read() for name, read in released.files.items()}
    (out / WEIGHTS_FOLDER).mkdir(parents=True)
    for name, content in contents.items():
        (out / WEIGHTS_FOLDER / name).write_bytes(content)
    checksums = {name: checksum(contents[name]) for name in released.card.files}
    write_folder(out, released.card.model_copy(update={"checksums": checksums}))


def export(uri: str, out: Path, workspace: Workspace | None, *, scores: bool) -> None:
    check_new(out)
    with tempfile.TemporaryDirectory() as scratch:
        folder = download(uri, workspace, Path(scratch))
        card = Card.read(folder)
        files = {name: weights_file(folder, card, name, workspace, Path(scratch)) for name in card.files}
        exported = card.model_copy(update={"scores": scores, "experiment_id": None})
        save(Release(exported, {name: partial(card.checked, file) for name, file in files.items()}), out)
