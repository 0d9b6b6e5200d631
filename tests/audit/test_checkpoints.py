import argparse
import os
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from generated_images import MEMBERS, TINY, Wrap, audit, figures, layers, leaky, pixels
from opacus.validators import ModuleValidator
from torch import nn

from doubledip import InputError
from doubledip.auditing.trained import load_backbone

IMAGES = pixels(MEMBERS[0][:4])


class HyperParameters(dict):
    """Lightning keeps them in a subclass of dict."""


def tiny(seed=0, **options):
    torch.manual_seed(seed)
    return timm.create_model("test_resnet", num_classes=4, zero_init_last=False, **options).eval()


def prefixed(prefix, module):
    return {prefix + key: value for key, value in module.state_dict().items()}


def loaded(content, folder, name=TINY, key=None, resolution=32):
    torch.save(content, folder / "mine.pth")
    return load_backbone(name, folder / "mine.pth", key, resolution)[0]


FORMS = {
    "plain": lambda net: net.state_dict(),
    "opacus": lambda net: {"module_state_dict": prefixed("_module.", net)},
    "under any key": lambda net: {"net": prefixed("module._orig_mod.", net), "acc": np.float64(0.9)},
    "lightning": lambda net: {
        "state_dict": prefixed("backbone.", net) | {"criterion.weight": torch.ones(4)},
        "hyper_parameters": HyperParameters(
            folder=Path("data"), counts=np.arange(3), seen=defaultdict(list, a=[1])
        ),
        "optimizer_states": [{"state": {0: {"exp_avg": torch.zeros(3, 3)}}}],
    },
    "a head beside the body": lambda net: {
        key.replace("encoder.fc", "classifier.1"): value for key, value in prefixed("encoder.", net).items()
    },
    "timm's script": lambda net: {
        "state_dict_ema": tiny(1).state_dict(),
        "state_dict": net.state_dict(),
        "args": argparse.Namespace(model="resnet18"),
    },
    "layers moved into a Sequential": lambda net: nn.Sequential(*net.children()).state_dict(),
    "the whole module": lambda net: net,
}


@pytest.mark.parametrize("form", FORMS)
def test_usual_checkpoints_give_the_networks_own_logits(form, tmp_path):
    torch.testing.assert_close(loaded(FORMS[form](tiny()), tmp_path)(IMAGES), tiny()(IMAGES))


@pytest.mark.parametrize(("name", "resolution"), [("resnet18", 32), ("swin_t", 224)])
def test_a_torchvision_checkpoint_gives_torchvisions_logits(name, resolution, tmp_path):
    model = torchvision.models.get_model(name, num_classes=7).eval()
    found = loaded({"epoch": 3, "state_dict": prefixed("module.", model)}, tmp_path, name, None, resolution)
    images = torch.randn(1, 3, resolution, resolution)
    torch.testing.assert_close(found(images), model(images), atol=1e-4, rtol=1e-4)


def test_opacus_group_norm_and_one_channel_are_followed(tmp_path):
    fixed, grey = ModuleValidator.fix(tiny().train()).eval(), tiny(in_chans=1)
    torch.testing.assert_close(loaded(fixed.state_dict(), tmp_path)(IMAGES), fixed(IMAGES))
    torch.save(grey.state_dict(), tmp_path / "grey.pth")
    settings = {"resize": 32, "mean": 0.5, "std": 0.25, "checks": False, "records": 4}
    by_hand = Wrap(grey, lambda x: (torchvision.transforms.Grayscale()(x) - 0.5) / 0.25)
    expected = audit(by_hand, checks=False, records=4).records["entropy"]
    found = audit(TINY, weights=tmp_path / "grey.pth", **settings).records["entropy"]
    assert list(found) == pytest.approx(list(expected), abs=1e-4)


def test_one_of_several_networks_must_be_named(tmp_path):
    both = {"student": tiny().state_dict(), "teacher": tiny(1).state_dict()}
    with pytest.raises(InputError, match=r"student and teacher.*weights_key=teacher"):
        loaded(both, tmp_path)
    torch.testing.assert_close(loaded(both, tmp_path, key="teacher")(IMAGES), tiny(1)(IMAGES))
    with pytest.raises(InputError, match="use one of student, teacher"):
        loaded(both, tmp_path, key="pupil")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {"other": torch.zeros(1)}, "it has no conv1.*begin with other"),
        (lambda state: state | {"bn1.bias": torch.zeros(3)}, "bn1.bias has shape"),
        (lambda state: state | {"bn1.bias": state["bn1.bias"] * torch.nan}, "NaN"),
        (lambda state: state | {"layer1.5.conv1.weight": torch.zeros(1)}, "has no layer1.5"),
        (lambda state: {key: state[key] for key in state if not key.startswith("fc")}, "no linear head"),
        (
            lambda state: state | {"top.weight": torch.zeros(2, 4)},
            "fc.weight, top.weight.*no single linear head",
        ),
        (lambda state: state | prefixed("neck.", nn.BatchNorm1d(4)), "neck.weight.*no single linear head"),
    ],
)
def test_wrong_files_are_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=f"mine.pth: .*{message}"):
        loaded(change(tiny().state_dict()), tmp_path)


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Planted:
        def __init__(self, *call):
            self.call = call

        def __reduce__(self):
            return self.call

    proof = tmp_path / "ran"
    harmless = {"state_dict": tiny().state_dict(), "extra": Planted(open, (str(proof), "w"))}
    torch.testing.assert_close(loaded(harmless, tmp_path)(IMAGES), tiny()(IMAGES))
    for call in ((sys.exit, ("the pickle ran",)), (os.mkdir, (str(proof),))):
        with pytest.raises(InputError, match="not a file of plain tensors"):
            loaded({"fc.weight": Planted(*call)}, tmp_path)
    assert not proof.exists()


SOURCE = """
import torch
from torch import nn

def whole():
    return nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(192, 64), nn.ReLU(), nn.Linear(64, 4))

def backbone():
    return whole()[:-1]

class Wrapper(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = whole()
        self.register_buffer("mean", torch.tensor(0.5))

    def forward(self, images):
        return self.net((images - self.mean) * 4)
"""


@pytest.mark.parametrize("name", ["whole", "backbone", "Wrapper"])
def test_weights_are_loaded_into_a_users_model_or_backbone(name, tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    torch.save({"state_dict": prefixed("model.", leaky().inner)}, tmp_path / "mine.pth")
    settings = {} if name == "Wrapper" else {"mean": 0.5, "std": 0.25}
    found = audit(f"{tmp_path}/mine.py:{name}", weights=tmp_path / "mine.pth", **settings)
    assert figures(found) == pytest.approx(figures(audit(leaky())), abs=0.01)


def test_weights_are_never_ignored(tmp_path):
    torch.save(tiny().state_dict(), tmp_path / "mine.pth")
    with pytest.raises(InputError, match=r"mine\.pth: it has no 2\.weight"):
        audit(layers(), weights=tmp_path / "mine.pth")
    for model in (lambda images: leaky()(images), "models:/mine/1", "mine.onnx"):
        with pytest.raises(InputError, match="--weights: this model brings its own"):
            audit(model, weights=tmp_path / "mine.pth")
