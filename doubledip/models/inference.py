"""Copies of a graph that only predict: BatchNorm folded away, and each layer in its fastest form."""

import copy
from collections.abc import Callable
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar

import torch
from timm.layers import Attention
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from doubledip.models.device import computing_in, dtype_in_use
from doubledip.models.layers import Conv

M = TypeVar("M", bound=nn.Module)
Kernel = Callable[[Tensor], Tensor]
#: Private torch calls into oneDNN. At 224 px they save 8% of a convolution, and on AMD processors half of a
#: linear layer. A torch without them uses the public `conv2d` and `linear`.
ONEDNN = torch.backends.mkldnn.is_available() and all(
    hasattr(torch.ops.mkldnn, name)
    for name in ("_reorder_convolution_weight", "_convolution_pointwise", "_linear_pointwise")
)


class FusedConv(nn.Module):
    """A convolution with the BatchNorm and the ReLU that follow it, if any, by the fastest kernel."""

    def __init__(self, conv: Conv, norm: nn.BatchNorm2d | None, relu: bool) -> None:
        super().__init__()
        self.conv, self.relu = sharing_copy(conv), relu
        if norm is not None:
            assert norm.running_mean is not None and norm.running_var is not None
            self.conv.weight, self.conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
        #: Each kernel holds the weights in its own layout, which saves converting them at every call.
        self.kernels: dict[tuple[object, ...], Kernel] = {}

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(dtype_in_use())
        if self.conv.dense_weight(x) is not None:
            build = self._dense
        elif x.is_cpu and not x.requires_grad and ONEDNN:
            build = self._onednn
        else:
            build = self._plain
        if (key := (build.__name__, x.shape[2:], x.dtype)) not in self.kernels:
            # A tensor made in inference mode could not serve a later call that needs gradients.
            with torch.inference_mode(False):
                bias = None if self.conv.bias is None else self.conv.bias.to(x.dtype)
                self.kernels[key] = build(x, bias)
        x = self.kernels[key](x)
        return x.relu() if self.relu and build != self._onednn else x

    def _dense(self, like: Tensor, bias: Tensor | None) -> Kernel:
        dense_weight = self.conv.dense_weight(like)
        assert dense_weight is not None
        weight = dense_weight.flatten(1).to(like.dtype).contiguous()
        return lambda x: nn.functional.linear(x.flatten(1), weight, bias)[:, :, None, None]

    def _onednn(self, like: Tensor, bias: Tensor | None) -> Kernel:
        conv, activation = self.conv, "relu" if self.relu else "none"
        geometry, shape = (conv.padding, conv.stride, conv.dilation, conv.groups), [32, *like.shape[1:]]
        weight = torch.ops.mkldnn._reorder_convolution_weight(conv.weight.to(like.dtype), *geometry, shape)
        return lambda x: torch.ops.mkldnn._convolution_pointwise(
            x.contiguous(memory_format=torch.channels_last), weight, bias, *geometry, activation, [], ""
        )

    def _plain(self, like: Tensor, bias: Tensor | None) -> Kernel:
        # A GPU's float32 kernels are faster with the channels first.
        conv, layout = self.conv, torch.channels_last if like.is_cpu else torch.contiguous_format
        weight = conv.weight.to(like.dtype).contiguous(memory_format=layout)
        return lambda x: nn.functional.conv2d(x, weight, bias, conv.stride, conv.padding)


class FastLinear(nn.Linear):
    """A linear layer whose weights need no gradient."""

    def forward(self, x: Tensor) -> Tensor:
        # Only a transformer's many tokens are worth rounding. A head gets one row for each image.
        if x.ndim > 2 and dtype_in_use() == torch.bfloat16:
            return linear(x.bfloat16(), *self._rounded)
        with computing_in(torch.float32):
            return linear(x.float(), self.weight, self.bias)

    @cached_property
    def _rounded(self) -> list[Tensor]:
        with torch.inference_mode(False):
            return [tensor.bfloat16() for tensor in self.parameters()]


class FastAttention(Attention):
    """In bfloat16 on a CPU, plain products are twice as fast as torch's fused attention."""

    @property  # type: ignore[misc]
    def fused_attn(self) -> bool:
        return dtype_in_use() == torch.float32


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """torch's `linear` by the fastest kernel. Only `x` gets a gradient."""
    if x.is_cpu and x.ndim > 1 and x.dtype != torch.float64 and ONEDNN:
        return _Product.apply(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        # The result is a view that autograd would not let the next layer change in place.
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "").detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return _Product.apply(gradient, context.weight.T, None), None, None


def with_fast_layers(part: Any) -> Any:
    """A copy of a module with its linear layers and attention in their fastest form."""
    if not isinstance(part, nn.Module):
        return part
    part = sharing_copy(part)
    for layer in part.modules():
        layer.__class__ = {nn.Linear: FastLinear, Attention: FastAttention}.get(type(layer), type(layer))
    return part


def sharing_copy(module: M) -> M:
    """A copy that shares the tensors, in which a tensor can be replaced without changing the original."""
    return copy.deepcopy(module, {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())})


def optimized(module: fx.GraphModule) -> fx.GraphModule:
    """The same function as `module` in eval mode, faster. Its parameters must not require gradients."""
    graph = copy.deepcopy(module.graph)
    parts = {
        node.target: with_fast_layers(attrgetter(node.target)(module))
        for node in graph.nodes
        if node.op in ("call_module", "get_attr")
    }

    def absorb(node: fx.Node, kind: type[M]) -> M | None:
        """Take out of the graph the only reader of `node`, if it is a `kind`."""
        reader, *others = node.users
        if others or reader.op != "call_module" or type(parts[reader.target]) is not kind:
            return None
        reader.replace_all_uses_with(node)
        graph.erase_node(reader)
        return parts[reader.target]

    for node in [node for node in graph.nodes if node.op == "call_module" and node.users]:
        if type(conv := parts[node.target]) is Conv:
            norm = absorb(node, nn.BatchNorm2d)
            absorb(node, nn.Identity)  # timm's unused drop block.
            node.target = f"fused_{node.name}"
            parts[node.target] = FusedConv(conv, norm, absorb(node, nn.ReLU) is not None)
    return fx.GraphModule(parts, graph).eval()
