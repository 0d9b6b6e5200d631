"""The verbs that compute, on the simulated GPU."""

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from gpu_trial import CLASSES, EVERY_ATTACK, SIDE, images_and_labels, weights
from harness import TINY, run_bare, write_sweep
from simulated_gpu import OPERATIONS
from torch import nn

import doubledip
from doubledip.models.device import exact_device

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The older ONNX export is the faster.

MEMBERS, OTHERS = images_and_labels(30), images_and_labels(30, seed=1)
FIGURES = ["acc", "acc_members", "auc_entropy", "auc_bim"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, (images, labels) = tmp_path_factory.mktemp("verbs"), images_and_labels(90, seed=2)
    np.savez(folder / "digits.npz", images=images, labels=labels)
    safetensors.torch.save_file(weights(TINY, 32), folder / "tiny.safetensors")
    options = {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": [0]}}
    torch.onnx.export(small_model(), (torch.zeros(1, 3, SIDE, SIDE),), folder / "mine.onnx", **options)
    return folder


def public(folder):
    return {"backbone": TINY, "weights": str(folder / "tiny.safetensors"), "resolution": 32}


def audit(model, attacks=("entropy", EVERY_ATTACK["bim"]), **settings):
    settings = {"checks": False, "records": 8, "references": 4} | settings
    return doubledip.audit(model, MEMBERS, OTHERS, attacks=attacks, overrides=settings).results


def assert_audits_alike(model, **settings):
    OPERATIONS.clear()
    on_cpu = audit(model, **settings | {"resources.gpu": 0})
    assert not OPERATIONS
    pd.testing.assert_frame_equal(audit(model, **settings)[FIGURES], on_cpu[FIGURES], atol=2)


def runs(folder):
    grid = {"size": 12, "frozen": "80%"}
    more = {"threshold": "shadow", "smoothing": {"sigma": [0, "auto"], "samples": 2, "candidates": 0.02}}
    file = write_sweep(folder, folder, grid=grid, training={"epochs": 1}, **more)
    there, here = (
        run_bare(file, folder / name, device=device, checkpoint_seconds=0)[FIGURES[:3]]
        for name, device in (("gpu", exact_device()), ("cpu", "cpu"))
    )
    pd.testing.assert_frame_equal(there[:1], here[:1])
    assert there.notna().all(axis=None)


def test_run(simulated, folder):
    simulated(runs, folder)


def protects_serves_and_audits(folder):
    out, more = folder / "model", {"test": OTHERS, "public": images_and_labels(50, seed=3)}
    made = doubledip.protect(MEMBERS, out, max_asr=95, overrides=public(folder) | {"folds": 2}, **more)
    model = doubledip.load_model(out)
    assert model.device == exact_device()
    assert 100 * (doubledip.predict(out, OTHERS[0]) == OTHERS[1]).mean() == pytest.approx(
        made["acc"], abs=0.1
    )
    assert model.probabilities(OTHERS[0]).sum(1) == pytest.approx(1)
    assert_audits_alike(out)
    assert_audits_alike(model)
    audit(model, attacks=None)


def test_protect_predict_and_the_audit_of_its_model(simulated, folder):
    simulated(protects_serves_and_audits, folder)


class Zeros(nn.Module):
    """Adds a constant that is made while the model runs, and so must be made on its device."""

    def forward(self, x):
        return x + torch.zeros(x.shape, device=x.device)


def small_model():
    torch.manual_seed(0)
    layers = nn.Upsample(scale_factor=2), nn.Conv2d(3, 4, 8, 8), Zeros(), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(SIDE**2 // 4, CLASSES)).eval()


def audits(folder, form):
    module = small_model()
    if form == "module":
        assert_audits_alike(module, mean=0.5, std=0.5, resolution=SIDE)
        recipe = {"backbone": TINY, "weights": public(folder)["weights"], "training.epochs": 1}
        audit(module, attacks=["span", "lira"], recipe=recipe)
        audit(module, attacks=None, public=public(folder))
    elif form == "onnx":
        assert_audits_alike(folder / "mine.onnx")
    else:
        attacks = [EVERY_ATTACK["hsj"]]
        labels = audit(
            lambda images: module(images).argmax(1), attacks=attacks, records=2, public=public(folder)
        )
        assert labels["acc"][0] == audit(module, attacks="gap", records=2)["acc"][0]


@pytest.mark.parametrize("form", ["module", "onnx", "function"])
def test_audit(simulated, folder, form):
    simulated(audits, folder, form)
