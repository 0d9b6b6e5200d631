"""What a user stored in format 1 still opens. The release that wrote it is taken from git and run."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from harness import runs, write_sweep

import doubledip

RELEASE = "273e0fc"
WRITE = """
import sys, doubledip, numpy as np
assert doubledip.__file__.startswith(sys.argv[1])
doubledip.run("sweep.yaml").to_json("results.json", double_precision=15)
doubledip.records("sweep.yaml").to_json("records.json", double_precision=15)
uris = doubledip.model_uris("sweep.yaml")["model"]
uris.to_json("uris.json")
models = [doubledip.load_model(doubledip.export(uris[row], f"export{row}")) for row in range(0, len(uris), 2)]
images = np.load(sys.argv[2])["images"]
labels, scores = zip(*((model.predict(images), model.probabilities(images)) for model in models))
np.savez("answers.npz", labels=labels, scores=scores)
"""


@pytest.fixture(scope="module")
def old(tmp_path_factory, inputs):
    folder, source = tmp_path_factory.mktemp("format1"), tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode and not os.environ.get("CI"):
        pytest.skip("this copy has no git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(source, filter="data")
    own = shutil.copytree(inputs, folder / "inputs")
    file = write_sweep(folder, own, smoothing={"sigma": [0, 0.1], "samples": 2}, records=4, references=4)
    sweep = json.loads(file.read_text())
    del sweep["attacks"]  # The default attacks.
    heads = sweep["grid"] | {
        "defense": ["hamp", "crossfit", {"dp": 8}],
        "attacks": [{"rmia": 2}, {"hsj": 10}],
    }
    body = sweep["grid"] | {"defense": {"crossfit": {"folds": 2}}, "frozen": 30, "attacks": ["rmia", "noise"]}
    file.write_text(json.dumps(sweep | {"grid": [sweep["grid"], heads, body]}))
    command = [sys.executable, "-c", WRITE, source, inputs / "digits.npz"]
    subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(source)}, check=True)
    return SimpleNamespace(folder=folder, file=file, home=folder / "doubledip-runs", data=own / "digits.npz")


def test_its_rows_and_records_are_the_same(old):
    # What this and the next test find has been through `clean`. Only the reference models and the attacks'
    # raw measurements go, which today's methods cannot use.
    cleaned = doubledip.clean(home=old.home)
    assert cleaned["store"].keys() == {"models", "attacks"} and not cleaned["runs"] + cleaned["notes"]
    then, now = pd.read_json(old.folder / "results.json"), doubledip.results(old.file, home=old.home)
    assert set(then["status"]) == {"finished"} and set(now["status"]) == {"outdated"}
    figures = list(then)[list(then).index("status") + 1 :]
    pd.testing.assert_frame_equal(now[figures].astype(float), then[figures].astype(float))
    then, now = pd.read_json(old.folder / "records.json"), doubledip.records(old.file, home=old.home)
    same = ["record", "member", "gap", "lira", "hsj"]
    pd.testing.assert_frame_equal(now[same], then[same], check_dtype=False)


def test_its_models_and_exports_give_the_same_answers(old, inputs):
    images, answers = np.load(inputs / "digits.npz")["images"], np.load(old.folder / "answers.npz")
    uris = list(doubledip.model_uris(old.file, home=old.home)["model"])
    assert uris == list(json.loads((old.folder / "uris.json").read_text()).values())
    for row, labels, scores in zip(range(0, 10, 2), answers["labels"], answers["scores"], strict=True):
        for source in (uris[row], old.folder / f"export{row}"):
            model = doubledip.load_model(source, home=old.home)
            assert (model.predict(images) == labels).all()
            np.testing.assert_allclose(model.probabilities(images), scores, atol=1e-4)


def test_its_outdated_rows_get_a_report_that_passes_none_of_them(old, tmp_path):
    page = doubledip.report(old.file, home=old.home, out=tmp_path / "report.html", max_asr=100).read_text()
    assert "10 outdated" in page and "Do not release" in page
    assert {run.data.tags["verdict"] for run in runs(old.home)} == {"undecided"}
    assert [file.read_text() for file in old.home.rglob("report.html")] == [page]


def test_run_replaces_an_outdated_row_and_keeps_the_others_and_the_old_model(old, inputs):
    uri = doubledip.model_uris(old.file, home=old.home)["model"][0]
    sweep = json.loads(old.file.read_text())
    doubledip.run(sweep | {"grid": sweep["grid"][0]}, home=old.home)
    assert list(doubledip.results(old.file, home=old.home)["status"]) == ["finished"] * 2 + ["outdated"] * 8
    assert doubledip.model_uris(old.file, home=old.home)["model"][0] != uri
    tags = {run.info.run_id: run.data.tags["status"] for run in runs(old.home)}
    assert tags[uri.split("/")[1]] == "outdated"
    labels = doubledip.predict(uri, np.load(inputs / "digits.npz")["images"], home=old.home)
    assert (labels == np.load(old.folder / "answers.npz")["labels"][0]).all()


def test_clean_keeps_the_outdated_rows_until_an_image_is_withdrawn(old):
    assert len(doubledip.clean(home=old.home)["runs"]) == 2, "those that the last test replaced"
    assert list(doubledip.results(old.file, home=old.home)["status"]) == ["finished"] * 2 + ["outdated"] * 8
    assert len(doubledip.model_uris(old.file, home=old.home)) == 10
    data = dict(np.load(old.data))
    np.savez(old.data, **data | {name: data[name][1:] for name in ("images", "labels")})
    assert doubledip.clean(home=old.home)["withdrawn"] == {str(old.data): 1}
    assert not [*old.home.glob("store/[mc]*/*"), *old.home.glob("store/splits/*"), *runs(old.home)]
    assert not list(old.home.rglob("*.safetensors"))
