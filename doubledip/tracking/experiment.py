"""One sweep's MLflow experiment. Every write can be repeated after an interruption."""

import json
import tempfile
import time
import uuid
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from doubledip.data import Catalog, DataOptions
from doubledip.environment import variables
from doubledip.models.file_format import WEIGHTS_FOLDER, Card, ModelFile
from doubledip.pipeline.release import release
from doubledip.reporting.distributions import distributions_page
from doubledip.serving.folder import write_folder
from doubledip.spec.keys import key
from doubledip.storage import names
from doubledip.storage.workspace import Workspace
from doubledip.tracking.database import EMBEDDED, artifact_folder
from doubledip.tracking.lineage import log_dataset, log_model, model_signature
from doubledip.tracking.runs import (
    CONTENT,
    HEADLINE,
    MODEL,
    NAME,
    ROW,
    Run,
    RunContent,
    Served,
    rounded,
    served,
)
from doubledip.tracking.search import SWEEP, find_experiment, find_runs

#: A marker that follows each weights file, since an upload can be cut short.
DONE = ".done"


def without_retries() -> AbstractContextManager[None]:
    """By default MLflow retries each call for minutes, and a retried `create_run` can make two runs."""
    return variables({"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "60"})


def open_client(workspace: Workspace) -> MlflowClient:
    if not workspace.embedded or workspace.read_only:
        return MlflowClient(workspace.tracking_uri)
    workspace.create()
    # Two processes that create the schema at once both fail.
    with FileLock(workspace.home / ".mlflow.lock"):
        if not workspace.database.exists():  # SQLite would make a file that all can read.
            workspace.database.touch(mode=0o600)
        return MlflowClient(workspace.tracking_uri)


class Experiment:
    def __init__(self, workspace: Workspace, sweep: str) -> None:
        self.store, self.client = workspace.store, open_client(workspace)
        found = find_experiment(self.client, sweep)
        if found is None:
            tags = {"mlflow.experimentKind": "custom_model_development", SWEEP: key(sweep)}
            tags |= {EMBEDDED: "true"} if workspace.embedded else {}
            location = (workspace.artifacts / uuid.uuid4().hex).as_uri() if workspace.embedded else None
            # The user may have given this name to another sweep's experiment.
            name = f"{sweep} ({key(sweep)[:6]})" if self.client.get_experiment_by_name(sweep) else sweep
            found = self.client.get_experiment(self.client.create_experiment(name, location, tags))
        elif found.lifecycle_stage != "active":
            self.client.restore_experiment(found.experiment_id)
        if SWEEP not in found.tags:
            self.client.set_experiment_tag(found.experiment_id, SWEEP, key(sweep))
        self.id = found.experiment_id
        self.artifacts = get_artifact_repository(found.artifact_location, tracking_uri=workspace.tracking_uri)
        #: Where its artifacts lie, if that is in the workspace.
        self.folder = artifact_folder(workspace, found.artifact_location)
        self._shares = self.folder is not None and not workspace.named_store
        listed = [Path(file.path) for file in self.artifacts.list_artifacts(WEIGHTS_FOLDER)]
        self.weights = {file.stem for file in listed if file.suffix == DONE}
        self.runs = find_runs(self.client, self.id)
        self._forget_deleted_files()
        self._catalog = cache(lambda name: Catalog.from_bytes(self.store.require(names.catalog(name))))

    def _forget_deleted_files(self) -> None:
        """A run whose files have been deleted counts as not written, so `show` writes them again."""
        present = {Path(file.path).name for file in self.artifacts.list_artifacts()}
        for row, run in self.runs.items():
            has_model = run.model[0] == "none" or (self.weights and "models" in present)
            if run.content and not (run.id in present and has_model):
                self.runs[row] = replace(run, content="deleted")

    def active(self) -> bool:
        return self.client.get_experiment(self.id).lifecycle_stage == "active"

    def close_strays(self) -> None:
        """End the runs that a killed driver left open. They are completed if their rows come up again."""
        for row, run in self.runs.items():
            if run.running:
                self.client.set_terminated(run.id, "KILLED")
                self.runs[row] = replace(run, content=None, running=False)

    def mark_outdated(self, model: Served) -> None:
        """A replaced row's run stays, so that its model's URI goes on working."""
        for run in self.runs.values():
            if run.model == model:
                self.client.set_tag(run.id, "status", "outdated")

    def show(self, content: RunContent, name: str) -> bool:
        """Bring the row's run up to date, and return whether that took any writing."""
        run = self.runs.get(content.identity)
        if run and run.content == content.digest:
            if any(map(self._made_again, (content.trial.target.name, content.trial.target.weights))):
                self._upload_model(content)
            return False
        card = self._upload_model(content)
        if run and not self._can_extend(run, content):
            self.client.delete_run(run.id)
            run = None
        complete, timing = bool(run and run.content), (content.result or {}).get("timing", {})
        if run:
            info = self.client.get_run(run.id).info
        else:
            started = int(1000 * timing.get("started", time.time()))
            info = self.client.create_run(self.id, started, {ROW: content.identity, NAME: name}, name).info
        run_id, tags = info.run_id, content.tags
        params = [Param(*each) for each in content.params.items()]
        self.client.log_batch(run_id, params=params, tags=[RunTag(*each) for each in tags.items()])
        log_dataset(self.client, run_id, content.trial)
        model_id = self._log_files(run_id, content, card, name)
        self.client.log_batch(run_id, _metrics(content, model_id, curves=not complete))
        # A row that only adds an attack reuses the stored model, and must not shorten its run.
        ended = max(info.start_time + int(1000 * timing.get("seconds", 0)), info.end_time if complete else 0)
        self.client.set_terminated(run_id, "FAILED" if content.failure else "FINISHED", ended)
        self.client.set_tag(run_id, CONTENT, content.digest)
        model = served(content.model, content.trial, content.sigma)
        self.runs[content.identity] = Run(run_id, content.digest, False, model, tags)
        return True

    def _log_files(self, run_id: str, content: RunContent, card: Card | None, name: str) -> str | None:
        """Returns the id of the logged model. The run keeps a copy of its folder, for `runs:/ID/model`."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            if card:
                write_folder(folder / "model", card, signature=model_signature(card))
                (folder / "scores.json").write_text(json.dumps(content.row.details))
                (folder / "scores.html").write_text(distributions_page(content.row.details), encoding="utf-8")
            if content.failure:
                (folder / "traceback.txt").write_text(content.failure.traceback, encoding="utf-8")
            self.client.log_artifacts(run_id, scratch)
            return log_model(self.client, run_id, folder / "model", name, content.params) if card else None

    def _can_extend(self, run: Run, content: RunContent) -> bool:
        """MLflow cannot change a param. Figures of attacks that left the sweep stay, as they still hold."""
        data = self.client.get_run(run.id).data
        same_params = all(content.params.get(name, value) == value for name, value in data.params.items())
        return same_params and data.tags.get(MODEL, content.model) == content.model

    def _made_again(self, blob: str | None) -> bool:
        """Damage to a shared file hits MLflow's copy too. The blob that replaces it shares nothing yet."""
        return bool(blob and self._shares and self.store.unshared(blob))

    def _upload_model(self, content: RunContent) -> Card | None:
        """Upload those of the model's files that the experiment lacks, and return its card."""
        if not content.result:
            return None
        trial, target = content.trial, content.trial.target
        released = release(
            target,
            ModelFile(self.store.require(target.name)),
            lambda: self.store.require(str(target.weights)),
            self._catalog(trial.fingerprint),
            sigma=content.row.metrics["sigma_chosen"] if content.sigma == "auto" else content.sigma,
            samples=trial.settings.smoothing.samples,
            asked=DataOptions(image_size=trial.settings.image_size),
        )
        blobs = {released.card.base: target.weights, released.card.trained: target.name}
        for name in [n for n in released.files if n not in self.weights or self._made_again(blobs.get(n))]:
            with tempfile.TemporaryDirectory() as scratch:
                for file, payload in ((name, released.files[name]()), (name + DONE, b"done")):
                    Path(scratch, file).write_bytes(payload)
                    self.artifacts.log_artifact(str(Path(scratch, file)), WEIGHTS_FOLDER)
            self.weights.add(name)
            if self.folder and (blob := blobs.get(name)):
                self._shares &= self.store.share(blob, self.folder / WEIGHTS_FOLDER / name)
        return released.card.model_copy(update={"experiment_id": self.id})


def _metrics(content: RunContent, model_id: str | None, *, curves: bool) -> list[Metric]:
    now = int(time.time() * 1000)
    metrics = [
        Metric(name, value, now, 0, model_id if name in HEADLINE else None)
        for name, value in content.metrics.items()
    ]
    for name, curve in (content.result or {}).get("curve", {}).items() if curves else ():
        metrics += [Metric(name, rounded(name, value), now, epoch) for epoch, value in enumerate(curve, 1)]
    return metrics
