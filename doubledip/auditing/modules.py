"""A user's torch module: built from their file, and made fit to be attacked."""

import copy
import runpy
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from doubledip.errors import InputError, suggest
from doubledip.models.inference import FusedConv, sharing_copy, with_fast_layers
from doubledip.models.layers import Conv


def build_module(file: Path, function: str) -> nn.Module:
    """Unlike a sweep's files, this one may import the files beside it."""
    if not file.is_file():
        raise InputError(f"{file}: there is no such file; check the path")
    sys.path.insert(0, str(file.absolute().parent))
    try:
        names = runpy.run_path(str(file))
        if function not in names:
            defined = [name for name in names if not name.startswith("__")]
            raise InputError(f"{file}: it defines no {function}; {suggest(function, defined)}")
        built = names[function] if isinstance(names[function], nn.Module) else names[function]()
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # A training script may parse its arguments when it is run.
        raise InputError(f"{file}:{function} raised {type(error).__name__}: {error}; correct it") from error
    finally:
        sys.path.remove(str(file.absolute().parent))
    if not isinstance(built, nn.Module):
        raise InputError(f"{file}:{function} returned a {type(built).__name__}; return a torch.nn.Module")
    return built


def private_copy(module: nn.Module) -> nn.Module:
    """A copy that the audit may change. What is neither a layer nor a tensor, such as a logger, is shared."""
    kept: dict[int, Any] = {}
    for layer in module.modules():
        for value in vars(layer).values():
            if isinstance(value, Tensor) and not value.is_leaf:
                kept[id(value)] = value.detach()  # weight_norm leaves these, and they cannot be copied.
            elif not (isinstance(value, Tensor | nn.Module | dict | list | tuple) or callable(value)):
                kept[id(value)] = value
    try:
        with torch.no_grad():
            return copy.deepcopy(module, kept)
    except Exception as error:
        raise InputError(
            f"{type(module).__name__} cannot be copied ({error}); give it as a function: lambda x: model(x)"
        ) from error


def made_ready(module: nn.Module, device: torch.device) -> nn.Module:
    """In eval mode and in float32, without what was wrapped round it for training."""
    module = _unwrapped(module)
    # In training mode, dropout would blur the scores and BatchNorm would mix the records.
    if any(each.training for each in module.modules()):
        try:
            module.eval()
            print("The model was in training mode; it is audited in eval mode.", file=sys.stderr)
        except NotImplementedError:  # An exported graph has its mode fixed.
            pass
    for layer in module.modules():
        # Opacus's hooks fail on any backward pass outside training.
        getattr(layer, "_backward_hooks", {}).clear()
        # Half precision would tie the scores and lose small gradients. The model may still cast to it.
        parameters = list(layer.parameters(recurse=False))
        if any(each.dtype != torch.float32 for each in parameters) and not isinstance(
            layer, torch.jit.ScriptModule
        ):
            layer.register_forward_pre_hook(_as_float32)
        for parameter in parameters:
            parameter.requires_grad_(False)
    return module.float().to(device)


@torch.no_grad()
def speed_up(module: nn.Module, answers: Callable[[], Tensor]) -> None:
    """Run its plain convolutions and linear layers on faster kernels, if that leaves `answers` as they are.

    The kernels lay out their results channels last, which a model that calls `view` does not accept.
    """
    expected, changed = answers(), []
    for layer in module.modules():
        if layer._forward_pre_hooks or "forward" in vars(layer):  # It is not as plain as its type.
            continue
        if type(layer) is Conv or Conv.can_replace(layer):
            conv: Any = sharing_copy(layer)
            conv.__class__ = Conv
            vars(layer)["forward"] = FusedConv(conv, None, False).forward
        elif type(layer) is nn.Linear:
            vars(layer)["forward"] = with_fast_layers(layer).forward
        else:
            continue
        changed.append(layer)
    with suppress(InputError):
        if torch.allclose(answers(), expected, rtol=1e-4, atol=1e-4):
            return
    for layer in changed:
        del layer.forward


def _unwrapped(module: nn.Module) -> nn.Module:
    """Without the wrappers of DataParallel, DistributedDataParallel and torch.compile, at any depth."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    if "_orig_mod" in dict(module.named_children()):
        return _unwrapped(module.get_submodule("_orig_mod"))
    for name, child in module.named_children():
        if (inner := _unwrapped(child)) is not child:
            setattr(module, name, inner)
    return module


def _as_float32(layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(x.float() if isinstance(x, Tensor) and x.is_floating_point() else x for x in inputs)
