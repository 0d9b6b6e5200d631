"""Estimates of a GPU's memory, the limit on a share of it, and the pace of work on one."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from gpu_trial import plan

from doubledip.defenses.privacy import noise
from doubledip.models.bodies import empty_body
from doubledip.models.catalog import BUILT_IN
from doubledip.pipeline import context, cost
from doubledip.pipeline.attack import chunk_size
from doubledip.pipeline.memory import CUDA_BYTES, GIB, KEPT_PER_PIXEL
from doubledip.pipeline.settings import Resources
from doubledip.runner import gpu
from doubledip.runner.resources import Cluster, Node, allocate
from doubledip.sweep.jobs import Job


def kept_for_backward(backbone, images):
    """The bytes that torch really keeps."""
    side, storages = BUILT_IN[backbone].resolution, {}
    body = empty_body(backbone, side).to("meta").requires_grad_()

    def keep(tensor):
        storages[tensor.untyped_storage()._cdata] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        body(torch.zeros(images, 3, side, side, device="meta", requires_grad=True))
    return sum(storage.nbytes() for storage in storages.values())


@pytest.mark.parametrize("backbone", BUILT_IN)
def test_the_estimate_of_a_backward_pass_is_close_and_not_too_low(backbone):
    per_image = kept_for_backward(backbone, 3) - kept_for_backward(backbone, 2)
    assert 1 <= KEPT_PER_PIXEL[backbone] * BUILT_IN[backbone].resolution ** 2 / per_image < 1.15


def share(backbone, frozen, gib, attacks="gap", **asked):
    trial = plan(backbone, frozen, resolution=224, size=500, attacks=attacks, references=8)
    job, cluster = Job(trial.target, (trial,), "", 1, frozenset()), Cluster([Node(8, 1, gib * GIB)], [])
    return allocate(job, Resources(**asked), cluster, jobs=100)


@pytest.mark.parametrize("attack", ["oslo", "distance"])
@pytest.mark.parametrize("backbone", ["resnet18", "swin_t"])
@pytest.mark.parametrize("gib", [16, 80])
def test_a_share_holds_the_backward_passes_of_all_the_reference_models(attack, backbone, gib):
    given = share(backbone, 0, gib, attack)
    assert 8 * given.batch * KEPT_PER_PIXEL[backbone] * 224**2 < given.gpu_bytes <= given.gpus * gib * GIB
    assert given.gpus > share(backbone, 0, gib, "lira").gpus or given.batch < share(backbone, 0, gib).batch


def test_shares_follow_the_size_of_the_gpu_and_batches_the_size_of_the_share():
    assert share("vgg19", "head", 80).gpus < share("vgg19", "head", 16).gpus
    assert share("swin_t", "head", 16, "bim", gpu=0.25).batch < share("swin_t", "head", 16, "bim").batch


def test_a_slow_model_still_fills_a_gpu():
    trial = plan("vgg19", "head", resolution=224, attacks="hsj", smoothing={"samples": 16})
    each = cost.record_seconds(
        trial.settings.attacks[1], trial.settings, 0.02, cost.forward_seconds(trial.target), 0
    )
    assert chunk_size(each, 1000, torch.device("cuda")) >= 32 and share("vgg19", "head", 16).batch >= 64


def test_a_job_is_limited_to_its_share(monkeypatch):
    limits = []
    monkeypatch.setattr(gpu, "exact_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=16 * GIB))
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", limits.append)
    assert gpu.claim(0.25)[1] == 4 * GIB == limits[0] * 16 * GIB + CUDA_BYTES


def test_a_gpu_that_torch_cannot_use_is_a_failure_unless_it_was_declared_logical(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(gpu.UnusableGpu, match="driver"):
        gpu.claim(0.5)
    monkeypatch.setenv("DOUBLEDIP_LOGICAL_GPUS", "1")
    assert gpu.claim(0.5) == (torch.device("cpu"), 0)


@pytest.mark.parametrize(("writing", "pause"), [(0.1, 20), (6, 120)])
def test_checkpoints_take_at_most_a_twentieth_of_the_time(monkeypatch, writing, pause):
    clock = [0.0]
    monkeypatch.setattr(context, "time", SimpleNamespace(monotonic=lambda: sum(clock)))
    store = SimpleNamespace(write=lambda *_: clock.append(writing))
    step = context.Step(context.Context(torch.device("cpu"), store), "models/a", activity="", cost=1)
    step.save("running", {"weights": torch.zeros(1)})
    clock.append(pause - 1)
    assert not step.checkpoint_due()
    clock.append(2)
    assert step.checkpoint_due()


def test_noise_that_is_drawn_in_pieces_is_uniform_and_never_repeats():
    values = noise.uniform(3, noise.PIECE + 1)
    assert values.min() > 0 and values.max() < 1 and values.unique().numel() > values.numel() - 3
    assert values.histc(10, 0, 1) / values.numel() == pytest.approx([0.1] * 10, abs=0.003)


def test_the_script_for_real_gpus_lists_its_checks_without_ray_mlflow_or_art():
    code = "import sys, gpu; assert dict(gpu.checks()) and not {'ray', 'mlflow', 'art'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1] / "benchmarks", check=True)
