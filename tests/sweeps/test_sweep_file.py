import json
import subprocess
import sys

import numpy as np
import pytest
from harness import cli

import doubledip
from doubledip import InputError
from doubledip.storage.workspace import Workspace
from doubledip.sweep.jobs import jobs_left
from doubledip.sweep.sweep import Sweep

GRID = "grid: {backbone: resnet18, dataset: digits, size: 100}\n"


def grid(**changes):
    return f"grid: {json.dumps({'backbone': 'resnet18', 'dataset': 'digits', 'size': 100} | changes)}\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("sweeps")


@pytest.fixture
def opened(folder):
    def open_sweep(text, *overrides, fetch=False):
        (folder / "sweep.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Sweep(folder / "sweep.yaml", Workspace(folder / "home"), overrides, fetch=fetch)

    return open_sweep


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GRID + "atacks: [gap]", ["atacks", 'did you mean "attacks"']),
        (GRID + "epochs: 3", ["epochs", '"training.epochs"']),
        (GRID + "training: {epoch: 3}", ["training.epoch:", '"training.epochs"']),
        (GRID + "training: 3", ["training:", "section"]),
        (GRID + "attacks: [hjs]", ["attacks:", '"hsj"']),
        (GRID + "attacks: [{hsj: {querys: 5}}]", ["attacks:", '"queries"']),
        (GRID + "attacks: [hsj, {hsj: 50}]", ["attacks:", "keep one"]),
        (GRID + "smoothing: {sigma: [0, -0.1]}", ["smoothing.sigma:", "-0.1", "use 0"]),
        (GRID + "smoothing: {sigma: .nan}", ["smoothing.sigma:"]),
        (GRID + "threshold: shaddow", ["threshold:", '"shadow"']),
        (GRID + "records: 5\nrecords: 6", ["line 3", '"records"', "keep one"]),
        (GRID + "records: true", ["records:"]),
        (GRID + "training: {lr: 1}\ntraining.lr: 2", ["training.lr", "twice"]),
        (GRID + "weights: {resnet81: w.pt}", ["weights.resnet81", '"resnet18"']),
        (GRID + "weights: {resnet18: none.pt}", ["weights.resnet18", "none.pt"]),
        (grid(backbone="resnet81"), ["grid.backbone:", '"resnet18"']),
        (grid(dataset="cifar1O"), ["grid.dataset:", '"cifar10"']),
        (grid(defense="selina"), ["grid.defense:", '"selena"']),
        (grid(frozen=[0, 70]), ["grid.frozen:", "62 layers", "0 to 60"]),
        (grid(size=1000), ["grid.size:", "at most 898"]),
        (grid(size=500, threshold="shadow"), ["grid.size:", "shadow", "at most 449"]),
        (grid(size=0), ["grid.size:"]),
        (grid(seed=[]), ["grid.seed:", "empty"]),
        (grid(backbone="facenet", resolution=32), ["grid.resolution:", "75"]),
        (grid(seed=list(range(400)), size=list(range(2, 302))), ["120,000 trials", "100,000"]),
        ("grid: {backbone: resnet18, dataset: digits}", ["grid.size:", "required"]),
        ("", ["not a sweep"]),
        ("grid: [", ["line"]),
    ],
)
def test_bad_input_names_the_file_the_field_and_the_remedy(opened, text, words):
    with pytest.raises(InputError) as raised:
        opened(text).plan()
    assert all(word in str(raised.value) for word in ["sweep.yaml: ", *words]), raised.value


@pytest.mark.parametrize(
    ("text", "word"),
    [
        (grid(frozen=70), "grid.frozen"),
        (grid(backbone="timm/test_resnet"), "cannot be fetched"),
        (grid(frozen="scratch") + "attacks: [{art: {attack: HopSkipJumpp}}]", '"HopSkipJump"'),
    ],
)
def test_run_exits_2_before_any_training(tmp_path, monkeypatch, text, word):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    (tmp_path / "bad.yaml").write_text(text)
    done = cli("run", "bad.yaml", status=2, cwd=tmp_path)
    assert "error: bad.yaml: " in done.stderr and word in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "doubledip-runs/store/models").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_exponent_is_a_number_however_the_file_was_saved(opened, encoding):
    text = grid(defense=[{"l2": 0.001}]).replace("0.001", "1e-3") + "training: {lr: 1e-3}\r\n"
    (trial,) = opened(text.encode(encoding)).trials
    assert (trial.settings.training.lr, trial.params["defense"]) == (0.001, "l2(0.001)")


def test_parts_of_a_grid_are_joined_and_their_settings_become_columns(opened):
    text = """
    grid:
      - {backbone: resnet18, dataset: digits, size: 50, frozen: [50%, head], training: {lr: [0.1, 0.2]}}
      - {backbone: resnet18, dataset: digits, size: 50, frozen: head, training.lr: 0.2, smoothing.sigma: 0.1}
    """
    lines = [(line["frozen_layers"], line["training.lr"], line["sigma"]) for line in opened(text).plan()]
    assert lines == [(31, 0.1, [0]), (31, 0.2, [0]), (60, 0.1, [0]), (60, 0.2, [0, 0.1])]


def test_set_wins_over_the_file_and_its_grid(opened):
    sweep = opened(
        grid(**{"training.epochs": 900}), "training.epochs=2", "grid.seed=[0,1]", "attacks=bim,hsj"
    )
    lines = [(line["seed"], line["epochs"], line["attacks"]) for line in sweep.plan()]
    assert lines == [(0, 2, ["gap", "bim", "hsj"]), (1, 2, ["gap", "bim", "hsj"])]


def test_python_overrides_may_be_ranges_and_arrays(tmp_path):
    plan = doubledip.plan(
        "quickstart", home=tmp_path, overrides={"seed": range(2), "size": np.array([50, 60])}
    )
    assert set(zip(plan["seed"], plan["size"], strict=True)) == {(0, 50), (0, 60), (1, 50), (1, 60)}


def test_the_split_does_not_move_with_the_model_or_the_attacks(opened):
    text = grid(backbone=["resnet18", "vgg19"], defense=["none", "selena"], records=[5, 50], seed=[0, 1])
    assert len({(trial.settings.seed, trial.target.split) for trial in opened(text).trials}) == 2


def test_rows_about_one_model_share_one_job(opened):
    (job,) = jobs_left(opened(grid(frozen=["head", 60], threshold=["direct", "shadow"])).state)
    assert len(job.trials) == 4


def test_resume_refuses_a_sweep_that_was_never_started(tmp_path):
    with pytest.raises(InputError, match="never started"):
        doubledip.resume("quickstart", home=tmp_path)


def test_looking_at_a_sweep_imports_no_heavy_library_and_downloads_nothing(tmp_path):
    code = """
import sys, doubledip
from doubledip.sweep.sweep import Sweep
from doubledip.storage.workspace import Workspace
sweep = Sweep("paper/table3", Workspace())
assert len(sweep.plan()) == len(sweep.status()) == len(sweep.rows()) == 32
for verb in (doubledip.plan, doubledip.status, doubledip.results):
    assert "resnet18" in verb("paper/table3", format="table")
assert not {"torch", "ray", "mlflow", "art", "scipy", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and file.name != ".gitignore"]
