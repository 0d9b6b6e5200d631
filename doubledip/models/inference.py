"""Copies of a graph that only predict: BatchNorm folded away, and convolutions in their fastest form."""

import copy
from operator import attrgetter
from typing import TypeVar

import torch
from torch import Tensor, fx, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from doubledip.models.layers import Conv

M = TypeVar("M", bound=nn.Module)


class FusedConv(nn.Module):
    """A convolution with the BatchNorm and the ReLU that follow it, if any, in channels-last layout."""

    def __init__(self, conv: Conv, norm: nn.BatchNorm2d | None, relu: bool) -> None:
        super().__init__()
        self.conv, self.relu = sharing_copy(conv), relu
        if norm is not None:
            assert norm.running_mean is not None and norm.running_var is not None
            self.conv.weight, self.conv.bias = fuse_conv_bn_weights(
                conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
        #: The weights laid out for each size of input, which saves doing so at every call.
        self.layouts: dict[tuple[object, ...], Tensor] = {}

    def forward(self, x: Tensor) -> Tensor:
        conv, taps = self.conv, self.conv.taps(x)
        geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        onednn = x.is_cpu and not x.requires_grad and torch.backends.mkldnn.is_available()
        key = (onednn and taps is None, *x.shape[-2:])
        if (weight := self.layouts.get(key)) is None:
            # A tensor made in inference mode could not serve a later call that needs gradients.
            with torch.inference_mode(False):
                if taps is not None:
                    weight = taps.flatten(1).contiguous()
                elif onednn:
                    weight = torch.ops.mkldnn._reorder_convolution_weight(
                        conv.weight, *geometry, [32, *x.shape[1:]]
                    )
                else:
                    weight = conv.weight.contiguous(memory_format=torch.channels_last)
            self.layouts[key] = weight
        if taps is not None:
            x = nn.functional.linear(x.flatten(1), weight, conv.bias)[:, :, None, None]
        elif onednn:
            x, activation = x.contiguous(memory_format=torch.channels_last), "relu" if self.relu else "none"
            return torch.ops.mkldnn._convolution_pointwise(
                x, weight, conv.bias, *geometry, activation, [], ""
            )
        else:
            x = nn.functional.conv2d(x, weight, conv.bias, conv.stride, conv.padding)
        return x.relu_() if self.relu else x


def sharing_copy(module: M) -> M:
    """New modules round the same tensors, so that replacing one of them leaves the original alone."""
    return copy.deepcopy(module, {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())})


def optimized(module: fx.GraphModule) -> fx.GraphModule:
    """The same function as `module` in eval mode, faster. Its parameters must not require gradients."""
    graph = copy.deepcopy(module.graph)
    parts = {
        node.target: attrgetter(node.target)(module)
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
