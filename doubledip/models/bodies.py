"""Building a backbone without its head: empty, from given weights, or randomly initialised."""

import math
import sys
from collections.abc import Mapping
from contextvars import ContextVar

import timm
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.module import register_module_parameter_registration_hook

from doubledip.models.backbones import backbone
from doubledip.models.file_format import State
from doubledip.models.layers import Conv, Prepare, VggMlp
from doubledip.models.seeding import seeded

_building_empty = ContextVar("building_empty", default=False)


def _skip_storage(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter | None:
    return nn.Parameter(parameter.to("meta")) if _building_empty.get() else None


# Building on the meta device would empty the buffers too, and no weights file holds some of those.
register_module_parameter_registration_hook(_skip_storage)  # type: ignore[arg-type]


def preparation(name: str, resolution: int) -> Prepare:
    source = backbone(name)
    return Prepare(resolution, source.mean, source.std, source.sharp_enlarging)


def empty_body(name: str, resolution: int, group_norm: bool = False) -> nn.Module:
    """A body whose parameters have yet to be given values, which takes no time to build."""
    if not backbone(name).builds_empty:
        return random_body(name, resolution, group_norm, seed=0)
    token = _building_empty.set(True)
    try:
        body = _build(name, resolution, group_norm)
    finally:
        _building_empty.reset(token)
    # Some buffers are made on their parameters' device, and so have no values either.
    for module in body.modules():
        if isinstance(module, timm.models.swin_transformer.SwinTransformerBlock):
            module.register_buffer("attn_mask", module.get_attn_mask(), persistent=False)
    if any(buffer.is_meta for buffer in body.buffers()):
        return random_body(name, resolution, group_norm, seed=0)
    return body


def random_body(name: str, resolution: int, group_norm: bool, seed: int) -> nn.Module:
    with seeded(seed):
        return _build(name, resolution, group_norm)


def pretrained_body(name: str, resolution: int, weights: Mapping[str, Tensor]) -> nn.Module:
    """A body that shares memory with `weights`."""
    body = empty_body(name, resolution)
    body.load_state_dict(resized(weights, body), assign=True)
    return body


def resized(weights: Mapping[str, Tensor], body: nn.Module) -> State:
    """`weights` with their position tables fitted to the resolution that `body` was built for."""
    weights = dict(weights)
    shapes = {name: tensor.shape for name, tensor in body.state_dict().items()}
    misfits = [name for name in shapes if name in weights and weights[name].shape != shapes[name]]
    if isinstance(body, timm.models.SwinTransformer):
        # A smaller window has fewer offsets, and each keeps the bias that was learnt for it.
        for name in misfits:
            old, new = math.isqrt(len(weights[name])), math.isqrt(shapes[name][0])
            if name.endswith("relative_position_bias_table") and new < old:
                kept = slice((old - new) // 2, (old + new) // 2)
                weights[name] = weights[name].view(old, old, -1)[kept, kept].flatten(0, 1)
    elif any("pos" in name for name in misfits):
        convert = getattr(sys.modules[type(body).__module__], "checkpoint_filter_fn", None)
        return convert(weights, body) if convert else weights
    return weights


def _build(name: str, resolution: int, group_norm: bool) -> nn.Module:
    body = backbone(name).build(resolution)
    for path, module in list(body.named_modules()):
        if Conv.can_replace(module):
            module.__class__ = Conv
        elif type(module) is timm.models.vgg.ConvMlp:
            module.__class__ = VggMlp
        elif group_norm and isinstance(module, _BatchNorm):
            norm = nn.GroupNorm(math.gcd(8, module.num_features), module.num_features)
            # Some of timm's BatchNorms hold their activation.
            act = getattr(module, "act", None)
            body.set_submodule(path, norm if act is None else nn.Sequential(norm, act))
    return body.eval()
