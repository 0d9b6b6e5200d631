import re

import numpy as np
import pytest
import timm
import torch
from generated_images import (
    MEMBERS,
    OTHERS,
    TINY,
    Wrap,
    audit,
    draw,
    figures,
    fit,
    layers,
    leaky,
    pixels,
    small,
)
from PIL import Image
from torchvision import transforms

import doubledip
from doubledip import InputError

IMAGENET = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])


def advice(*arguments, **options):
    """The settings that the audit names when it stops."""
    with pytest.raises(InputError, match="another preprocessing fits the members") as stop:
        audit(*arguments, **options)
    return re.findall(r"--set (\S+)", str(stop.value).splitlines()[0])


def greyish(data):
    """The channels of photographs are alike, so a model stays above chance when they are reversed."""
    return (0.6 * data[0].mean(-1, keepdims=True) + 0.4 * data[0]).astype(np.uint8), data[1]


@pytest.mark.parametrize(
    "steps",
    [IMAGENET, lambda x: 2 * x - 1, lambda x: IMAGENET(x.flip(1)), lambda x: 255 * x.flip(1) - 115],
    ids=["imagenet", "half", "bgr and imagenet", "caffe"],
)
def test_a_forgotten_step_stops_the_audit_and_its_advice_restores_the_leak(steps):
    sets = greyish(MEMBERS), greyish(OTHERS)
    net = fit(layers(), steps(pixels(sets[0][0])), MEMBERS[1], steps=200)
    expected = figures(audit(Wrap(net, steps), *sets))
    found = doubledip.audit(net, *sets, attacks="entropy", overrides=advice(net, *sets))
    assert figures(found)["auc_entropy"] > expected["auc_entropy"] - 5


def test_reversed_channels_and_pixels_up_to_255_are_found():
    sets = greyish(MEMBERS), greyish(OTHERS)
    net = fit(small(), pixels(sets[0][0]).flip(1), MEMBERS[1], steps=200)
    assert advice(net, *sets) == ["bgr=true"]
    assert advice(Wrap(leaky(), lambda x: x / 255)) == ["scale=255"]


def test_a_checkpoint_trained_at_another_size_and_normalisation_is_found_out(tmp_path):
    members, others = draw(60, 1), draw(60, 2)
    torch.manual_seed(0)
    net = fit(
        timm.create_model("test_resnet", num_classes=4), 2 * pixels(members[0]) - 1, members[1], steps=40
    )
    torch.save(net.state_dict(), tmp_path / "mine.pth")
    options = {"weights": tmp_path / "mine.pth", "resolution": 64, "mean": 0, "std": 1}
    assert advice(TINY, members, others, **options) == ["resize=32,32", "mean=0.5", "std=0.5"]


def test_large_files_reach_the_model_as_torchvision_gives_them(tmp_path):
    steps = transforms.Compose([transforms.Resize(36), transforms.CenterCrop(32), transforms.ToTensor()])
    inputs = {}
    for side, (images, labels) in {"in": draw(40, 1), "out": draw(40, 2)}.items():
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            file = tmp_path / side / str(label) / f"{number}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            large = Image.fromarray(image).resize((240 + 4 * number, 230))
            large.save(file, compress_level=0)
            inputs[file] = steps(large), label
    batch, labels = torch.stack([x for x, _ in inputs.values()]), [y for _, y in inputs.values()]
    net = fit(small(), batch[:40], labels[:40])
    found = audit(net, tmp_path / "in", tmp_path / "out", resize=36, crop=32).records.set_index("record")
    expected = net(batch).log_softmax(1)[range(80), labels]
    assert list(found["entropy"][list(map(str, inputs))]) == pytest.approx(expected.tolist(), abs=0.05)
    squashing = Wrap(net, transforms.Resize((32, 32)))
    guessed = audit(squashing, tmp_path / "in", tmp_path / "out", records=5, checks=False)
    assert "were resized to 224 x 224" in guessed.rows[0].warnings[0]
    with pytest.raises(InputError, match="differ in shape; add --set crop"):
        audit(net, tmp_path / "in", tmp_path / "out", resize=32)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("mean=0.5,0.5", "has 2 numbers"),
        ("std=0", "greater than 0"),
        ("resize=big", "not a size"),
        ("crop=0", "crop"),
    ],
)
def test_bad_settings_are_refused(setting, words):
    with pytest.raises(InputError, match=words):
        doubledip.audit(leaky(), MEMBERS, OTHERS, overrides=[setting])
