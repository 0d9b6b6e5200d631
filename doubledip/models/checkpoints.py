"""The tensors in a checkpoint, however a training script wrapped them. No pickled code is run."""

import re
import sys
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from doubledip.errors import InputError
from doubledip.models.file_format import State

#: What DataParallel, Opacus and torch.compile add to the names of the module that they wrap.
_WRAPPERS = re.compile(r"(?<![^.])(module|_module|_orig_mod)\.")
#: A running average of the weights, which training scripts save beside the weights themselves.
_AVERAGE = re.compile(r"(?<![a-z])ema(?![a-z])", re.IGNORECASE)


class _AnyObject:
    """Stands in for a class or function that the file names, so that the real one is never imported."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


class _NumpyObject:
    """The same for NumPy's arrays and types, whose pickled state does not fit into a dictionary."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


def read_tensors(file: Path, key: str | None = None) -> State:
    """Every tensor in the file, or under its `key`, by its dotted path."""
    if not file.is_file():
        raise InputError(f"{file}: there is no such weights file; check the path")
    foreign: list[str] = []
    try:
        if file.suffix.lower() == ".safetensors":
            content = load_file(file)
        else:
            if zipfile.is_zipfile(file):
                foreign = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(file))
            stand_ins = [(_NumpyObject if name.startswith("numpy") else _AnyObject, name) for name in foreign]
            with torch.serialization.safe_globals([*stand_ins]):
                content = torch.load(file, map_location="cpu", weights_only=True)
        tensors = dict(_walk(content, "", set()))
    except Exception as error:  # Unpickling damaged bytes can raise nearly anything.
        cause = f"it holds {', '.join(foreign[:3])}" if foreign else "it holds code, or it is damaged"
        raise InputError(
            f"{file}: this is not a file of plain tensors ({cause}); "
            "save the weights as .safetensors, or with torch.save(model.state_dict(), FILE)"
        ) from error
    if key is None:
        return tensors
    under = _WRAPPERS.sub("", f"{key}.")
    if not (chosen := {name: t for name, t in tensors.items() if _WRAPPERS.sub("", name).startswith(under)}):
        keys = dict.fromkeys(name.partition(".")[0] for name in tensors)
        raise InputError(f"{file}: it has no tensors under {key}; use one of {', '.join(list(keys)[:8])}")
    return chosen


def _walk(content: object, path: str, seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        yield path.removesuffix("."), content
    elif isinstance(content, Mapping) and id(content) not in seen:
        seen.add(id(content))
        # A module that was pickled whole keeps its tensors and its layers in these attributes.
        parts = [getattr(content, name, {}) for name in ("_parameters", "_buffers", "_modules")]
        for part in (content, *parts):
            for name, value in part.items():
                yield from _walk(value, f"{path}{name}.", seen)


@dataclass(frozen=True)
class Located:
    #: The network's tensors that the file has, under the network's own names.
    state: State
    #: The file's other tensors, such as a head. Those with the network's prefix have lost it.
    rest: State


def locate(
    tensors: Mapping[str, Tensor], wanted: Mapping[str, Tensor], rename: Callable[[str], str] = str
) -> Located:
    """Find the tensors of the state `wanted` among a file's, under whichever prefix holds most of them."""
    own = {_WRAPPERS.sub("", name): name for name in wanted}
    tensors = {_WRAPPERS.sub("", name): tensor for name, tensor in tensors.items()}

    def own_name(name: str) -> str | None:
        return own.get(name) or own.get(rename(name))

    hits = Counter(
        prefix for name in tensors for prefix in _prefixes(name) if own_name(name.removeprefix(prefix))
    )
    most = max(hits.values(), default=0)
    if most <= len(wanted) / 2 and (in_order := _locate_by_order(tensors, wanted)):
        return in_order
    prefixes = [prefix for prefix, count in hits.items() if count == most] or [""]
    averages = tuple(prefix for prefix in prefixes if _AVERAGE.search(prefix))
    if 0 < len(averages) < len(prefixes):
        print(
            "The checkpoint's running average of the weights is left out. "
            f"To audit that, add --set weights_key={averages[0][:-1]}",
            file=sys.stderr,
        )
        prefixes = [prefix for prefix in prefixes if prefix not in averages]
        tensors = {name: tensor for name, tensor in tensors.items() if not _AVERAGE.search(name)}
    states = [
        {
            found: tensor
            for name, tensor in tensors.items()
            if name.startswith(prefix) and (found := own_name(name.removeprefix(prefix)))
        }
        for prefix in prefixes
    ]
    if most > len(wanted) / 2 and not all(_same(states[0], other) for other in states[1:]):
        keys = [prefix.removesuffix(".") or "the top level" for prefix in prefixes]
        raise InputError(
            f"it holds several such networks, under {' and '.join(keys[:4])}; "
            f"save one alone, or in an audit add --set weights_key={keys[-1]}"
        )
    taken = {name for name in tensors for p in prefixes if name.startswith(p) and own_name(name[len(p) :])}
    rest = {rename(name.removeprefix(prefixes[0])): tensors[name] for name in tensors if name not in taken}
    return Located(states[0], rest)


def _prefixes(name: str) -> list[str]:
    return ["", *(name[: dot.end()] for dot in re.finditer(r"\.", name))]


def _same(first: State, second: State) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def _locate_by_order(tensors: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> Located | None:
    """Layers that were moved into an nn.Sequential have lost their names, but keep their order and shapes."""

    def outline(state: Mapping[str, Tensor]) -> list[tuple[str, torch.Size]]:
        return [(name.rpartition(".")[2], tensor.shape) for name, tensor in state.items()]

    given, needed, names = outline(tensors), outline(wanted), list(tensors)
    starts = [start for start in range(len(given)) if given[start : start + len(needed)] == needed]
    if len(starts) != 1:
        return None
    used = dict(zip(names[starts[0] :], wanted, strict=False))
    return Located(
        {own: tensors[name] for name, own in used.items()},
        {name: tensor for name, tensor in tensors.items() if name not in used},
    )


def checked_state(name: str, found: Located, wanted: Mapping[str, Tensor]) -> State:
    """The whole state of the network called `name`, with the types and shapes that it needs."""
    state = {}
    for key, own in wanted.items():
        tensor = found.state.get(key, own if key.endswith("num_batches_tracked") else None)
        if tensor is None:
            others = f"its other tensors begin with {next(iter(found.rest))}" if found.rest else "nor others"
            raise InputError(f"it has no {key} ({others}); give weights of {name}")
        if tensor.ndim == 2 and own.ndim == 4 and tensor.numel() == own.numel():
            # torchvision's linear layers are convolutions in timm's VGG.
            tensor = tensor.reshape(own.shape)
        if tensor.shape != own.shape:
            remedy = (
                "set the `resolution` that it was trained at" if "pos" in key else f"give weights of {name}"
            )
            raise InputError(
                f"{key} has shape {list(tensor.shape)} where {name} needs {list(own.shape)}; {remedy}"
            )
        state[key] = tensor.detach().to(own.dtype).contiguous()
        if not state[key].float().sum().isfinite():
            raise InputError(f"{key} holds NaN or infinity; give the weights of a sound model")
    if deeper := [key for key in found.rest if _extends(key, state)]:
        raise InputError(f"{name} has no {deeper[0]}; name the backbone that these weights are of")
    return state


def _extends(key: str, state: State) -> bool:
    """Whether `key` is a weight in a further block of the same kind, as ResNet-34 has beside ResNet-18."""
    return key.endswith("weight") and re.sub(r"\.\d+\.(?!.*\.\d+\.)", ".0.", key) in state
