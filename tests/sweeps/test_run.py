"""The command line on real Ray and real MLflow."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.request
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from harness import (
    COMMAND,
    Launched,
    assert_tracked,
    cli,
    free_port,
    numbers,
    runs,
    stages,
    wait_for,
    write_sweep,
)

import doubledip
from doubledip.tracking.view import view_link

# isort: split
from mlflow import MlflowClient  # After doubledip, which turns its telemetry off.

LOAD = """
import json, sys, mlflow, numpy as np
mlflow.set_tracking_uri(sys.argv[1])
images = np.load(sys.argv[2])["images"]
models = [mlflow.pyfunc.load_model(uri) for uri in sys.argv[3:]]
print(json.dumps([[model.predict(images).tolist() for _ in range(30)] for model in models]))
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory, inputs):
    folder = tmp_path_factory.mktemp("ran")
    grid, smoothing = {"frozen": ["scratch", "head"], "size": 100}, {"sigma": [0, 0.3], "samples": 2}
    file = write_sweep(folder, inputs, grid=grid, smoothing=smoothing, training={"epochs": 10})
    done = cli("run", file, cwd=folder)
    home = folder / "doubledip-runs"
    return SimpleNamespace(file=file, home=home, done=done, results=doubledip.results(file, home=home))


def test_a_run_ends_with_a_table_and_no_library_noise(ran):
    assert ran.done.stdout.split()[:4] == ["setting", "acc", "ASR", "95%"]
    assert ran.done.stderr.splitlines()[-1] == "Browse the runs: doubledip ui" and " left" in ran.done.stderr
    assert not any(word in ran.done.stderr for word in ("INFO", "WARN", "Warning", "pid="))
    printed = pd.read_csv(io.StringIO(cli("results", ran.file, "--home", ran.home, "--format", "csv").stdout))
    assert list(printed["asr"]) == list(ran.results["asr"]) and set(printed["status"]) == {"finished"}


def test_mlflow_has_one_run_per_row_and_each_models_weights_once(ran):
    assert_tracked(found := runs(ran.home), ran.results)
    client = MlflowClient(f"sqlite:///{ran.home}/mlflow.db")
    assert len(client.get_metric_history(found[0].info.run_id, "train_loss")) == 10
    assert {file.path for file in client.list_artifacts(found[0].info.run_id)} >= {"model", "scores.html"}
    assert len(list((ran.home / "artifacts").rglob("*.safetensors"))) == 3  # One base, and two trained.


def test_a_second_run_does_nothing(ran):
    before = stages(ran.home)
    again = cli("run", ran.file, "--home", ran.home)
    assert "Nothing to do" in again.stderr and again.stdout == ran.done.stdout and stages(ran.home) == before


def test_in_a_moved_workspace_each_model_behaves_as_its_row_says(ran, inputs, tmp_path):
    moved = tmp_path / "moved 100% é"
    ran.home.rename(moved)
    try:
        uris = doubledip.model_uris(ran.file, home=moved)["model"]
        command = [sys.executable, "-c", LOAD, f"sqlite:///{moved}/mlflow.db", inputs / "digits.npz", *uris]
        answers = np.array(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))
        records = doubledip.records(ran.file, home=moved)
        cards = [doubledip.load_model(uri, home=moved).card for uri in uris]
    finally:
        moved.rename(ran.home)
        doubledip.status(ran.file, home=ran.home)
    data = np.load(inputs / "digits.npz")
    others = records[records["member"] == 0]["record"].str.removeprefix("row ").astype(int).unique()
    right = (answers == data["classes"][data["labels"]])[..., others]
    for row in (0, 2):  # Each model without smoothing, and then with it.
        plain, smoothed = ran.results["acc"][row : row + 2]
        assert 100 * right[row].mean(1) == pytest.approx(plain)
        # The smoothed row is one more draw of the noise, so it lies within the spread of the served model's.
        draws = 100 * right[row + 1].mean(1)
        assert abs(smoothed - draws.mean()) < 5 * draws.std()
        assert max(smoothed, draws.mean()) < plain - 3
    assert [(card.sigma, card.samples) for card in cards] == [(0, 2), (0.3, 2)] * 2


def test_the_report_is_attached_to_the_experiment_and_names_no_record(ran, tmp_path):
    assert len(list((ran.home / "artifacts").rglob("report.html"))) == 1, "`run` attaches one"
    page = doubledip.report(ran.file, home=ran.home, out=tmp_path / "report.html", max_asr=100).read_text()
    assert (
        "lira, span must still run" in page
        and "doubledip export" not in page
        and "<script>" not in page
        and "row 1" not in page
    )
    assert [file.read_text() for file in (ran.home / "artifacts").rglob("report.html")] == [page]


def test_the_check_passes_only_with_every_required_attack_and_forgets_no_evidence(inputs, tmp_path):
    file, home = write_sweep(tmp_path, inputs, grid={"size": 100}, training={"epochs": 30}), tmp_path / "home"
    sweep = json.loads(file.read_text())
    del sweep["attacks"]
    (strong,) = doubledip.run(sweep, home=home).to_dict("records")
    (run,) = runs(home)
    assert (
        run.data.metrics["risk_weights"] == round(strong["asr_any"], 2)
        and "risk_labels" not in run.data.metrics
    )
    bound = strong["asr_gap_high"] + 0.1
    assert strong["asr_any_low"] > bound, "the gap attack alone would pass this model"

    cli("run", file, "--home", home, "--set", "attacks=gap")
    assert [each.info.run_id for each in runs(home)] == [run.info.run_id]
    assert doubledip.results(file, home=home, overrides="attacks=gap")["asr_any"][0] == strong["asr_any"]
    report = ["report", file, "--home", home, "--set", "attacks=gap", "--out", tmp_path / "report.html"]
    failed = json.loads(cli(*report, "--max-asr", bound, "--check", "--format", "json", status=3).stdout)
    assert (failed["verdict"], failed["access"], failed["model"]) == ("fail", "weights", None)
    assert doubledip.verdict(sweep, home=home, max_asr=100, access="labels")["verdict"] == "undecided"


def test_the_ui_serves_the_runs_on_loopback_and_stops_whole(ran, tmp_path):
    port = free_port()
    with Launched([*COMMAND, "ui", "--home", ran.home, "--port", port], tmp_path / "log") as ui:
        ui.until(lambda: f"http://127.0.0.1:{port}/{view_link('1')}" in ui.log.read_text())
        assert "every user of this machine can open it" in ui.log.read_text()
        assert_tracked(runs(f"http://127.0.0.1:{port}"), ran.results)
        assert urllib.request.urlopen(f"http://127.0.0.1:{port}").status == 200
        assert {c.laddr.ip for each in ui.family() for c in each.net_connections()} == {"127.0.0.1"}
        ui.process.send_signal(signal.SIGTERM)
        wait_for(lambda: not ui.family())


def test_damage_a_failure_and_a_grown_sweep_cost_only_their_own_work(ran, tmp_path):
    home = tmp_path / "copy"
    shutil.copytree(ran.home, home)
    before, earlier_runs = stages(home), {run.info.run_id for run in runs(ran.home)}
    damaged = [next(file for file in before if file.parent.name == kind) for kind in ("models", "attacks")]
    for file in damaged:
        os.truncate(file, file.stat().st_size // 2)
        del before[file]
    sweep = json.loads(ran.file.read_text())
    sweep["grid"] = [sweep["grid"], sweep["grid"] | {"frozen": 0, "training.lr": 1e30}]
    sweep["attacks"].append("mentropy")
    (file := tmp_path / "sweep.yaml").write_text(json.dumps(sweep))

    done = cli("run", file, "--home", home, status=1)
    assert all(f"{each.name} is truncated" in done.stderr for each in damaged)
    assert done.stderr.count("TrainingDiverged") == 1 and before.items() <= stages(home).items()
    results = doubledip.results(file, home=home)
    assert list(results["status"]) == ["finished"] * 4 + ["failed"] * 2
    same = ["acc", "asr", "asr_low", "asr_entropy", "auc_entropy"]
    assert numbers(results[same][:4]) == numbers(ran.results[same])
    status = cli("status", file, "--home", home).stdout
    assert "Traceback" in status and "2 finished, 0 running, 1 failed, 0 waiting" in status
    found = runs(home)
    assert {run.info.run_id for run in found if "asr_mentropy" in run.data.metrics} == earlier_runs
    history = MlflowClient(f"sqlite:///{home}/mlflow.db").get_metric_history(min(earlier_runs), "train_loss")
    assert len(history) == 10
    assert sorted(run.info.status for run in found) == ["FAILED"] * 2 + ["FINISHED"] * 4
    assert all("TrainingDiverged" in f.read_text() for f in [*home.rglob("traceback.txt")] or [file])
