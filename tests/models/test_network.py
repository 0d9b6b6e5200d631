from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from doubledip.models import inference
from doubledip.models.device import fast_dtype
from doubledip.models.layers import Conv
from doubledip.models.memo import Memo
from doubledip.models.network import Network
from doubledip.models.rough import roughly


def made_up_state(lab, network, seed):
    generator = torch.Generator().manual_seed(seed)
    body = dict(network.tail({}).named_parameters())
    state = {name: body[name] * (1 + torch.rand(1, generator=generator) / 10) for name in network.trained}
    weight = torch.randn(10, network.width, generator=generator)
    return state | {"head.weight": weight, "head.bias": torch.randn(10, generator=generator)}


@pytest.mark.parametrize(
    ("name", "resolution", "frozen", "batch"),
    [
        ("resnet18", 32, 0, 2),
        ("resnet18", 40, 20, 12),
        ("resnet18", 64, 50, 2),
        ("resnet18", 64, "head", 2),
        ("swin_t", 32, 150, 2),
        ("facenet", 75, 361, 2),
        ("timm/test_vit", 32, 1, 2),
        ("timm/test_efficientnet", 32, "50%", 2),
    ],
)
def test_the_classifier_matches_plain_models_in_value_and_gradient(lab, name, resolution, frozen, batch):
    network = lab.network(frozen, name, resolution)
    states = [made_up_state(lab, network, seed) for seed in range(2)]
    classify, images = network.classifier(states), torch.rand(batch, 3, 8, 8, generator=torch.manual_seed(0))
    with torch.inference_mode():
        quick = classify(images)
    images.requires_grad_()
    found, expected = classify(images), torch.stack([lab.plain(network, state)(images) for state in states])
    gradients = [torch.autograd.grad(logits[..., 0].sum(), images)[0] for logits in (found, expected)]
    assert (quick - expected).norm() < 1e-4 * expected.norm()
    assert (found - expected).norm() < 1e-4 * expected.norm()
    assert (gradients[0] - gradients[1]).norm() < 2e-2 * gradients[1].norm()


@pytest.mark.skipif(fast_dtype(torch.device("cpu")) == torch.float32, reason="this CPU has no bfloat16")
def test_features_in_bfloat16_are_close_and_leave_the_weights_as_they_are(lab):
    # Untrained blocks are scaled almost to nothing, which would hide their rounding.
    base = {name: t.clone().fill_(0.5) if "gamma" in name else t for name, t in lab.base("dinov2").items()}
    shape = lab.network("head", "dinov2").architecture
    network = Network(shape, base, "cpu", base_key="rounded")
    rough = roughly(lambda images: network.trunk(images)[0])(lab.pixels(0, 2))
    (exact,) = network.trunk(lab.pixels(0, 2))
    assert torch.equal(exact, Network(shape, base, "cpu").trunk(lab.pixels(0, 2))[0])
    assert rough.dtype == torch.float32 and 1e-4 < (rough - exact).norm() / exact.norm() < 0.05


@pytest.mark.parametrize("name", ["timm/test_resnet", "timm/test_vit"])
def test_a_torch_without_the_private_kernels_gives_the_same_features(lab, monkeypatch, name):
    (fast,) = lab.network("head", name).trunk(lab.pixels(0, 4))
    monkeypatch.setattr(inference, "ONEDNN", False)
    monkeypatch.setattr(inference.FusedConv, "_onednn", None)
    monkeypatch.setattr(inference, "_Product", None)
    (public,) = lab.network("head", name).trunk(lab.pixels(0, 4))
    torch.testing.assert_close(public, fast, atol=1e-4, rtol=1e-4)


def test_the_cut_falls_inside_a_block(lab):
    network = lab.network(50, "resnet18", 64)
    assert network.trained[0] == "body.layer4.0.bn2.bias"
    assert [tuple(part.shape[1:]) for part in network.trunk(lab.pixels(0, 2))] == [(256, 4, 4), (512, 2, 2)]


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "size"),
    [(3, 1, 1, 1), (3, 2, 1, 2), (7, 1, 0, 7), (1, 2, 0, 2), (3, 1, 1, 2)],
)
def test_single_pixel_convolutions_are_exact(kernel, stride, padding, size):
    conv, x = Conv(4, 5, kernel, stride, padding), torch.randn(3, 4, size, size)
    torch.testing.assert_close(conv(x), torch.conv2d(x, conv.weight, conv.bias, stride, padding))


def test_the_public_features_are_the_pretrained_ones_at_any_depth(lab):
    images = torch.rand(3, 3, 32, 32)
    (expected,) = lab.network(frozen="head").trunk(images)
    for frozen in (0, 30, "head"):
        found = lab.network(frozen=frozen).public_features()(images)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert lab.network(frozen="scratch").public_features() is None


def test_threads_classify_while_other_networks_are_built(lab):
    network = lab.network("50%")
    classify, images = network.classifier([made_up_state(lab, network, 0)]), lab.pixels(0, 4)
    with ThreadPoolExecutor(2) as pool:
        building = pool.submit(lambda: [lab.network("50%") for _ in range(3)])
        answers = list(pool.map(classify, [images] * 40))
    assert len(building.result()) == 3
    assert all(torch.equal(answer, classify(images)) for answer in answers)


def test_head_only_networks_share_features_by_base_key(lab):
    images = torch.rand(4, 3, 8, 8)
    features = lab.network("head", base_key="a").trunk(images)[0]
    same, other = lab.network("head", base_key="a"), lab.network("head", base_key="b")
    same._fast_trunk = other._fast_trunk = lambda batch: (torch.zeros_like(features),)
    assert torch.equal(same.trunk(images)[0], features)
    assert not other.trunk(images)[0].any()
    assert not same.trunk(images / 2)[0].any()
    assert not same.trunk(images.requires_grad_())[0].any()


def test_the_memo_forgets_the_least_recently_used():
    memo, computed = Memo(max_bytes=8), []
    for value in (1.0, 2.0, 1.0, 3.0, 1.0, 2.0):
        memo.features("network", torch.tensor([value]), lambda x: computed.append(x.item()) or x)
    assert computed == [1, 2, 3, 2]
