"""What MLflow shows, and what users may do there, on a real tracking server."""

import io
import json
import shutil
from base64 import b64encode
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from harness import free_port, listening, mlflow_server, run_bare, runs, write_sweep
from PIL import Image

import doubledip
from doubledip.environment import variables
from doubledip.storage.workspace import Workspace
from doubledip.sweep.sweep import Sweep
from doubledip.tracking.notes import LONGEST_NOTE, NOTE, note_tags
from doubledip.tracking.view import VIEW_TAG, view_link

# isort: split
import mlflow  # After doubledip, which turns its telemetry off.
from mlflow.pyfunc.scoring_server import invocations

DEFENSES = ["none", "crossfit", {"dp": {"max_asr": 95}}]


@pytest.fixture(scope="module")
def stored(tmp_path_factory, inputs):
    """A finished sweep that MLflow has not seen yet, so that `run` needs no Ray."""
    folder = tmp_path_factory.mktemp("stored")
    file = write_sweep(folder, inputs, grid={"defense": DEFENSES, "size": 200}, max_asr=96)
    return SimpleNamespace(file=file, home=folder / "home", results=run_bare(file, folder / "home"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    port = free_port()
    with mlflow_server(tmp_path_factory.mktemp("server"), port) as launched:
        launched.until(lambda: listening(port) and "startup complete" in launched.log.read_text())
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def shown(stored, server):
    places = {"home": stored.home, "tracking_uri": server}
    doubledip.run(stored.file, **places)
    client = mlflow.MlflowClient(server, server)
    found = sorted(runs(server), key=lambda run: run.info.run_name)
    return SimpleNamespace(places=places, client=client, runs=found, id=found[0].info.experiment_id)


def reports(client, found):
    return [
        run
        for run in found
        if "report.html" in [file.path for file in client.list_artifacts(run.info.run_id)]
    ]


def test_a_setting_has_the_same_name_figures_and_verdict_everywhere(
    stored, shown, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "200")
    doubledip.run(stored.file, show=True, **shown.places)
    printed = capsys.readouterr()
    assert printed.err.splitlines()[-1].endswith(f"{shown.places['tracking_uri']}/{view_link(shown.id)}")
    terminal = " ".join(printed.out.split())
    page = doubledip.report(stored.file, out=tmp_path / "report.html", **shown.places).read_text()
    names = ["#1 head only", "#2 head only + crossfit", "#3 head only + dp(max_asr=95)"]
    assert [run.info.run_name for run in shown.runs] == names
    assert [run.data.tags["verdict"] for run in shown.runs] == ["undecided", "undecided", "pass"]
    for name, run, row in zip(names, shown.runs, stored.results.to_dict("records"), strict=True):
        tags, metrics = run.data.tags, run.data.metrics
        assert f"<b>{name}</b>" in page
        assert f"{name} {row['acc']:.1f} >={row['asr_any']:.1f}" in terminal
        assert tags["risk"] == f"at least {row['asr_any']:.1f}" and tags["risk"] in page
        assert "risk_weights" not in metrics and metrics["acc_low"] == round(row["acc_low"], 2)
        low, high = tags[NOTE].partition("95% interval ")[2].partition(")")[0].split(" to ")
        assert f"{low}-{high}" in terminal and f"{low} to {high}" in page
    assert doubledip.verdict(stored.file, **shown.places)["max_asr"] == 96
    assert "cannot decide" not in doubledip.plan(stored.file, format="table", home=stored.home)
    assert "cannot decide" in doubledip.plan(stored.file, max_asr=51, format="table", home=stored.home)


def test_a_run_says_what_really_happened(stored, shown):
    _, crossfit, private = shown.runs
    epochs = len(shown.client.get_metric_history(crossfit.info.run_id, "train_loss"))
    assert crossfit.data.params["training.epochs"] == str(epochs) == "50"
    assert "training.momentum" not in private.data.params
    sweep = Sweep(stored.file, Workspace(stored.home))
    for run, trial in zip(shown.runs, sweep.trials, strict=True):
        timing = sweep.state.finished[trial.rows[0]].result["timing"]
        assert run.info.end_time - run.info.start_time == int(1000 * timing["seconds"]) > 0
        (used,) = run.inputs.dataset_inputs
        assert (used.dataset.digest, used.dataset.schema or None, used.dataset.profile or None) == (
            trial.fingerprint,
            None,
            None,
        )
        assert (
            f"doubledip export runs:/{run.info.run_id}/model released --tracking-uri" in run.data.tags[NOTE]
        )


def test_a_private_models_folder_holds_nothing_that_depends_on_the_records(shown, tmp_path):
    private = shown.client.get_run(shown.runs[2].info.run_id)
    location = shown.client.get_logged_model(private.outputs.model_outputs[0].model_id).artifact_location
    folder = Path(
        mlflow.artifacts.download_artifacts(
            location, dst_path=tmp_path, tracking_uri=shown.places["tracking_uri"]
        )
    )
    texts = {file.name: file.read_text() for file in folder.rglob("*") if file.is_file()}
    assert set(texts) == {"MLmodel", "doubledip.json", "requirements.txt"}
    assert private.inputs.dataset_inputs[0].dataset.digest not in "".join(texts.values())
    assert json.loads(texts["doubledip.json"])["shape"] is None
    assert mlflow.models.Model.load(folder).signature.inputs.inputs[0].shape == (-1,)


def register(client, run, name):
    """As the UI's button does on a logged model's page."""
    model_id = client.get_run(run.info.run_id).outputs.model_outputs[0].model_id
    client.create_registered_model(name)
    client.create_model_version(name, f"models:/{model_id}", model_id=model_id)
    return model_id


def test_a_registered_model_loads_from_a_server(shown, inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run, images = shown.runs[0], np.load(inputs / "digits.npz")["images"][:50]
    model_id = register(shown.client, run, "signs")
    shown.client.create_model_version("signs", f"{run.info.artifact_uri}/model", run.info.run_id)
    shown.client.set_registered_model_alias("signs", "best", "1")
    expected = doubledip.predict(f"runs:/{run.info.run_id}/model", images, **shown.places)
    assert len(set(expected)) > 1
    for uri in ("models:/signs/1", "models:/signs/2", "models:/signs@best", f"models:/{model_id}"):
        assert (doubledip.predict(uri, images, **shown.places) == expected).all()
    with pytest.raises(doubledip.InputError, match="models:/signs/3"):
        doubledip.load_model("models:/signs/3", **shown.places)
    assert not list(tmp_path.iterdir())

    monkeypatch.setenv("MLFLOW_TRACKING_URI", shown.places["tracking_uri"])
    served = mlflow.pyfunc.load_model("models:/signs/1")
    for pixels in (images, images / 255, images.astype(object), np.stack([images] * 3, -1)):
        assert (served.predict(pixels) == expected).all()
    # Requests as `mlflow models serve` reads them, which it does by the signature.
    Image.fromarray(images[0]).save(file := io.BytesIO(), "png")
    for request in (images[:1].tolist(), (images[:1] / 255).tolist(), [b64encode(file.getvalue()).decode()]):
        schema = served.metadata.get_input_schema()
        answer = invocations(json.dumps({"inputs": request}), "application/json", served, schema)
        assert json.loads(answer.response)["predictions"] == [expected[0]]


def test_a_registered_model_loads_from_a_workspace_that_has_moved(stored, inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    home, images = (
        shutil.copytree(stored.home, tmp_path / "home"),
        np.load(inputs / "digits.npz")["images"][:50],
    )
    doubledip.run(stored.file, home=home, overrides="grid.defense=none")
    (run,) = runs(home)
    with variables({"MLFLOW_TRACKING_URI": f"sqlite:///{home}/mlflow.db"}):
        model_id = register(mlflow.MlflowClient(), run, "signs")
    expected = doubledip.predict(f"runs:/{run.info.run_id}/model", images, home=home)
    moved = home.rename(tmp_path / "moved")
    for uri in ("models:/signs/1", f"models:/{model_id}"):
        assert (doubledip.predict(uri, images, home=moved) == expected).all()
    assert list(tmp_path.iterdir()) == [moved]


def test_notes_and_new_names_survive_and_no_old_verdict_does(stored, shown, tmp_path):
    client, (first, _, private) = shown.client, (run.info.run_id for run in shown.runs)
    note = client.get_experiment(shown.id).tags[NOTE]
    assert view_link(shown.id) in note and "report.html" in note and "**pass**" in note
    client.set_experiment_tag(shown.id, NOTE, f"Ask Ana first.\n\n{note}\n\n```\nours\n\ntoo\n```")
    client.set_tag(private, NOTE, client.get_run(private).data.tags[NOTE] + "\n\nLooks good.")
    client.update_run(first, name="baseline")
    client.rename_experiment(shown.id, "renamed")
    (holder,) = reports(client, shown.runs)

    page = doubledip.report(
        stored.file, max_asr=50.5, out=tmp_path / "report.html", **shown.places
    ).read_text()
    tags = client.get_experiment(shown.id).tags
    assert (
        tags[NOTE].endswith("Ask Ana first.\n\n```\nours\n\ntoo\n```")
        and tags[NOTE].count("report.html") == 1
    )
    assert "**pass**" not in tags[NOTE] and "Release" not in tags[NOTE] and "50.5" in tags[VIEW_TAG]
    found = runs(shown.places["tracking_uri"], "renamed")
    assert "pass" not in {run.data.tags["verdict"] for run in found}
    assert [run.info.run_id for run in reports(client, found)] == [holder.info.run_id]
    assert (
        Path(client.download_artifacts(holder.info.run_id, "report.html", tmp_path.parent)).read_text()
        == page
    )
    assert len(doubledip.model_uris(stored.file, **shown.places)) == 3

    # A smaller grid gives the numbers to other settings, and leaves the private model unjudged.
    doubledip.run(stored.file, **shown.places)
    assert client.get_run(private).data.tags["verdict"] == "pass"
    doubledip.run(stored.file, overrides="grid.defense=[crossfit, none]", **shown.places)
    found = {run.info.run_name: run.data.tags for run in runs(shown.places["tracking_uri"], "renamed")}
    assert set(found) == {"baseline", "#1 head only + crossfit", "head only + dp(max_asr=95)"}
    left = found["head only + dp(max_asr=95)"]
    assert left["verdict"] == "undecided" and "pass" not in left[NOTE] and left[NOTE].endswith("Looks good.")
    assert client.get_experiment_by_name("sweep") is None


def test_the_users_notes_come_before_ours_when_space_runs_out():
    theirs = "x" * (LONGEST_NOTE - 10)
    assert note_tags({NOTE: theirs}, ["short", "a longer paragraph"])[NOTE] == f"short\n\n{theirs}"
    released = "[Report on this sweep](#/experiments/1/runs/a/artifacts/report.html)"
    assert "runs/a" not in note_tags({NOTE: f"{released}\n\nMine."}, ["new"])[NOTE]
