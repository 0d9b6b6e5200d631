"""Deleting runs from MLflow for good, with their files, logged models, registered versions and weights.

MLflow's client only marks a run as deleted, and leaves its files where they are.
"""

import json
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow import MlflowException
from mlflow.entities import Experiment, Run, ViewType
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from doubledip.cleaning.leftovers import delete_path
from doubledip.models.file_format import CARD_FILE, WEIGHTS_FOLDER
from doubledip.storage.workspace import Workspace
from doubledip.tracking.database import artifact_folder
from doubledip.tracking.experiment import DONE, open_client
from doubledip.tracking.runs import MODEL, ROW
from doubledip.tracking.search import find_experiment


@dataclass(frozen=True)
class LoggedRun:
    run: Run
    #: The ids of its logged models, and the versions in the registry that stand for it.
    models: list[str]
    versions: list[Any]

    @property
    def id(self) -> str:
        return self.run.info.run_id

    @property
    def digest(self) -> str | None:
        """That of the model which it measured; None for a failed row, and for a run of no sweep."""
        digest = self.run.data.tags.get(MODEL)
        return None if digest == "none" else digest

    @property
    def fingerprints(self) -> set[str]:
        return {each.dataset.digest for each in self.run.inputs.dataset_inputs} if self.run.inputs else set()

    @property
    def registered_as(self) -> str:
        return ", ".join(f"models:/{version.name}/{version.version}" for version in self.versions)


def _all_pages(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    token = None
    while True:
        yield from (page := search(*arguments, **options, page_token=token))
        if not (token := page.token):
            return


class Mlflow:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.client = workspace, open_client(workspace)
        self._versions = list(_all_pages(self.client.search_model_versions))
        #: Only a database can be made to forget a run. A server's API has no call for that.
        self._database: Any = self.client._tracking_client.store
        self.forgets = hasattr(self._database, "_hard_delete_run")

    def experiments(self) -> list[Experiment]:
        return list(_all_pages(self.client.search_experiments, ViewType.ALL))

    def experiment_of(self, sweep: str) -> Experiment | None:
        return find_experiment(self.client, sweep)

    def runs(self, experiment: Experiment) -> list[LoggedRun]:
        """All of them, those that are marked as deleted included."""
        found = _all_pages(self.client.search_runs, [experiment.experiment_id], run_view_type=ViewType.ALL)
        return list(map(self._with_models, found))

    def run(self, run_id: str) -> LoggedRun | None:
        try:
            return self._with_models(self.client.get_run(run_id))
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def _with_models(self, run: Run) -> LoggedRun:
        models = [each.model_id for each in run.outputs.model_outputs] if run.outputs else []
        ids = [run.info.run_id, *models]
        versions = [v for v in self._versions if any(each in f"{v.run_id} {v.source}" for each in ids)]
        return LoggedRun(run, models, versions)

    def is_erased(self, logged: LoggedRun) -> bool:
        """Whether an earlier `clean` has done all that a server allows."""
        info = logged.run.info
        deleted = info.lifecycle_stage == "deleted" and not (self.forgets or logged.versions)
        return deleted and not self._files(info.artifact_uri).list_artifacts()

    def unused_weights(self, experiment: Experiment, staying: Collection[LoggedRun]) -> list[str]:
        """The experiment's weights and code that none of these runs' models names."""
        used = {
            name for logged in staying if ROW in logged.run.data.tags for name in self._files_named(logged)
        }
        listed = self._files(experiment.artifact_location).list_artifacts(WEIGHTS_FOLDER)
        return [file.path for file in listed if Path(file.path).name.removesuffix(DONE) not in used]

    def _files_named(self, logged: LoggedRun) -> list[str]:
        files, path = self._files(logged.run.info.artifact_uri), f"model/{CARD_FILE}"
        if path not in {file.path for file in files.list_artifacts("model")}:
            return []
        with tempfile.TemporaryDirectory() as scratch:
            card = json.loads(Path(files.download_artifacts(path, scratch)).read_bytes())
        return [card["base"], card["trained"], *card.get("code", ())]

    def delete_weights(self, experiment: Experiment, paths: Collection[str]) -> None:
        """The markers go first, so that no weights are taken to be there that are not."""
        for path in sorted(paths, key=lambda path: not path.endswith(DONE)):
            self._delete_files(experiment.artifact_location, path)

    def delete_run(self, logged: LoggedRun) -> None:
        for version in logged.versions:
            self.client.delete_model_version(version.name, version.version)
        for model in logged.models:
            self._delete_model(model)
        self._delete_files(logged.run.info.artifact_uri)
        if self.forgets:
            self._database._hard_delete_run(logged.id)
        elif logged.run.info.lifecycle_stage == "active":
            self.client.delete_run(logged.id)

    def _delete_model(self, model_id: str) -> None:
        try:
            model = self._database.get_logged_model(model_id, allow_deleted=True)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return
        self._delete_files(model.artifact_location)
        (self._database._hard_delete_logged_model if self.forgets else self.client.delete_logged_model)(
            model_id
        )

    def delete_experiment(self, experiment: Experiment) -> None:
        if experiment.lifecycle_stage == "active":
            self.client.delete_experiment(experiment.experiment_id)
        if self.forgets:
            self._database._hard_delete_experiment(experiment.experiment_id)
        if folder := artifact_folder(self.workspace, experiment.artifact_location):
            delete_path(folder)

    def _files(self, location: str) -> ArtifactRepository:
        return get_artifact_repository(location, tracking_uri=self.workspace.tracking_uri)

    def _delete_files(self, location: str, path: str = "") -> None:
        # MLflow would decode an escape in the workspace's path twice, and so look in another folder.
        if folder := artifact_folder(self.workspace, location):
            delete_path(folder / path)
            if not path and not any(folder.parent.glob("*")):  # A run's files lie in RUN/artifacts.
                delete_path(folder.parent)
        else:
            self._files(location).delete_artifacts(path or None)
