"""One sweep's MLflow experiment. Every write can be repeated after an interruption."""

import json
import tempfile
import time
import uuid
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from doubledip.data import Catalog
from doubledip.environment import variables
from doubledip.reporting.distributions import distributions_page
from doubledip.serving.card import WEIGHTS, Card
from doubledip.serving.folder import write_folder
from doubledip.storage.workspace import Workspace
from doubledip.tracking.entries import CONTENT, MODEL, ROW, Entry, Run

#: A marker that follows each weights file, since an upload can be cut short.
DONE = ".done"


def impatient() -> AbstractContextManager[None]:
    """By default MLflow retries each call for minutes, and a retried `create_run` can make two runs."""
    return variables({"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "60"})


def open_client(workspace: Workspace) -> MlflowClient:
    if not workspace.embedded:
        return MlflowClient(workspace.tracking_uri)
    workspace.create()
    # Two processes that create the schema at once both fail.
    with FileLock(workspace.home / ".mlflow.lock"):
        return MlflowClient(workspace.tracking_uri)


def find_runs(client: MlflowClient, sweep: str) -> dict[str, Run]:
    experiment = client.get_experiment_by_name(sweep)
    runs: dict[str, Run] = {}
    token = None
    while experiment and experiment.lifecycle_stage == "active":
        page = client.search_runs([experiment.experiment_id], f"tags.`{ROW}` != ''", page_token=token)
        for run in page:
            runs[run.data.tags[ROW]] = Run(
                run.info.run_id, run.data.tags.get(CONTENT), run.info.status == "RUNNING"
            )
        if not (token := page.token):
            break
    return runs


class Experiment:
    def __init__(self, workspace: Workspace, sweep: str) -> None:
        self.store, self.client = workspace.store, open_client(workspace)
        found = self.client.get_experiment_by_name(sweep)
        if found is None:
            tags = {"mlflow.experimentKind": "custom_model_development"}
            tags |= {"doubledip.embedded": "true"} if workspace.embedded else {}
            location = (workspace.artifacts / uuid.uuid4().hex).as_uri() if workspace.embedded else None
            found = self.client.get_experiment(self.client.create_experiment(sweep, location, tags))
        elif found.lifecycle_stage != "active":
            self.client.restore_experiment(found.experiment_id)
        self.id = found.experiment_id
        self.artifacts = get_artifact_repository(found.artifact_location, tracking_uri=workspace.tracking_uri)
        listed = [Path(file.path) for file in self.artifacts.list_artifacts(WEIGHTS)]
        self.weights = {file.stem for file in listed if file.suffix == DONE}
        self.runs = find_runs(self.client, sweep)
        self._catalogs: dict[str, tuple[bool, tuple[int, int]]] = {}

    def active(self) -> bool:
        return self.client.get_experiment(self.id).lifecycle_stage == "active"

    def close_strays(self) -> None:
        """End the runs that a killed driver left open. They are completed if their rows come up again."""
        for row, run in self.runs.items():
            if run.running:
                self.client.set_terminated(run.id, "KILLED")
                self.runs[row] = Run(run.id, None, running=False)

    def show(self, entry: Entry) -> bool:
        """Whether there was anything to write."""
        run = self.runs.get(entry.identity)
        if run and run.content == entry.content:
            return False
        card = self._upload_model(entry)
        if run and not self._can_become(run, entry):
            self.client.delete_run(run.id)
            run = None
        run_id = (
            run.id
            if run
            else self.client.create_run(self.id, tags={ROW: entry.identity}, run_name=entry.name).info.run_id
        )
        now, result = int(time.time() * 1000), entry.result or {}
        metrics = [Metric(name, value, now, 0) for name, value in entry.row.metrics.items()]
        for name, curve in ({} if run and run.content else result.get("curve", {})).items():
            metrics += [Metric(name, value, now, epoch + 1) for epoch, value in enumerate(curve)]
        tags = {f"doubledip.{name}": str(value) for name, value in result.get("placement", {}).items()}
        tags |= {
            "status": entry.row.status,
            MODEL: entry.model,
            "doubledip.attacks": ", ".join(attack.label for attack in entry.trial.cell.attacks),
            "doubledip.records": str(entry.trial.cell.records),
        }
        tags |= {"doubledip.error": entry.failure.cause[:4000]} if entry.failure else {}
        params = [Param(*each) for each in entry.params.items()]
        self.client.log_batch(run_id, metrics, params, [RunTag(*each) for each in tags.items()])
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            if card:
                write_folder(folder / "model", card)
                (folder / "scores.json").write_text(json.dumps(entry.row.details))
                (folder / "scores.html").write_text(distributions_page(entry.row.details), encoding="utf-8")
            if entry.failure:
                (folder / "traceback.txt").write_text(entry.failure.traceback, encoding="utf-8")
            self.client.log_artifacts(run_id, scratch)
        self.client.set_terminated(run_id, "FAILED" if entry.failure else "FINISHED")
        self.client.set_tag(run_id, CONTENT, entry.content)
        self.runs[entry.identity] = Run(run_id, entry.content, running=False)
        return True

    def attach_report(self, page: str, run_id: str) -> None:
        """The UI shows only runs' artifacts, so it goes with one run, and the experiment links to it."""
        self.client.log_text(run_id, page, "report.html")
        link = f"#/experiments/{self.id}/runs/{run_id}/artifacts/report.html"
        self.client.set_experiment_tag(self.id, "mlflow.note.content", f"[Report on this sweep]({link})")

    def _can_become(self, run: Run, entry: Entry) -> bool:
        """MLflow never forgets a metric or changes a param, so a run can only be extended."""
        data = self.client.get_run(run.id).data
        wanted = {*entry.row.metrics, *(entry.result or {}).get("curve", ())}
        same_params = all(entry.params.get(name, value) == value for name, value in data.params.items())
        return (
            same_params and data.metrics.keys() <= wanted and data.tags.get(MODEL, entry.model) == entry.model
        )

    def _upload_model(self, entry: Entry) -> Card | None:
        if not entry.result:
            return None
        trial, target = entry.trial, entry.trial.target
        if trial.fingerprint not in self._catalogs:
            catalog = Catalog.from_bytes(self.store.require(f"catalogs/{trial.fingerprint}"))
            self._catalogs[trial.fingerprint] = catalog.named, catalog.shape
        named, shape = self._catalogs[trial.fingerprint]
        return Card(
            architecture=target.architecture,
            classes=trial.classes,
            named=named,
            shape=shape,
            sigma=entry.row.metrics.get("sigma_chosen", entry.sigma),
            samples=trial.cell.smoothing.samples,
            ranks_only=target.defense.rank_only_scores,
            base=self._upload(target.weights, Path(target.weights).name) if target.weights else None,
            trained=self._upload(target.name, entry.result["model"]),
            experiment_id=self.id,
        )

    def _upload(self, blob: str, stem: str) -> str:
        name = f"{stem}.safetensors"
        if name not in self.weights:
            with tempfile.TemporaryDirectory() as scratch:
                for file, payload in ((name, self.store.require(blob)), (name + DONE, b"done")):
                    Path(scratch, file).write_bytes(payload)
                    self.artifacts.log_artifact(str(Path(scratch, file)), WEIGHTS)
            self.weights.add(name)
        return name
