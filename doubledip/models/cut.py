"""Cutting a network where its frozen tensors end.

The trunk is all that depends on no trained tensor, so it is the same at every epoch and for every model.
"""

import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.modules.batchnorm import _BatchNorm

from doubledip.models.layers import Classifier, Conv

_tracing = threading.Lock()


class _Tracer(fx.Tracer):
    """Looks inside the named modules only."""

    def __init__(self, opened: set[str]) -> None:
        super().__init__()
        self.opened, self.thread = opened, threading.get_ident()

    def is_leaf_module(self, module: nn.Module, path: str) -> bool:
        return path not in self.opened

    # While it traces, torch.fx intercepts the modules of every thread.
    def call_module(self, module: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if threading.get_ident() != self.thread:
            return forward(*args, **kwargs)
        return super().call_module(module, forward, args, kwargs)

    def getattr(self, name: str, value: Any, cache: dict[str, Any]) -> Any:
        return super().getattr(name, value, cache) if threading.get_ident() == self.thread else value


def cut(model: Classifier, trained: set[str], resolution: int) -> tuple[fx.GraphModule, fx.GraphModule]:
    """A trunk and a tail, sharing `model`'s modules, such that `tail(*trunk(images))` is `model(images)`.

    The cut is at the exact tensor where that can be traced, and otherwise before the block that holds it.
    """
    for opened in _attempts(model, trained):
        try:
            with _tracing:
                graph = _Tracer(opened).trace(model)
            trunk, tail = _split(model, graph, trained)
            if 0 < len(trained) < len(list(model.parameters())):
                _check_cacheable(trunk, resolution)
        except Exception:  # Code that cannot be traced fails in any way it likes.
            continue
        return trunk, tail
    return _split(model, _Tracer(set()).trace(model), trained)


def _attempts(model: nn.Module, trained: set[str]) -> Iterator[set[str]]:
    """Sets of modules to look inside, from the finest to the coarsest."""
    straddling, normalising = set(), set()
    for path, module in model.named_modules():
        atom = isinstance(module, _BatchNorm | Conv) or fx.Tracer().is_leaf_module(module, path)
        if path and not atom:
            if len({name in trained for name, _ in module.named_parameters(path)}) == 2:
                straddling.add(path)
            if any(isinstance(inner, _BatchNorm) for inner in module.modules()):
                normalising.add(path)
    if normalising:  # A BatchNorm can be folded only where the graph shows what feeds it.
        yield straddling | normalising
    for depth in sorted({path.count(".") for path in straddling}, reverse=True):
        yield {path for path in straddling if path.count(".") <= depth}
    yield set()


def _split(model: nn.Module, graph: fx.Graph, trained: set[str]) -> tuple[fx.GraphModule, fx.GraphModule]:
    owners = {name.rsplit(".", depth)[0] for name in trained for depth in range(name.count(".") + 1)}
    late: set[fx.Node] = set()
    for node in graph.nodes:
        trains = node.op in ("call_module", "get_attr") and node.target in owners
        if trains or node.op == "output" or late.intersection(node.all_input_nodes):
            late.add(node)
    early = [node for node in graph.nodes if node not in late]
    crossing = [node for node in early if node.op != "get_attr" and late.intersection(node.users)]

    trunk, tail = fx.Graph(), fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for node in early:
        copies[node] = trunk.node_copy(node, copies.__getitem__)
    trunk.output(tuple(copies[node] for node in crossing))
    copies = {node: tail.placeholder(node.name) for node in crossing}
    for node in graph.nodes:
        if node in late or (node.op == "get_attr" and late.intersection(node.users)):
            copies[node] = tail.node_copy(node, copies.__getitem__)
    return fx.GraphModule(model, trunk).eval(), fx.GraphModule(model, tail).eval()


def _check_cacheable(trunk: fx.GraphModule, resolution: int) -> None:
    with torch.no_grad():
        outputs = trunk(torch.zeros(2, 3, resolution, resolution, device=next(trunk.buffers()).device))
    if not all(isinstance(part, Tensor) and len(part) == 2 and part.is_floating_point() for part in outputs):
        raise ValueError("something other than one float tensor per image crosses the cut")
