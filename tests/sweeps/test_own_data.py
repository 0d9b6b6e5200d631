"""Published data from end to end: `data`, `plan`, a trial, and the released model."""

import json
import time

import numpy as np
import pytest
from harness import cli, run_bare, write_sweep
from PIL import Image

import doubledip
from doubledip.models.file_format import ModelFile
from doubledip.pipeline.release import release
from doubledip.pipeline.split import Split
from doubledip.serving.folder import save
from doubledip.storage.workspace import Workspace
from doubledip.sweep.sweep import Sweep

LABELS = ["02", "10"] * 30


@pytest.fixture
def scans(tmp_path):
    """60 files of 12 bits, dark or bright by class, of 30 patients. The last 20 are the test set."""
    (tmp_path / "scans/png").mkdir(parents=True)
    lines = ["patient_id,image_id,shade,site,split"]
    for row, label in enumerate(LABELS):
        pixels = np.random.default_rng(row).integers(0, 1000, (20, 20), dtype=np.uint16) + 3000 * (row % 2)
        Image.fromarray(pixels).save(tmp_path / f"scans/png/x{row}.png")
        # A quarter of the test set is labelled wrongly, so that its accuracy differs from any other.
        label = LABELS[row - 1] if row >= 55 else label
        lines.append(f"p{row // 2},x{row},{label},north,{'train' if row < 40 else 'test'}")
    (tmp_path / "scans/data.csv").write_text("\n".join(lines))
    return tmp_path / "scans"


def test_the_data_command(tmp_path, scans):
    assert '"patient_id", "image_id", "shade"' in cli("data", scans, status=2, cwd=tmp_path).stderr
    facts = json.loads(
        cli("data", scans, "--set", "label_column=shade", "--format", "json", cwd=tmp_path).stdout
    )
    expected = {"images": 40, "classes": {"02": 20, "10": 20}, "groups": 20, "copies": 0, "test_images": 20}
    assert {key: facts[key] for key in expected} == expected
    assert (facts["bits"], facts["warnings"]) == (12, [])
    assert not (tmp_path / "doubledip-runs").exists()


@pytest.mark.parametrize(
    ("settings", "overrides"),
    [
        ({"datasets": {"./scans/data.csv": {"label_column": "shade"}}}, []),
        ({"label_column": "shade"}, []),
        ({}, ["label_column=shade"]),
        (
            {"datasets": {"./scans/data.csv": {"label_column": "shade"}}},
            ["datasets../scans/data.csv.bits=12"],
        ),
        ({"label_column": "site"}, ["datasets../scans/data.csv.label_column=shade"]),
    ],
)
def test_plan_takes_the_columns_and_shows_what_was_read(tmp_path, inputs, scans, settings, overrides):
    file = write_sweep(
        tmp_path,
        inputs,
        grid={"dataset": "./scans/data.csv", "size": 16, "backbone": "resnet18"},
        weights={},
        **settings,
    )
    shown = doubledip.plan(file, format="table", overrides=overrides, home=tmp_path / "home")
    for part in ("02 (20), 10 (20)", "groups: 20, by patient_id", "0 exact, 0 near", "test set: 20 images"):
        assert part in shown


def test_a_model_is_trained_tested_and_served_on_the_data_as_it_is(tmp_path, inputs, scans):
    grid, home = {"dataset": "scans", "size": 16}, tmp_path / "home"
    file = write_sweep(
        tmp_path, inputs, grid=grid, label_column="shade", image_size=16, training={"epochs": 30}
    )
    (row,) = run_bare(file, home).to_dict("records")
    assert (row["acc"], row["acc_test"]) == (100, 75)
    assert "100.0 (75.0)" in doubledip.results(file, format="table", home=home)

    records = doubledip.records(file, home=home)
    numbers = records["record"].str.extract(r"x(\d+)\.png")[0].astype(int)
    assert numbers.max() < 40
    assert not set(numbers[records["member"] == 1] // 2) & set(numbers[records["member"] == 0] // 2)

    sweep = Sweep(file, Workspace(home))
    (trial,), store = sweep.trials, sweep.store
    assert len(np.unique(Split.from_bytes(store.require(trial.target.split)).images)) > 1000
    trained, catalog = ModelFile(store.require(trial.target.name)), sweep.inputs.data(trial.settings).catalog
    base = store.require(trial.target.weights)
    save(release(trial.target, trained, lambda: base, catalog, sigma=0, samples=1), tmp_path / "model")
    files = [scans / f"png/x{number}.png" for number in range(40, 44)]
    assert doubledip.predict(tmp_path / "model", files, home=home).tolist() == ["02", "10"] * 2


def test_an_image_size_that_cannot_fit_is_refused_by_plan(tmp_path, inputs):
    np.savez(
        tmp_path / "many.npz",
        images=np.random.default_rng(0).integers(0, 256, (40_000, 2, 2, 3), np.uint8),
        labels=np.arange(40_000) % 2,
    )
    grid = {"dataset": "many.npz", "size": 19_000, "backbone": "resnet18"}
    file = write_sweep(tmp_path, inputs, grid=grid, weights={}, image_size=2048)
    with pytest.raises(doubledip.InputError, match=r"image_size: .* GB of memory"):
        doubledip.plan(file, home=tmp_path / "home")


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(10)),
        "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 10}]}}\n" for n in range(10)),
        "grid: &loop [*loop]",
        "grid: " + "[" * 600 + "]" * 600,
    ],
    ids=["lists", "merges", "loop", "depth"],
)
def test_yaml_that_would_expand_without_end_is_refused_at_once(tmp_path, text):
    (tmp_path / "sweep.yaml").write_text(text)
    began = time.process_time()
    with pytest.raises(doubledip.InputError, match=r"aliases|nested too deeply"):
        doubledip.plan(tmp_path / "sweep.yaml", home=tmp_path / "home")
    assert time.process_time() - began < 3
