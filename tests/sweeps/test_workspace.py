"""The workspace stays private and whole, wherever it lies and whatever has happened to it."""

import contextlib
import os
import shutil
import stat
import subprocess
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from harness import TINY, assert_tracked, run_here, runs, write_sweep

import doubledip
from doubledip import InputError
from doubledip.storage.workspace import Workspace


def open_to_others(folder):
    """The files that another user of the machine could read."""
    if not folder.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH):
        return []
    files = [each.name for each in folder.iterdir() if each.is_file() and each.stat().st_mode & 0o044]
    return files + [name for each in folder.iterdir() if each.is_dir() for name in open_to_others(each)]


@pytest.fixture(scope="module")
def ran(tmp_path_factory, inputs):
    """In a folder that was there before, holds other files, and has a name that URIs would misread."""
    folder = tmp_path_factory.mktemp("ran")
    (home := folder / "my%20runs?x#1").mkdir()
    home.chmod(0o755)
    file = write_sweep(home, inputs, grid={"frozen": [0, "head"]})
    return SimpleNamespace(file=file, home=home, results=run_here(file, home))


@pytest.fixture
def copy(ran, tmp_path):
    return shutil.copytree(ran.home, tmp_path / "copy")


def assert_models_work(file, home, inputs):
    images = np.load(inputs / "digits.npz")["images"][:3]
    uris = doubledip.model_uris(file, home=home)["model"]
    assert [len(doubledip.predict(uri, images, home=home)) for uri in uris] == [3, 3]


def test_nothing_is_written_outside_a_workspace_with_escapes_in_its_path(ran, inputs):
    assert_tracked(runs(Workspace(ran.home).tracking_uri), ran.results)
    assert_models_work(ran.file, ran.home, inputs)
    assert list(ran.home.parent.iterdir()) == [ran.home]


def test_in_a_folder_that_holds_other_files_only_those_stay_open(ran):
    assert sorted(open_to_others(ran.home)) == [".gitignore", "sweep.yaml"]
    assert "/store\n" in (ran.home / ".gitignore").read_text()


def test_a_copy_that_lost_its_permissions_is_closed_again(ran, copy):
    (copy / "sweep.yaml").unlink()
    subprocess.run(["chmod", "-R", "a+rX", copy], check=True)
    assert "mlflow.db" in open_to_others(copy)
    doubledip.status(ran.file, home=copy)
    assert stat.S_IMODE(copy.stat().st_mode) == 0o700


@pytest.mark.parametrize("exists", [True, False])
def test_a_store_elsewhere_is_private_too(tmp_path, inputs, exists):
    from doubledip.sweep.staging import stage
    from doubledip.sweep.sweep import Sweep

    if exists:
        (tmp_path / "store").mkdir()
        (tmp_path / "store").chmod(0o755)
    # What is found out about a timm backbone is stored before anything else.
    sweep = Sweep(write_sweep(tmp_path, inputs), Workspace(tmp_path / "home", tmp_path / "store"), fetch=True)
    assert sweep.trials[0].settings.backbone == TINY
    stage(sweep.inputs, sweep.state)
    assert list(tmp_path.glob("store/splits/*"))
    assert open_to_others(tmp_path / "store") == ["format.json"] * exists


def test_weights_lie_on_the_disk_once(ran):
    weights = sum(file.stat().st_size for file in ran.home.glob("artifacts/*/weights/*.safetensors"))
    files = [*ran.home.glob("artifacts/*/weights/*"), *ran.home.glob("store/[mw]*/*")]
    on_disk = sum({file.stat().st_ino: file.stat().st_size for file in files}.values())
    assert weights > 10**6 and weights < on_disk < 1.05 * weights


def test_without_hard_links_the_backbone_is_still_uploaded_once(tmp_path, inputs, monkeypatch):
    tried = []

    def refuse(link, copy):
        tried.append(copy)
        raise PermissionError

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    file = write_sweep(tmp_path, inputs, grid={"defense": ["none", "l2"]})
    run_here(file, tmp_path / "home")
    assert len(tried) == len(set(tried)) == 3
    assert_models_work(file, tmp_path / "home", inputs)


@pytest.mark.parametrize("deleted", ["artifacts", "artifacts/*/weights", "artifacts/*/" + "?" * 32])
def test_deleted_artifacts_are_made_again_under_the_same_uris(ran, inputs, deleted):
    uris = doubledip.model_uris(ran.file, home=ran.home)["model"]
    for folder in list(ran.home.glob(deleted)):
        shutil.rmtree(folder)
    doubledip.run(ran.file, home=ran.home)
    assert list(doubledip.model_uris(ran.file, home=ran.home)["model"]) == list(uris)
    assert_models_work(ran.file, ran.home, inputs)
    test_weights_lie_on_the_disk_once(ran)


def test_damage_to_shared_weights_is_mended_in_mlflow_too(ran, inputs):
    for file in ran.home.glob("artifacts/*/weights/*.safetensors"):
        os.truncate(file, 100)
    assert set(doubledip.status(ran.file, home=ran.home)["status"]) == {"waiting"}
    run_here(ran.file, ran.home)
    assert_models_work(ran.file, ran.home, inputs)
    test_weights_lie_on_the_disk_once(ran)
    ran.results = doubledip.results(ran.file, home=ran.home)  # The attacks' durations are new.


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 3], lambda data: b"text" * 999])
def test_a_damaged_database_is_named_and_its_remedy_works(ran, copy, damage):
    (copy / "mlflow.db").write_bytes(damage((copy / "mlflow.db").read_bytes()))
    with pytest.raises(InputError, match=r"mlflow\.db.*damaged, so delete it"):
        doubledip.run(ran.file, home=copy)
    (copy / "mlflow.db").unlink()
    doubledip.run(ran.file, home=copy)
    assert_tracked(runs(copy), ran.results)


@contextlib.contextmanager
def read_only(folder):
    """Permissions do not hold for root."""
    root = os.geteuid() == 0
    lock = ["mount", "--bind", "-o", "ro", folder, folder] if root else ["chmod", "-R", "a-w", folder]
    if subprocess.run(lock).returncode:
        pytest.skip("this root user may not mount")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder] if root else ["chmod", "-R", "u+w", folder], check=True)


def test_a_read_only_workspace_can_be_read_and_refuses_to_run(ran, copy, tmp_path):
    for catalog in copy.glob("cache/*.catalog"):
        catalog.unlink()
    with read_only(copy):
        assert doubledip.results(ran.file, home=copy).equals(ran.results)
        assert len(doubledip.model_uris(ran.file, home=copy)) == 2
        assert doubledip.report(ran.file, home=copy, out=tmp_path / "report.html").is_file()
        with pytest.raises(InputError, match="read-only"):
            doubledip.run(ran.file, home=copy)


def test_in_the_wrong_folder_nothing_is_made_or_overwritten(ran, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (report := tmp_path / "report.html").write_text("the real report")
    for verb in (doubledip.plan, doubledip.status, doubledip.results, doubledip.model_uris):
        verb(ran.file)
    for verb in (doubledip.report, doubledip.resume):
        with pytest.raises(InputError, match="never started"):
            verb(ran.file)
    assert list(tmp_path.iterdir()) == [report] and report.read_text() == "the real report"


def test_a_driver_runs_in_a_long_temporary_folder_and_stops_when_it_loses_its_claim(
    inputs, tmp_path, monkeypatch
):
    (scratch := tmp_path / ("job" * 20)).mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", None)
    home, over = tmp_path / "home", threading.Event()
    file = write_sweep(tmp_path, inputs, training={"epochs": 10**6}, resources={"cpu": 1})

    def take_over():
        while not over.wait(0.1):
            for claim in home.glob("store/leases/*/[!.]*"):
                if b"starting" in claim.read_bytes() or b"training" in claim.read_bytes():
                    claim.unlink()

    threading.Thread(target=take_over, daemon=True).start()
    try:
        with pytest.raises(InputError, match="lost its claim"):
            doubledip.run(file, home=home)
    finally:
        over.set()
    assert list(doubledip.status(file, home=home)["status"]) == ["waiting"]


def test_plan_bounds_the_disk_space_that_a_run_takes(ran, tmp_path):
    planned = doubledip.plan(ran.file, home=tmp_path / "new")["disk_bytes"].sum()
    files = [*ran.home.glob("store/**/*"), *ran.home.glob("artifacts/**/*")]
    taken = sum({file.stat().st_ino: file.stat().st_size for file in files if file.is_file()}.values())
    assert taken < planned < 1.5 * taken
    assert "Expected disk space: up to" in doubledip.plan(ran.file, home=tmp_path / "new", format="table")
    assert not doubledip.plan(ran.file, home=ran.home)["disk_bytes"].any()
