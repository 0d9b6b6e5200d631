"""`clean` keeps all that a sweep shows, and leaves nothing that came from a withdrawn image."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from harness import (
    assert_tracked,
    cli,
    free_port,
    listening,
    mlflow_server,
    run_bare,
    run_here,
    runs,
    write_sweep,
)

import doubledip
from doubledip import InputError
from doubledip.storage.lease import CLEANING, lease
from doubledip.storage.store import Store
from doubledip.storage.workspace import Workspace

# isort: split
from mlflow import MlflowClient  # After doubledip, which turns its telemetry off.
from mlflow.entities import ViewType

PATIENT = "patient-0007"


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    """Making MLflow's tables takes longer than all the rest of a test."""
    file = tmp_path_factory.mktemp("database") / "mlflow.db"
    MlflowClient(f"sqlite:///{file}")
    return file


@pytest.fixture
def work(tmp_path, inputs, empty_database):
    """Two seeds on the images of 100 patients, in a workspace whose name a URI would misread."""
    digits, home = np.load(inputs / "digits.npz"), tmp_path / "my%20runs"
    patients = np.array([f"patient-{number // 2:04}" for number in range(200)])
    np.savez(
        tmp_path / "scans.npz", images=digits["images"][:200], labels=digits["labels"][:200], groups=patients
    )
    home.mkdir()
    shutil.copy(empty_database, home)

    def sweep(name="sweep", folder=tmp_path, **grid):
        folder.mkdir(exist_ok=True)
        return write_sweep(
            folder, inputs, name, {"dataset": str(tmp_path / "scans.npz"), "seed": [0, 1]} | grid
        )

    uri = Workspace(home).tracking_uri
    return SimpleNamespace(
        sweep=sweep, file=sweep(), home=home, data=tmp_path / "scans.npz", uri=uri, client=MlflowClient(uri)
    )


def withdraw(data):
    arrays = dict(np.load(data))
    np.savez(data, **{name: array[arrays["groups"] != PATIENT] for name, array in arrays.items()})


def files(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def holding(folder, traces):
    """The files in which one of these byte strings appears."""
    return [file for file, content in files(folder).items() if any(trace in content for trace in traces)]


def ends_of_models(home):
    """The last bytes of each trained model, which are weights in every form that it is kept in."""
    store = Store(home / "store")
    return [store.read(name)[-64:] for name in store.names("models")]


def statuses(work, file=None, overrides=()):
    return list(doubledip.results(file or work.file, home=work.home, overrides=overrides)["status"])


def all_runs(client):
    experiments = [each.experiment_id for each in client.search_experiments(ViewType.ALL)]
    return client.search_runs(experiments, run_view_type=ViewType.ALL)


def assert_models_load(work, file):
    uris = doubledip.model_uris(file, home=work.home)["model"]
    assert len(uris) == len(statuses(work, file))
    for uri in uris:
        assert len(doubledip.predict(uri, np.zeros((1, 8, 8), np.uint8), home=work.home)) == 1


def test_only_what_left_the_grid_goes_and_a_dry_run_tells_it_exactly(work):
    run_here(work.file, work.home)
    stronger = {"attacks": ["gap", "lira"], "references": 4, "grid.seed": 0}
    run_here(work.file, work.home, stronger)
    run_here(work.sweep(seed=0), work.home)
    shown = [doubledip.results(work.file, home=work.home, overrides=each) for each in ((), stronger)]
    records = doubledip.records(work.file, home=work.home, overrides=stronger)
    (work.home / "store/models" / f".{'a' * 32}").write_bytes(b"cut short by a kill")
    (notes := work.home / "store/models/notes.txt").write_text("the user's own")

    before = files(work.home)
    planned = doubledip.clean(home=work.home, dry_run=True)
    assert files(work.home) == before
    assert doubledip.clean(home=work.home) == planned | {"dry_run": False}
    # Seed 1, the reference models and the interrupted write.
    assert planned["store"] == {"splits": 1, "models": 3, "attacks": 2, "rows": 1, "scores": 1, "findings": 1}
    lost = [len(content) for file, content in before.items() if "store" in file.parts and not file.exists()]
    assert (planned["bytes"], planned["weights"], len(planned["runs"])) == (sum(lost), 1, 1)

    for overrides, results in zip(((), stronger), shown, strict=True):
        assert doubledip.results(work.file, home=work.home, overrides=overrides).equals(results)
    assert doubledip.records(work.file, home=work.home, overrides=stronger).equals(records)
    assert {run.data.params["seed"] for run in all_runs(work.client)} == {"0"} and notes.exists()
    assert_models_load(work, work.file)
    assert doubledip.clean(home=work.home, format="table") == "There is nothing to delete.\n"


@pytest.mark.parametrize("file_stays", [True, False])
def test_a_start_with_other_settings_or_data_costs_the_files_rows_nothing(work, inputs, file_stays):
    work.file.write_text(
        json.dumps(json.loads(work.sweep(dataset="scans").read_text()) | {"datasets": {"scans": "scans.npz"}})
    )
    text, elsewhere = work.file.read_text(), {"datasets.scans": str(inputs / "digits.npz")}
    for overrides in ((), elsewhere, elsewhere | {"grid.seed": 0}):
        run_bare(work.file, work.home, overrides)
    if not file_stays:
        work.file.unlink()
    assert doubledip.clean(home=work.home)["store"] == {}
    work.file.write_text(text)
    assert statuses(work) == statuses(work, overrides=elsewhere) == ["finished"] * 2


def test_a_file_keeps_what_it_shows_but_not_under_a_borrowed_name(work):
    run_bare(work.file, work.home, {"grid.seed": 0})
    run_bare(work.file, work.home, {"grid.seed": 1, "name": "variant"})
    run_bare(work.file, work.home, {"grid.seed": 2, "name": "last"})
    assert doubledip.clean("variant", home=work.home)["store"] == {} and statuses(work) == ["finished"] * 2
    assert doubledip.clean(work.file, home=work.home)["store"]["models"] == 2


def test_outdated_rows_stay_until_they_are_replaced(work, monkeypatch):
    run_here(work.file, work.home)
    monkeypatch.setattr("doubledip.storage.names.TRAINING_VERSION", 99)
    run_here(work.file, work.home, {"grid.seed": 0})
    assert doubledip.clean(home=work.home)["store"]["models"] == 1
    assert statuses(work) == ["finished", "outdated"] and len(all_runs(work.client)) == 2
    assert set(doubledip.records(work.file, home=work.home)["seed"]) == {0, 1}
    assert_models_load(work, work.file)


def test_an_unfinished_sweep_keeps_its_inputs_and_checkpoints(work, monkeypatch):
    from doubledip.pipeline.context import Step

    def interrupt(step, result):
        raise KeyboardInterrupt

    monkeypatch.setattr(Step, "finish", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_bare(work.file, work.home, checkpoint_seconds=0)
    assert list(work.home.glob("store/checkpoints/*/*")) and doubledip.clean(home=work.home)["store"] == {}
    withdraw(work.data)
    doubledip.clean(home=work.home)
    assert not list(work.home.glob("store/checkpoints/*"))


def test_two_files_with_one_name_are_announced_and_both_kept(work, tmp_path, capsys):
    namesake = work.sweep(folder=tmp_path / "other", seed=2)
    run_bare(work.file, work.home)
    run_bare(work.file, work.home)
    assert "last used by" not in capsys.readouterr().err
    run_bare(namesake, work.home)
    assert f"last used by {work.file}" in capsys.readouterr().err
    with pytest.raises(InputError, match="stored:sweep"):
        doubledip.clean(namesake, home=work.home)
    assert doubledip.clean(home=work.home)["store"] == {}
    assert doubledip.clean("stored:sweep", home=work.home)["store"]["models"] == 3


def test_deleting_one_sweep_leaves_all_that_another_has_had(work):
    run_here(work.file, work.home)
    run_here(work.sweep("other", seed=[1, 2]), work.home)
    run_here(other := work.sweep("other", seed=1), work.home)
    assert doubledip.clean(work.file, home=work.home)["store"]["models"] == 1
    assert statuses(work) == ["pending", "finished"] and work.client.get_experiment_by_name("sweep") is None
    assert statuses(work, other, {"grid.seed": 2}) == ["finished"] and len(all_runs(work.client)) == 2
    assert_models_load(work, other)
    doubledip.clean("other", home=work.home)
    left = {file.relative_to(work.home).parts[-2:][0] for file in files(work.home)}
    assert left == {"facts", "store", "mlflow.db", ".mlflow.lock", ".gitignore"}
    results = run_here(work.file, work.home)
    assert_tracked(runs(work.uri), results)


@pytest.mark.parametrize("run_first", [True, False])
def test_a_withdrawn_patient_leaves_no_trace(work, inputs, run_first):
    run_here(work.file, work.home, {"attacks": ["gap", "lira"], "references": 4})
    run_here(work.sweep("forgotten", seed=5), work.home)
    first, second = runs(work.uri)
    work.client.create_registered_model("scans")
    work.client.create_model_version("scans", f"runs:/{first.info.run_id}/model", first.info.run_id)
    work.client.delete_run(second.info.run_id)
    work.client.rename_experiment(first.info.experiment_id, "renamed")
    image = np.load(work.data)["images"][14].repeat(3).tobytes()
    features = [piece.read_bytes() for piece in work.home.glob("store/features/*/*")]
    traces = [image, PATIENT.encode("utf-32-le"), *ends_of_models(work.home), features[0], features[-1]]
    assert all(holding(work.home, [trace]) for trace in traces)
    np.savez(
        unrelated := work.data.with_name("unrelated.npz"),
        **{name: np.load(inputs / "digits.npz")[name][300:] for name in ("images", "labels")},
    )
    run_here(bystander := work.sweep("bystander", dataset=str(unrelated), seed=0), work.home)

    withdraw(work.data)
    if run_first:
        run_here(work.file, work.home)
    done = doubledip.clean(home=work.home)
    assert done["withdrawn"] == {str(work.data): 2} and done["registered"] == ["models:/scans/1"]
    assert holding(work.home, traces) == [] and work.client.search_model_versions() == []
    assert statuses(work) == ["finished" if run_first else "pending"] * 2
    experiments = [each.experiment_id for each in work.client.search_experiments()]
    assert (
        len(all_runs(work.client)) == len(work.client.search_logged_models(experiments)) == 1 + 2 * run_first
    )
    assert_models_load(work, bystander)
    assert doubledip.clean(home=work.home, format="table") == "There is nothing to delete.\n"


def test_added_images_withdraw_nothing_and_data_that_is_away_is_named(work, inputs):
    run_bare(work.file, work.home)
    shutil.copy(inputs / "digits.npz", work.data)
    assert doubledip.clean(home=work.home)["store"] == {}
    work.data.write_bytes(b"half a copy")
    with pytest.raises(InputError, match="nothing was deleted"):
        doubledip.clean(home=work.home)
    work.data.unlink()
    done = doubledip.clean(home=work.home)
    assert done["store"] == {} and f"{work.data} could not be checked" in done["notes"][0]
    assert statuses(work) == ["finished"] * 2


def test_a_registered_model_stays_after_it_has_left_the_grid(work):
    run_here(work.file, work.home)
    uri = doubledip.model_uris(work.file, home=work.home)["model"][1]
    work.client.create_registered_model("scans")
    work.client.create_model_version("scans", uri)
    run_here(work.sweep(seed=0), work.home)
    assert doubledip.clean(home=work.home)["runs"] == []
    assert doubledip.load_model(uri, home=work.home).card.shape == (8, 8)
    withdraw(work.data)
    assert doubledip.clean(home=work.home, dry_run=True)["registered"] == ["models:/scans/1"]
    shutil.rmtree(work.home / "store/sweeps")
    assert "models:/scans/1 is registered and stays" in doubledip.clean(home=work.home)["notes"][0]


def test_weights_of_a_deleted_database_do_not_stay_behind(work):
    run_here(work.file, work.home)
    traces = ends_of_models(work.home)
    (work.home / "mlflow.db").unlink()
    withdraw(work.data)
    doubledip.clean(home=work.home)
    assert holding(work.home, traces) == []


def test_clean_and_a_driver_exclude_each_other(work, tmp_path):
    run_bare(work.file, work.home)
    store = Store(work.home / "store")
    with lease(store, "any sweep"):
        assert "is running" in cli("clean", work.file, "--home", work.home, status=2).stderr
    with lease(store, CLEANING), pytest.raises(InputError, match="clean` is at work"):
        doubledip.run(work.file, home=work.home)
    assert "Would delete" in cli("clean", work.file, "--dry-run", "--home", work.home).stdout
    assert statuses(work) == ["finished"] * 2
    with pytest.raises(InputError, match="no store here"):
        doubledip.clean(home=tmp_path / "wrong")


@pytest.mark.cluster
def test_a_server_loses_the_withdrawn_models_and_keeps_a_colleagues(work, inputs, tmp_path, empty_database):
    port, folder = free_port(), tmp_path / "server"
    folder.mkdir()
    shutil.copy(empty_database, folder / "server.db")
    uri = f"http://127.0.0.1:{port}"
    with mlflow_server(folder, port) as server:
        server.until(lambda: listening(port))
        run_here(work.file, work.home, tracking_uri=uri)
        theirs = work.sweep(folder=tmp_path / "colleague", dataset=str(inputs / "digits.npz"), seed=0)
        run_here(theirs, tmp_path / "their home", tracking_uri=uri)
        traces = ends_of_models(work.home)
        withdraw(work.data)
        assert uri in doubledip.clean(home=work.home)["notes"][0] and len(holding(folder, traces)) == 2
        assert len(doubledip.clean(home=work.home, tracking_uri=uri)["runs"]) == 2
        assert holding(folder, traces) == [] and len(runs(uri)) == 1
        model = doubledip.load_model(f"runs:/{runs(uri)[0].info.run_id}/model", tracking_uri=uri)
        assert model.card.named and doubledip.clean(home=work.home)["notes"] == []
    with pytest.raises(InputError, match="nothing was deleted"):
        doubledip.clean(work.file, home=work.home, tracking_uri=uri)
