"""`span` and `steal`, on small models whose members are known."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from toy_models import as_model, run

import doubledip
from doubledip.attacks.last_layer import last_layer
from doubledip.attacks.span import Span
from doubledip.attacks.steal import Steal
from doubledip.models.pixels import to_tensor

WIDTH = 96


def records(count, classes, seed=0):
    """Noisy copies of one pattern for each class. The first half are the members."""
    patterns = np.random.default_rng(0).normal(128, 12, (classes, 8, 8, 3))
    random = np.random.default_rng([seed, 1])
    labels = random.integers(classes, size=count)
    images = random.normal(patterns[labels], 40).clip(0, 255).astype(np.uint8)
    return images, labels, np.arange(count) < count // 2


def trained(images, labels, outputs, *, zero=True, body=False):
    """A head on random features, fitted by gradient descent from zero or from torch's initial weights."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Flatten(), nn.Linear(192, WIDTH), nn.Tanh(), nn.Linear(WIDTH, outputs))
    with torch.no_grad():
        net[1].weight.mul_(8)
        net[1].bias.copy_(-net[1].weight.sum(1) / 2)
        net[3].weight.mul_(not zero)
    optimizer = torch.optim.SGD((net if body else net[3]).parameters(), 0.1, momentum=0.9)
    inputs, truth = to_tensor(images, "cpu"), torch.tensor(labels)
    for _ in range(30):
        optimizer.zero_grad()
        logits = net(inputs)
        nn.functional.cross_entropy(nn.functional.pad(logits, (int(outputs == 1), 0)), truth).backward()
        optimizer.step()
    return net.requires_grad_(False).eval()


def case(count, classes, **options):
    images, labels, member = records(count, classes)
    return trained(images[member], labels[member], classes, **options), images, labels, member


def auc(measured, member):
    return roc_auc_score(member, measured["score"].reshape(len(member), -1)[:, 0])


@pytest.mark.parametrize(("count", "classes"), [(80, 2), (80, 5), (160, 5), (160, 20)])
def test_span_finds_every_member_even_among_more_candidates_than_features(count, classes):
    net, images, labels, member = case(count, classes)
    measured = run(Span(), as_model(net), images, labels)
    assert auc(measured, member) == 1 and not measured["queries"].any()


def test_span_is_not_thrown_by_dead_copied_or_badly_scaled_features():
    net, images, labels, member = case(80, 5)
    # The same head, on features that a rotation and uneven scales have spread over more dimensions.
    mixing = torch.linalg.qr(torch.randn(2 * WIDTH, WIDTH)).Q.T * 1e4
    mixing = torch.cat([mixing, mixing, 0 * mixing], 1)
    weight = net[3].weight @ mixing / 2e8
    measured = run(Span(), lambda queries: (net[:3](queries) @ mixing @ weight.T)[None], images, labels)
    assert auc(measured, member) == 1


def test_span_learns_the_noise_of_random_initial_weights():
    net, images, labels, member = case(80, 5, zero=False)
    assert auc(run(Span(), as_model(net), images, labels), member) > 0.9


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid", 1])
def test_span_reads_the_convolutions_that_training_changed(padding):
    images, labels, member = records(60, 3)
    torch.manual_seed(0)
    frozen = nn.Sequential(nn.Conv2d(3, 96, 4, 4), nn.BatchNorm2d(96), nn.Tanh()).requires_grad_(False)
    # Its weight is computed and not a parameter, and its output is changed in place.
    conv = nn.utils.parametrize.register_parametrization(
        nn.Conv2d(96, 64, 2, padding=padding), "weight", nn.Identity()
    )
    net = nn.Sequential(frozen, conv, nn.ReLU(True), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 3))
    initial = {"0.0.weight": frozen[0].weight, "1.weight": conv.weight.detach().clone()}
    optimizer = torch.optim.SGD(net.parameters(), 0.3)
    for _ in range(30):
        optimizer.zero_grad()
        logits = net(to_tensor(images[member], "cpu"))
        nn.functional.cross_entropy(logits, torch.tensor(labels[member])).backward()
        optimizer.step()
    net.requires_grad_(False).eval()
    scores = run(Span(), as_model(net), images, labels, body=net, initial=initial)["score"]
    assert scores.shape == (60, 1 + 3), "the head, and one layer: the frozen one is left out"
    assert roc_auc_score(member, scores[:, 1]) > 0.95


def test_an_attacker_who_holds_half_the_records_learns_less():
    net, images, labels, member = case(80, 5)
    assert 0.7 < auc(run(Span(share=0.5), as_model(net), images, labels), member) < 0.99


@pytest.mark.parametrize("attack", [Span(), Span(share=0.4), Steal(queries=20)], ids=lambda each: each.label)
def test_scores_do_not_depend_on_the_order_of_the_records(attack):
    net, images, labels, _ = case(80, 3)
    order = np.random.default_rng(0).permutation(80)
    first, second = (
        run(attack, as_model(net), images[rows], labels[rows], backbone=net[:3])
        for rows in (np.arange(80), order)
    )
    np.testing.assert_array_equal(first["score"][order], second["score"])


def test_records_that_are_not_scored_are_still_candidates_but_pay_for_no_queries():
    net, images, labels, _ = case(80, 3)
    scored, sent = np.array([0, 1, 2, 40, 41, 42]), []
    everyone, some = (run(Span(), as_model(net), images, labels, scored=rows) for rows in (None, scored))
    np.testing.assert_array_equal(some["score"], everyone["score"][scored])

    def model(queries):
        sent.append(queries)
        return net(queries)[None]

    measured = run(Steal(queries=200), model, images, labels, backbone=net[:3], scored=scored)
    sent = torch.cat(sent)
    assert 1150 < len(sent) == measured["queries"].sum() <= 1200
    assert torch.equal(sent, (sent * 255).round() / 255)


@pytest.mark.parametrize(("classes", "queries"), [(2, 100), (6, 200)])
def test_steal_finds_the_members_through_labels(classes, queries):
    net, images, labels, member = case(80, classes)
    assert auc(run(Steal(queries=queries), as_model(net), images, labels, backbone=net[:3]), member) > 0.98


def test_steal_pools_the_noisy_answers_of_a_smoothed_model():
    net, images, labels, member = case(60, 3)
    options = {"backbone": net[:3], "sigma": 0.05, "samples": 1}
    few, many = (
        auc(run(Steal(queries=q), as_model(net), images, labels, **options), member) for q in (20, 2000)
    )
    assert many > 0.9 and many > few + 0.1


class Wrapped(nn.Module):
    def __init__(self, net, after):
        super().__init__()
        self.net, self.after = net, after

    def forward(self, images):
        return self.after(self.net(images))


def as_convolution(net):
    conv = nn.Conv2d(WIDTH, 5, 1)
    conv.load_state_dict({"weight": net[3].weight[..., None, None], "bias": net[3].bias})
    return nn.Sequential(net[:3], nn.Unflatten(1, (WIDTH, 1, 1)), conv, nn.Flatten())


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "dress",
    [
        lambda net: Wrapped(net, lambda logits: logits.mul_(3).softmax(1)),
        lambda net: torch.export.export(net, (torch.rand(7, 3, 8, 8),)).module(),
        lambda net: torch.jit.script(net),
        as_convolution,
    ],
    ids=["softmax", "exported", "scripted", "convolution"],
)
def test_the_last_layer_is_found_however_the_model_is_written(dress):
    net, images, _, _ = case(7, 5)
    inputs = to_tensor(images, "cpu")
    found = last_layer(as_model(dress(net)), inputs)
    torch.testing.assert_close(tuple(found), (net[:3](inputs), net[3].weight, net(inputs)))


def audit(model, images, labels, member, attacks="span", **overrides):
    sets = ((images[side], labels[side]) for side in (member, ~member))
    overrides["public.backbone"] = "none"
    return doubledip.audit(model, *sets, attacks=attacks, overrides=overrides).results


def test_audit_reads_a_module_with_one_logit_through_smoothing_and_from_unscored_records():
    images, labels, member = records(80, 2)
    net = trained(images[member], labels[member], 1)
    found = audit(net, images, labels, member, records=15, smoothing={"sigma": 0.2, "samples": 1}).iloc[0]
    assert found["auc_span"] == 100 and found["records_span"] == 30
    assert found["asr_any"] == found["asr_span"] > found["asr"]


def test_audit_refuses_span_and_steal_where_they_do_not_apply():
    net, images, labels, member = case(40, 3)
    pooled = nn.Sequential(nn.Conv2d(3, 3, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    with pytest.raises(doubledip.InputError, match="span needs a model that ends in a linear layer"):
        audit(pooled, images, labels, member)
    with pytest.raises(doubledip.InputError, match="span needs weights"):
        audit(lambda queries: net(queries), images, labels, member)
    with pytest.raises(doubledip.InputError, match="steal needs a model that is only a head"):
        audit(net, images, labels, member, "steal")
