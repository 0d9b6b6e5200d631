"""`protect`, and the folder that it releases."""

import base64
import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from harness import TINY, runs
from PIL import Image

import doubledip
from doubledip.defenses.privacy import noise, sums
from doubledip.errors import InputError
from doubledip.models.catalog import Architecture
from doubledip.models.file_format import CARD_FILE
from doubledip.protecting.images import read_alone
from doubledip.protecting.inputs import open_training
from doubledip.protecting.settings import ProtectSettings

CLASSES = np.array(["<script>", "=1+1"])


def pictures(count, seed, side=12):
    """Noise that is redder in one class and bluer in the other."""
    labels, rng = np.arange(count) % 2, np.random.default_rng(seed)
    images = rng.integers(0, 150, (count, side, side, 3)) + 100 * np.eye(3)[2 * labels][:, None, None]
    return images.astype(np.uint8), CLASSES[labels]


def write_folder(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / label / f"{folder.name}{number}.png")
    return folder


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def protect(inputs):
    tiny = {"backbone": TINY, "weights": inputs / "tiny.safetensors", "resolution": 16, "folds": 3}
    return lambda *given, **more: doubledip.protect(*given, overrides=tiny, **more)


@pytest.fixture(autouse=True)
def _repeatable_noise(monkeypatch):
    monkeypatch.setattr(noise, "urandom", np.random.default_rng(0).bytes)


@pytest.fixture(scope="module")
def made(protect, tmp_path_factory):
    """Its test set has 20 wrong labels among 100 new images, and 5 training images."""
    folder, (images, labels), (new, answers) = (
        tmp_path_factory.mktemp("made"),
        pictures(200, 0),
        pictures(100, 1),
    )
    test = np.concatenate([new, images[:5]]), np.concatenate([answers[1:21], answers[20:], labels[:5]])
    return protect((images, labels), folder / "model", test=test, home=folder / "home"), folder


def test_it_reports_the_proof_and_the_accuracy_of_the_released_model(made):
    found, folder = made
    images, labels = pictures(100, 1)
    answers = doubledip.predict(found["model"], images)
    assert np.mean(answers == labels) > 0.95 and found["useful"]
    assert found["acc"] == pytest.approx(100 * np.mean(answers == [*labels[1:21], *labels[20:]]))
    assert (
        found["measured_on"].startswith("on 100 test images, leaving out 5") and found["acc_baseline"] == 50
    )
    assert (found["asr_proven"], found["epsilon"], found["delta"]) == pytest.approx(
        (60, 2.0229, 1e-5), rel=1e-4
    )
    assert list(found["alternatives"]) == ["--max-asr 55", "--max-asr 70", "--max-asr 80", "twice the data"]
    report = folder / "model.private-report.html"
    assert f"{found['acc']:.1f}% of new images" in report.read_text() and report.stat().st_mode & 0o077 == 0
    page = (folder / "model/model-card.html").read_text(encoding="utf-8")
    assert (
        "at most 60%" in page and "only 64%" in page and "&lt;script&gt;" in page and "<script>" not in page
    )


def test_audit_takes_its_folder_with_its_own_backbone_and_sees_through_a_way_of_answering(made, tmp_path):
    def audit(folder):
        return doubledip.audit(folder, pictures(200, 0), pictures(200, 2), max_asr=60)

    plain = audit(made[0]["model"])
    assert plain.verdict["verdict"] == "pass" and plain.verdict["acc_members"] > 95
    card = shutil.copytree(made[0]["model"], tmp_path / "ranks") / CARD_FILE
    card.write_text(json.dumps(json.loads(card.read_text()) | {"defense": {"hamp": {}}}))
    findings = pd.DataFrame(audit(card.parent).rows[0].details["findings"]).set_index(["answers", "attack"])
    assert findings["asr"]["logits", "entropy"] == pytest.approx(plain.results["asr_entropy"][0])


def test_it_is_logged_to_a_named_workspace(made, tmp_path):
    found, folder = made
    (run,) = runs(folder / "home", "protect")
    assert run.data.metrics["asr_proven"] == found["asr_proven"] and run.info.status == "FINISHED"
    exported = doubledip.export(found["model_uri"], tmp_path / "again", home=folder / "home")
    assert contents(exported) == contents(folder / "model")


def test_records_reach_an_export_only_through_the_clipped_sums(protect, tmp_path, monkeypatch):
    monkeypatch.setattr(noise, "urandom", lambda count: np.random.default_rng(count).bytes(count))
    monkeypatch.setattr(sums.PrivateSums, "clipped", lambda _, a, b, w: torch.ones(a.shape[1], b.shape[1]))
    first = write_folder(tmp_path / "first", *pictures(30, 0))
    # Other pixels, names, sizes, depths and class sizes, and a near-copy.
    images, labels = pictures(41, 1, side=40)
    second = write_folder(tmp_path / "second", [*images, images[0] ^ 1], [*labels, labels[0]])
    Image.fromarray(images[0, :9, :, 0].astype(np.uint16) * 16).save(second / labels[1] / "deep.png")
    assert doubledip.describe_data(second)["near_copies"] == 1
    for data in (first, second):
        protect(data, data.with_suffix(".model"))
    assert contents(tmp_path / "first.model") == contents(tmp_path / "second.model")


def test_an_odd_image_changes_no_other_image(tmp_path):
    def read():
        dataset = open_training(folder, ProtectSettings(), tmp_path / "cache")
        network = Architecture(backbone="dinov2", classes=2, resolution=28, frozen=174)
        images = read_alone(dataset, network, ProtectSettings())
        return dict(zip(dataset.names(range(len(images))), images / np.iinfo(images.dtype).max, strict=True))

    images, labels = pictures(12, 0)
    folder = write_folder(tmp_path / "data", images[:6], labels[:6])
    write_folder(folder, [*images[:6], *pictures(6, 1, side=20)[0]], labels)
    before = read()
    Image.fromarray(np.arange(90_000, dtype=np.uint16).reshape(300, 300)).save(folder / labels[0] / "odd.png")
    after = read()
    assert len(after) == 13 and all(np.array_equal(before[name], after[name]) for name in before)


def test_it_stops_if_an_attack_beats_the_proof(protect, tmp_path, monkeypatch):
    monkeypatch.setattr(sums, "with_noise", lambda total, deviation: total.float())
    with pytest.raises(doubledip.SelfCheckFailed, match="no model was written"):
        protect(pictures(60, 0), tmp_path / "model")
    assert not any(tmp_path.iterdir())


def test_groups_are_the_unit_and_a_useless_model_is_called_so(protect, tmp_path):
    images, people = pictures(60, 0)[0], np.arange(60) // 4
    text = protect((images, CLASSES[people % 2], people), tmp_path / "model", format="table")
    assert "Proven for each group (groups)" in text and "of no use at this bound" in text
    assert "about 8 groups a class" in text
    assert "each person" in (tmp_path / "model/model-card.html").read_text(encoding="utf-8")


def test_public_images_need_no_labels_and_may_not_be_training_images(protect, tmp_path):
    images, labels = pictures(60, 0)
    public = write_folder(tmp_path / "public", pictures(60, 1)[0], ["."] * 60)
    found = json.loads(protect((images, labels), tmp_path / "model", public=public, format="json"))
    assert found["acc"] > 90 and "no --public" in found["alternatives"]
    Image.fromarray(images[7]).save(public / "stray.png")
    with pytest.raises(InputError, match=r"(?s)--public: these are copies.*stray\.png ~ row 7"):
        protect((images, labels), tmp_path / "other", public=public)


@pytest.mark.parametrize(
    ("count", "given", "message"),
    [
        (20, {"max_asr": 0.6}, "--max-asr: .* greater than or equal to 50.1"),
        (20, {"public": pictures(9, 1)[0]}, "give 50 or more"),
        (20, {"test": (pictures(2, 1)[0], ["a", "b"])}, "has no class a, b"),
        (20, {"test": pictures(20, 0)}, "every test image copies"),
        (4, {}, "it has 4 images; give 10 or more"),
    ],
)
def test_bad_input_is_refused(protect, tmp_path, count, given, message):
    with pytest.raises(InputError, match=message):
        protect(pictures(count, 0), tmp_path / "model", **given)


def test_a_served_model_takes_files_of_any_size(made):
    import mlflow

    served, files = mlflow.pyfunc.load_model(made[0]["model"]), []
    for number, (side, kind) in enumerate([(12, "PNG"), (16, "JPEG"), (300, "JPEG"), (12, "BMP")]):
        image = Image.fromarray(pictures(4, 2)[0][number]).resize(
            (side, side + number), Image.Resampling.NEAREST
        )
        image.save(file := io.BytesIO(), kind)
        files.append(file.getvalue())
    texts = [base64.b64encode(file).decode() for file in files]
    for request in (files, texts, np.array(texts), {"image": texts}, pd.DataFrame({"any": texts})):
        assert list(served.predict(request)) == list(pictures(4, 2)[1])
    for request, message in (
        ([texts[0], "a.png"], "image 1 is not base64"),
        (["abcd"], "image 0: not an image"),
    ):
        with pytest.raises(mlflow.MlflowException, match=message):
            served.predict(request)


@pytest.mark.parametrize("part", ["base", "trained"])
def test_damaged_weights_are_refused(made, tmp_path, part):
    copy = doubledip.export(made[0]["model"], tmp_path / "copy")
    file = copy / "weights" / json.loads((copy / "doubledip.json").read_text())[part]
    file.write_bytes(file.read_bytes()[:-64] + bytes(64))
    for use in (doubledip.load_model, lambda model: doubledip.export(model, tmp_path / "next")):
        with pytest.raises(InputError, match="has changed since the model was made"):
            use(copy)


def test_clean_deletes_the_logged_models_of_a_withdrawn_image(protect, tmp_path):
    home, (images, labels) = tmp_path / "home", pictures(40, 0)
    folder = write_folder(tmp_path / "scans", images, labels)
    for name, data in {"files": folder, "arrays": (images, labels), "others": pictures(40, 1)}.items():
        protect(data, tmp_path / name, home=home)
    assert doubledip.clean(home=home)["runs"] == []
    next(folder.glob("*/*.png")).unlink()
    assert sorted(doubledip.clean(home=home)["runs"]) == ["arrays", "files"]
    assert [run.info.run_name for run in runs(home, "protect")] == ["others"]
    assert len(list(home.glob("artifacts/**/weights"))) == len(list(home.glob("store/catalogs/*"))) == 1
