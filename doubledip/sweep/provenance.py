"""Which images each stored model was trained on, so that it can be deleted when one of them is withdrawn."""

from dataclasses import asdict, dataclass, field
from typing import Any

from doubledip.data import Dataset
from doubledip.data.scanning import VERSION as READER_VERSION
from doubledip.storage import names
from doubledip.storage.workspace import Workspace


@dataclass
class Provenance:
    """One version of a dataset. The store's catalog of it says which images it had."""

    #: The `Source` that it was read from; None for arrays.
    source: dict[str, Any] | None = None
    reader_version: int = READER_VERSION
    #: The models that were trained on it, each with the names of its split and pretrained weights.
    models: dict[str, list[str]] = field(default_factory=dict)

    def locate(self, dataset: Dataset) -> None:
        self.source = dataset.source.model_dump(mode="json", exclude_unset=True) if dataset.source else None


@dataclass(frozen=True)
class LoggedModel:
    """A model that is in MLflow but belongs to no sweep, as those of `protect` are."""

    run_id: str
    #: None for the workspace's own database.
    server: str | None
    fingerprint: str
    provenance: Provenance


def remember_logged_model(workspace: Workspace, run_id: str, dataset: Dataset) -> None:
    store, catalog, provenance = workspace.store, dataset.catalog, Provenance()
    provenance.locate(dataset)
    store.write(names.catalog(catalog.fingerprint), catalog.to_bytes())
    logged = LoggedModel(run_id, workspace.server, catalog.fingerprint, provenance)
    store.write_json(names.logged_model(run_id), asdict(logged))


def logged_models(workspace: Workspace) -> list[LoggedModel]:
    (stored,) = workspace.store.read_folders([names.LOGGED]).values()
    return [LoggedModel(**each | {"provenance": Provenance(**each["provenance"])}) for each in stored]
