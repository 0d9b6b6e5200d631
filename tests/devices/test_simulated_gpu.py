"""Every defense, attack and backbone on a simulated GPU, which should give the CPU's answers."""

from functools import cache
from unittest.mock import patch

import gpu
import pytest
import torch
from gpu_trial import EVERY_ATTACK, EVERY_DEFENSE, images_and_labels, measured, plan, trained, weights

from doubledip.models.bodies import empty_body
from doubledip.models.catalog import BUILT_IN
from doubledip.models.device import exact_device
from doubledip.models.layers import Prepare
from doubledip.models.network import Network
from doubledip.pipeline.context import Context
from doubledip.training.features import Features
from doubledip.training.runtime import Runtime

RESNET, VIT = "timm/test_resnet", "timm/test_vit"
CPU = torch.device("cpu")


def assert_same(work):
    torch.testing.assert_close(work(exact_device()), work(CPU), rtol=0.02, atol=0.02)


def breaks_rules():
    there = torch.ones(1, 1, 2, 2, device=exact_device(), requires_grad=True)
    for mistake in (
        lambda: there + torch.ones(2),
        lambda: torch.ones(2)[there.long()],
        lambda: there.detach().numpy(),
        lambda: torch.randn(2, generator=torch.Generator(), device=there.device),
    ):
        with pytest.raises((RuntimeError, TypeError), match="device"):
            mistake()
    assert not (torch.backends.cudnn.allow_tf32 or torch.backends.cuda.mem_efficient_sdp_enabled())


def resizes_with_torchs_own_kernel():
    there = torch.ones(1, 1, 2, 2, device=exact_device(), requires_grad=True)
    torch.nn.functional.adaptive_avg_pool2d(there, 3).sum().backward()


def test_the_device_has_cudas_rules_and_is_set_to_be_exact(simulated):
    simulated(breaks_rules)
    with pytest.raises(AssertionError, match="not deterministic"):
        simulated(resizes_with_torchs_own_kernel)


def defends(name, backbone, frozen):
    trial = plan(backbone, frozen, defense=EVERY_DEFENSE[name], epochs=1, attacks="entropy")
    if name == "dp":  # Its noise is never the same twice.
        gpu.runs(exact_device(), trial)
    else:
        assert_same(lambda device: gpu.outcome(device, trial))


@pytest.mark.parametrize("frozen", ["head", "80%"])
@pytest.mark.parametrize("name", EVERY_DEFENSE)
def test_every_defense(simulated, name, frozen):
    simulated(defends, name, RESNET, frozen)


@pytest.mark.parametrize(("name", "backbone", "frozen"), [("dp", VIT, "80%"), ("none", RESNET, "scratch")])
def test_attention_and_training_from_scratch(simulated, name, backbone, frozen):
    simulated(defends, name, backbone, frozen)


@cache
def victim(device, frozen):
    return trained(Context(device), plan(RESNET, frozen, attacks="lira"))[0]


def attacks(attack, frozen, sigma):
    trial = plan(RESNET, frozen, attacks=[attack])
    # Chunks have seeds of their own, and a GPU's are larger.
    with patch("doubledip.pipeline.attack.chunk_size", return_value=8):
        assert_same(lambda device: measured(Context(device), trial, victim(device, frozen), sigma, records=2))


@pytest.mark.parametrize(("frozen", "sigma"), [("head", 0.02), ("80%", 0.0)])
@pytest.mark.parametrize("name", EVERY_ATTACK)
def test_every_attack(simulated, name, frozen, sigma):
    simulated(attacks, EVERY_ATTACK[name], frozen, sigma)


@pytest.mark.parametrize("name", ["DeepFool", "HopSkipJump"])
def test_other_kinds_of_arts_attacks(simulated, name):
    simulated(attacks, {"art": {"attack": name, "max_iter": 1, "queries": 200}}, "head", 0.0)


def differentiates(backbone):
    side = max(28, BUILT_IN[backbone].min_resolution)
    network = Network(
        plan(backbone, "head", resolution=side).target.architecture,
        weights.__wrapped__(backbone, side),
        exact_device(),
    )
    images = torch.rand(1, 3, 8, 8, device=network.device, requires_grad=True)
    (gradient,) = torch.autograd.grad(network.trunk(images)[0].square().sum(), images)
    assert gradient.isfinite().all() and not gradient.is_cpu


@pytest.mark.parametrize("backbone", BUILT_IN)
def test_every_backbones_gradient(simulated, backbone):
    simulated(differentiates, backbone)


def resizes():
    def with_gradient(layer, shape, device):
        images = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()
        result = layer.to(device)(images)
        return result.cpu(), torch.autograd.grad(result.square().sum(), images)[0].cpu()

    vgg = empty_body("vgg19", 64).pre_logits
    vgg.fc1 = vgg.act1 = vgg.fc2 = torch.nn.Identity()
    prepare = Prepare(12, [0] * 3, [1] * 3)
    for layer, shape in ((prepare, (2, 3, 5, 7)), (prepare, (2, 3, 31, 9)), (vgg, (2, 3, 3, 3))):
        torch.testing.assert_close(
            with_gradient(layer, shape, exact_device()), with_gradient(layer, shape, CPU)
        )


def test_resizing_has_the_cpus_values_and_repeatable_gradients(simulated):
    simulated(resizes)


def caches_features():
    network = Network(plan(RESNET, "50%").target.architecture, weights(RESNET, 32), exact_device())
    runtime, images, found = Runtime(), images_and_labels(4)[0], []
    for runtime.gpu_room, on_cpu in ((2**30, False), (0, True)):
        features = Features(network, images, runtime)
        assert {kept.is_cpu for kept in features._cache} == {on_cpu}
        found.append(features[torch.arange(4, device=network.device)][0].cpu())
    torch.testing.assert_close(*found)


def test_features_leave_a_full_gpu_for_memory(simulated):
    simulated(caches_features)
