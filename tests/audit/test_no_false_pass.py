import io
from functools import cache

import numpy as np
import pytest
import timm
import torch
from generated_images import MEMBERS, OTHERS, Wrap, audit, blobs, draw, fit, leaky, pixels, small
from PIL import Image
from sklearn.metrics import roc_auc_score

import doubledip
from doubledip import InputError
from doubledip.auditing.choice import bim_works
from doubledip.auditing.separation import auc_gain
from doubledip.auditing.set_checks import told_apart
from doubledip.pipeline.context import Context
from doubledip.pipeline.split import Split

FIRST, SECOND = draw(200, 3, strength=12), draw(200, 4, strength=12)
PATIENTS = np.array([f"patient {number}" for number in range(400)])


@cache
def stranger():
    """A useful model that saw neither FIRST nor SECOND."""
    images, labels = draw(1500, 5, strength=12)
    return fit(small(), pixels(images), labels, steps=40)


def resaved(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=95)
    return np.array(Image.open(file))


@pytest.mark.parametrize(
    ("members", "others", "words"),
    [
        (
            MEMBERS,
            (MEMBERS[0][:, :, ::-1], MEMBERS[1]),
            r"near-copies of members in 200 images.*\n  (row \d+) = \1\n",
        ),
        (
            MEMBERS,
            (
                np.r_[[resaved(each) for each in MEMBERS[0][:100]], OTHERS[0][100:]],
                np.r_[MEMBERS[1][:100], OTHERS[1][100:]],
            ),
            "near-copies of members in 100 images",
        ),
        ((*MEMBERS, PATIENTS[:200]), (*OTHERS, PATIENTS[197:397]), "share 3 groups.*\n  patient 197"),
    ],
)
def test_shared_patients_and_near_copies_stop_the_audit(members, others, words):
    with pytest.raises(InputError, match=words):
        audit(leaky(), members, others)


@pytest.mark.parametrize(
    ("members", "others", "words"),
    [
        (FIRST, SECOND, None),
        (
            FIRST,
            ((SECOND[0] * 0.9 + 13).astype(np.uint8), SECOND[1]),
            "without the model, by their brightness",
        ),
        ((*FIRST, PATIENTS[:200]), (*SECOND, PATIENTS[199:399]), "share 1 group"),
    ],
)
def test_only_sound_sets_pass_even_with_the_checks_off(members, others, words, public, tmp_path):
    settings = {"public": public, "checks": False}
    found = doubledip.audit(stranger(), members, others, max_asr=70, out=tmp_path, overrides=settings)
    (result,) = found.verdict["datasets"]
    assert result["reason"] == ("warned" if words else "measured")
    assert [words in text for text in result["warnings"]] == ([True] if words else [])
    assert "patient 199" not in (tmp_path / "report.html").read_text()


def test_swapped_sets_do_not_pass(public):
    found = audit(leaky(), OTHERS, MEMBERS, attacks=None, public=public)
    assert found.verdict["verdict"] != "pass" and "look swapped" in found.rows[0].warnings[0]


def test_sets_are_told_apart_by_their_classes_but_not_by_their_patients():
    def complaint(images, labels, groups=None):
        member = np.arange(len(labels)) < len(labels) // 2
        return told_apart(Split(images, labels, member, ~np.ones_like(member), images, groups))

    images, labels = draw(400, 6, strength=0)
    assert "shares of their classes" in complaint(images, np.r_[labels[:200], labels[200:] % 2])
    groups = np.arange(400) // 10
    for seed in range(5):
        visits = (128 + 45 * blobs(40, seed)[groups] + 10 * blobs(400, 9)).clip(0, 255).astype(np.uint8)
        assert complaint(visits, labels[groups + seed], groups) is None


def test_auc_gain_agrees_with_scikit_learn_and_its_error_with_chance():
    rng, member = np.random.default_rng(0), np.arange(150) < 50
    draws = [rng.integers(10, size=(2, 150)) + member for _ in range(300)]
    gains = [auc_gain(first, member, None, second) for first, second in draws]
    assert gains[0].value == pytest.approx(
        roc_auc_score(member, draws[0][0]) - roc_auc_score(member, draws[0][1])
    )
    assert np.mean([gain.error for gain in gains]) == pytest.approx(np.std([g.value for g in gains]), rel=0.2)


def scrambled(images):
    """The same values, with a gradient that points nowhere."""
    noise = torch.randn(images.shape[1:], generator=torch.Generator().manual_seed(0))
    return images.detach() + (images - images.detach()) * noise


def test_bim_gives_way_to_hsj_where_gradients_are_masked():
    rounding = Wrap(leaky(), lambda x: (255 * x).round() / 255)
    masked, plain = (audit(net, attacks="bim", records=8).records for net in (rounding, leaky()))
    assert masked["bim"].nunique() == 2 and masked["hsj"].corr(plain["bim"]) > 0.9 and "hsj" not in plain
    assert not bim_works(lambda x: leaky()(scrambled(x))[None], MEMBERS[0][:32], Context(torch.device("cpu")))


@pytest.mark.parametrize(("access", "reason"), [("labels", "measured"), ("weights", "incomplete")])
def test_a_bare_function_can_pass_for_labels_but_never_for_weights(access, reason, public):
    found = audit(
        stranger().forward, FIRST, SECOND, None, public=public, access=access, max_asr=95, records=8
    )
    assert found.verdict["datasets"][0]["reason"] == reason
    assert ("asr_hsj" in found.results) == (access == "labels")


def test_without_the_public_backbone_the_audit_stops_or_cannot_pass():
    with pytest.raises(InputError, match=r"no route.*public\.weights=FILE.*public\.backbone=none"):
        audit(stranger(), FIRST, SECOND, None)
    found = audit(stranger(), FIRST, SECOND, None, public={"backbone": "none"}, max_asr=70)
    assert found.verdict["datasets"][0]["missing_attacks"] == ["lira"]


@pytest.mark.parametrize("frozen", [True, False])
def test_a_head_on_the_public_backbone_is_recognised(frozen, public):
    body = timm.create_model("test_resnet", num_classes=0).eval()
    body.load_state_dict(torch.load(public["weights"]))
    body.layer4[0].conv2.weight.data += 0 if frozen else 1e-3
    head = fit(torch.nn.Linear(96, 4), body(pixels(MEMBERS[0][:20])).detach(), MEMBERS[1][:20])
    sets = [(images[:20], labels[:20]) for images, labels in (MEMBERS, OTHERS)]
    found = audit(
        torch.nn.Sequential(body, head), *sets, "lira", public=public, access="labels", checks=False
    )
    assert ("steal" in found.verdict["datasets"][0]["missing_attacks"]) == frozen
