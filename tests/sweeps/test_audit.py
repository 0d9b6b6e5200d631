import numpy as np
import pandas as pd
import pytest
import torch
from harness import TINY, cli
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from torch import nn

import doubledip
from doubledip import InputError
from doubledip.attacks import run as attack_run
from doubledip.defenses.none import NoDefense
from doubledip.models.catalog import Architecture
from doubledip.models.measure import backbone_facts
from doubledip.models.network import Network
from doubledip.models.weights import fetch_weights
from doubledip.pipeline.train import fit
from doubledip.training.runtime import Runtime

DIGITS = load_digits()
IMAGES, LABELS = (DIGITS.images * 255 / 16).astype(np.uint8), DIGITS.target
MEMBERS, OTHERS = (IMAGES[:100], LABELS[:100]), (IMAGES[1000:1300], LABELS[1000:1300])
NAMES = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "=1+1", "<script>"])


@pytest.fixture(scope="module")
def linear():
    fitted = LogisticRegression(C=100, max_iter=1000).fit(MEMBERS[0].reshape(100, -1) / 255, MEMBERS[1])
    layer = nn.Linear(192, 10)
    layer.weight.data = torch.tensor(fitted.coef_).float().repeat(1, 3) / 3
    layer.bias.data = torch.tensor(fitted.intercept_).float()
    return nn.Sequential(nn.Flatten(), layer).eval()


@pytest.fixture(scope="module")
def clean(linear):
    return audit(linear)


def audit(model, members=MEMBERS, others=OTHERS, attacks="entropy,bim", **options):
    return doubledip.audit(model, members, others, attacks=attacks, **options)


def figures(found):
    return found.results[["acc", "acc_members", "asr_gap", "auc_entropy", "auc_bim"]].iloc[0].to_dict()


def test_records_hold_each_images_own_scores_and_unequal_sets_do_not_move_asr(linear, clean):
    with torch.no_grad():
        logits = linear(torch.tensor(OTHERS[0])[:, None].expand(-1, 3, -1, -1) / 255)
    others = clean.records[clean.records["member"] == 0]
    assert list(others["record"][:2]) == ["row 0", "row 1"]
    assert others["entropy"].to_numpy() == pytest.approx(
        logits.log_softmax(1)[range(300), OTHERS[1]], abs=1e-4
    )
    accuracy = 100 * (logits.argmax(1).numpy() == OTHERS[1]).mean()
    assert clean.results["asr_gap"][0] == pytest.approx(50 + (100 - accuracy) / 2)


def test_a_model_that_saw_neither_set_scores_50(linear):
    order = 200 + np.random.default_rng(0).permutation(1000)
    sets = [(IMAGES[part], LABELS[part]) for part in (order[:400], order[400:])]
    (row,) = audit(linear, *sets).results.to_dict("records")
    assert row["asr_low"] <= 50 <= row["asr_high"] and row["asr_any"] < 55


def test_probabilities_and_training_mode_are_corrected(linear, clean):
    careless = nn.Sequential(nn.Dropout(0.5), linear, nn.Softmax(1)).train()
    assert figures(audit(careless)) == pytest.approx(figures(clean), abs=0.3)
    assert careless.training


def test_class_lists_in_different_orders_and_labels_from_1_are_corrected(linear, clean, tmp_path):
    np.savez(tmp_path / "in.npz", images=MEMBERS[0], labels=MEMBERS[1], classes=NAMES)
    np.savez(tmp_path / "out.npz", images=OTHERS[0], labels=9 - OTHERS[1], classes=NAMES[::-1])
    assert figures(audit(linear, tmp_path / "in.npz", tmp_path / "out.npz", out=tmp_path)) == figures(clean)
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert figures(audit(linear, (MEMBERS[0], MEMBERS[1] + 1), (OTHERS[0], OTHERS[1] + 1))) == figures(clean)


SWAP = np.array([1, 0, 2, 3, 4, 5, 6, 7, 8, 9])


@pytest.mark.parametrize(
    ("members", "others", "words"),
    [
        (MEMBERS, (IMAGES[90:200], LABELS[90:200]), "overlap in 10 images"),
        (MEMBERS, (OTHERS[0], SWAP[OTHERS[1]]), "--nonmembers: .* numbered differently"),
        (MEMBERS, (OTHERS[0], OTHERS[1] + 1), "numbered differently|do not match"),
        ((MEMBERS[0], SWAP[MEMBERS[1]]), (OTHERS[0], SWAP[OTHERS[1]]), "another order"),
        ((255 - MEMBERS[0], MEMBERS[1]), OTHERS, "near chance|another order"),
        ((MEMBERS[0], LABELS[500:600]), OTHERS, "near chance"),
    ],
)
def test_an_audit_that_would_lie_is_stopped(linear, members, others, words):
    with pytest.raises(InputError, match=words):
        audit(linear, members, others)


@pytest.mark.parametrize("named", [False, True])
def test_a_bare_function_gets_label_only_attacks(linear, clean, named):
    def classify(images):
        numbers = linear(images).argmax(1).numpy()
        return NAMES[numbers] if named else numbers

    sets = [(images, NAMES[labels] if named else labels) for images, labels in (MEMBERS, OTHERS)]
    attacks = [{"hsj": {"queries": 100, "records": 10}}]
    found = audit(classify, *sets, attacks=attacks, overrides={"public.backbone": "none"})
    assert found.results["acc"][0] == clean.results["acc"][0] and found.records["hsj"].count() == 20
    with pytest.raises(InputError, match="needs scores"):
        audit(classify, *sets, attacks="entropy")


def test_a_recipe_brings_reference_attacks_and_smoothing_adds_rows(linear, inputs):
    with pytest.raises(InputError, match=r"recipe\.backbone"):
        audit(linear, attacks="lira", overrides={"public.backbone": "none"})
    recipe = {"backbone": TINY, "weights": str(inputs / "tiny.safetensors")}
    settings = {"recipe": recipe, "resolution": 32, "smoothing": {"sigma": [0, 1], "samples": 1}}
    # The model follows the recipe, on digits with random labels, which it can only memorise.
    labels = np.random.default_rng(0).integers(10, size=120)
    network = Network(
        Architecture(backbone=TINY, classes=10, resolution=32, frozen=backbone_facts(TINY).layers - 2),
        fetch_weights(TINY, inputs / "tiny.safetensors"),
        "cpu",
    )
    (trained,) = fit(
        network,
        IMAGES[:60, ..., None].repeat(3, -1),
        labels[:60],
        subsets=np.ones((1, 60), bool),
        groups=None,
        recipe=doubledip.Recipe(),
        defense=NoDefense(),
        seeds=[0],
        runtime=Runtime(),
    )
    classify = network.classifier([trained.state])
    sets = (IMAGES[:60], labels[:60]), (IMAGES[60:120], labels[60:])
    found = audit(lambda images: classify(images)[0], *sets, attacks="lira", overrides=settings)
    plain, noisy = found.results.to_dict("records")
    assert plain["auc_lira"] > 90 and noisy["acc_members"] < plain["acc_members"] - 40


def test_auto_takes_the_least_noise_that_hides_the_members_and_keeps_the_accuracy(linear):
    members, others = (IMAGES[1300:1700], LABELS[1300:1700]), (IMAGES[600:1000], LABELS[600:1000])
    known = torch.tensor(members[0]).flatten(1) / 255

    def recalling(images):
        """Right on its exact members, and otherwise as good as a model that saw neither set."""
        seen = (images[:, 0].flatten(1)[:, None] - known).abs().amax(2) < 1e-3
        return linear(images) + 100 * seen.float() @ torch.eye(10)[members[1]]

    smoothing = {"sigma": [0, "auto"], "samples": 1, "candidates": [1e-5, 0.005, 1], "tolerance": 3}
    found = audit(recalling, members, others, attacks="gap", overrides={"smoothing": smoothing})
    plain, auto = found.results.to_dict("records")
    assert auto["sigma_chosen"] == 0.005 and auto["asr"] < plain["asr"] - 5


def test_a_recipe_or_a_public_backbone_guides_hsj_without_training_references(
    linear, inputs, monkeypatch, capsys
):
    imitated, imitate = [], attack_run.imitate
    monkeypatch.setattr(attack_run, "imitate", lambda *given: imitated.append(1) or imitate(*given))
    recipe = {"recipe.backbone": TINY, "recipe.weights": str(inputs / "tiny.safetensors")}
    public = {name.replace("recipe", "public"): value for name, value in recipe.items()}
    for overrides, count in (({"public.backbone": "none"}, 0), (recipe, 1), (public, 2)):
        found = audit(linear, attacks=[{"hsj": 30}], overrides=overrides | {"records": 4, "resolution": 32})
        assert len(imitated) == count and found.results["queries_hsj"][0] <= 30
    assert "reference models" not in capsys.readouterr().err


def test_a_file_and_an_mlflow_model_are_audited_alike_by_the_command(linear, clean, tmp_path):
    import mlflow

    torch.save(linear.state_dict(), tmp_path / "linear.pt")
    (tmp_path / "mine.py").write_text(
        "import torch\ndef build():\n"
        "    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 10))\n"
        "    model.load_state_dict(torch.load('linear.pt'))\n    return model\n"
    )
    for name, (images, labels) in {"in": MEMBERS, "out": OTHERS}.items():
        np.savez(tmp_path / f"{name}.npz", images=images, labels=labels)
    sets = ["--members", "in.npz", "--nonmembers", "out.npz"]
    cli("audit", "mine.py:build", *sets, "--attacks", "entropy,bim", "--out", "found", cwd=tmp_path)
    assert pd.read_csv(tmp_path / "found/results.csv")["asr"][0] == clean.results["asr"][0]
    assert list(pd.read_csv(tmp_path / "found/records.csv"))[:5] == [
        "record",
        "member",
        "gap",
        "entropy",
        "bim",
    ]

    example = np.zeros((2, 3, 8, 8), np.float32)
    mlflow.pytorch.save_model(linear, tmp_path / "logged", input_example=example, pip_requirements=[])
    # An exported graph runs on other kernels, whose rounding can swap two records' distances.
    assert figures(audit(tmp_path / "logged")) == pytest.approx(figures(clean), abs=0.05)
