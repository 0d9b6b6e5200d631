import copy
import threading
from collections import namedtuple
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from generated_images import MEMBERS, OTHERS, Wrap, audit, figures, fit, leaky, pixels, small
from opacus import PrivacyEngine
from torch import nn

from doubledip import InputError

ATTACKS = "entropy,bim"


@cache
def plain():
    return figures(audit(leaky(), attacks=ATTACKS))


def made_private(net):
    """Both the wrapper that Opacus returns and the module that it was given now carry its hooks."""
    data = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.zeros(200)), 50)
    optimizer = torch.optim.SGD(net.train().parameters(), 0.1)
    options = {"noise_multiplier": 1, "max_grad_norm": 1}
    return PrivacyEngine().make_private(module=net, optimizer=optimizer, data_loader=data, **options)[0], net


def with_uncopiable_parts(net):
    nn.utils.weight_norm(net.inner[2])
    net.lock = threading.Lock()
    return net


def with_a_view(net):
    """A convolution that changes nothing. The faster kernel's result has a layout that `view` refuses."""
    same = nn.Conv2d(3, 3, 1, bias=False)
    nn.init.dirac_(same.weight)
    return nn.Sequential(Wrap(same, after=lambda y: y.view(len(y), -1).view_as(y)), net).eval()


FORMS = {
    "(logits, features)": lambda net: Wrap(net, after=lambda y: (y, y.repeat(1, 3))),
    "(features, logits)": lambda net: Wrap(net, after=lambda y: (-y, y)),
    "[labels, logits]": lambda net: Wrap(net, after=lambda y: [y.argmax(1), y]),
    "named tuple": lambda net: Wrap(net, after=lambda y: namedtuple("Out", "aux scores")(None, y)),
    "dict": lambda net: Wrap(
        net, after=lambda y: {"loss": y.sum(), "maps": [y[:, None] * y[..., None]], "out": y}
    ),
    "object": lambda net: Wrap(net, after=lambda y: SimpleNamespace(logits=y)),
    "1 x 1 map": lambda net: Wrap(net, after=lambda y: y[..., None, None]),
    "squeezed": lambda net: Wrap(net, after=torch.squeeze),
    "half": lambda net: net.half(),
    "casts to half": lambda net: Wrap(net.half(), lambda x: x.half()),
    "double": lambda net: net.double(),
    "in place": lambda net: Wrap(net.inner, lambda x: x.sub_(0.5).mul_(4)),
    "opacus": lambda net: made_private(net)[0],
    "hooked by opacus": lambda net: made_private(net)[1],
    "data parallel": nn.DataParallel,
    "compiled": lambda net: Wrap(torch.compile(net)),
    "calls view": with_a_view,
    "traced": lambda net: torch.jit.trace(net, torch.zeros(2, 3, 32, 32)),
    "weight_norm and a lock": with_uncopiable_parts,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", FORMS)
def test_ordinary_modules_give_the_plain_ones_figures(form):
    found = audit(FORMS[form](copy.deepcopy(leaky())), attacks=ATTACKS)
    assert figures(found) == pytest.approx(plain(), abs=0.1) and not found.rows[0].warnings


def test_a_one_channel_module_gets_grey_images():
    net = fit(small(channels=1), pixels(MEMBERS[0])[:, :1], MEMBERS[1])
    found = audit(net, (MEMBERS[0][..., 0], MEMBERS[1]), (OTHERS[0][..., 0], OTHERS[1]))
    expected = net(pixels(MEMBERS[0])[:, :1]).log_softmax(1)[range(200), MEMBERS[1]]
    assert list(found.records["entropy"][:200]) == pytest.approx(expected.tolist(), abs=1e-3)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (nn.Sequential(nn.Flatten(), nn.Linear(12, 4)), r"shape \(32, 3, 32, 32\) with RuntimeError.*resize"),
        (nn.Conv2d(3, 4, 3), r"returned shape \(32, 4, 30, 30\)"),
        (Wrap(small(), after=lambda y: None), "returned shape"),
        (Wrap(small(), after=lambda y: y / 0), "NaN or infinite"),
        (Wrap(small(), after=lambda y: y + torch.randn_like(y)), "changes from call to call"),
        ("mine.ckpt", "audit resnet18 --weights mine.ckpt"),
    ],
)
def test_other_models_are_refused_with_the_real_cause(model, words):
    with pytest.raises(InputError, match=words):
        audit(model)
