"""An ONNX graph as a torch module, so that attacks get its gradients and its last layer.

It knows the operators of ordinary image classifiers in their usual forms, and may be wrong about others.
Its caller must therefore compare its answers with ONNX Runtime's.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional


def _pad(x: Tensor, pads: list[int], value: float = 0.0) -> Tensor:
    """ONNX lists all the beginnings and then all the ends; torch lists pairs, from the last axis back."""
    half = len(pads) // 2
    pairs = [pads[axis + end] for axis in reversed(range(half)) for end in (0, half)]
    return functional.pad(x, pairs, value=value) if any(pairs) else x


def _max_pool(x: Tensor, *, kernel_shape: Any, pads: Any = (), ceil_mode: int = 0, **given: Any) -> Tensor:
    x = _pad(x, pads, -math.inf)
    return functional.max_pool2d(x, kernel_shape, given.get("strides", 1), ceil_mode=bool(ceil_mode))


def _average_pool(x: Tensor, *, kernel_shape: Any, pads: Any = (0,) * 4, **given: Any) -> Tensor:
    ceil, count_padding = (bool(given.get(name)) for name in ("ceil_mode", "count_include_pad"))
    return functional.avg_pool2d(x, kernel_shape, given.get("strides", 1), pads[:2], ceil, count_padding)


def _resize(
    x: Tensor, roi: Any, scales: Any, sizes: Any = None, *, mode: bytes = b"nearest", **given: Any
) -> Tensor:
    size = sizes[-2:] if sizes is not None else scales[-2:].cpu() * torch.tensor(x.shape[-2:])
    kind = {b"nearest": "nearest", b"linear": "bilinear", b"cubic": "bicubic"}[mode]
    return functional.interpolate(x, _ints(size), mode=kind, antialias=bool(given.get("antialias")))


def _slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Any = None, steps: Any = None) -> Tensor:
    for place, axis in enumerate(range(len(starts)) if axes is None else _ints(axes)):
        part = slice(int(starts[place]), int(ends[place]), 1 if steps is None else int(steps[place]))
        x = x.index_select(axis, torch.tensor(range(x.shape[axis])[part], dtype=torch.int64, device=x.device))
    return x


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    for axis in sorted(_ints(axes)):
        x = x.unsqueeze(axis)
    return x


def _ints(values: Any) -> list[int]:
    return [int(value) for value in values]


_REAL = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
#: Each takes a node's inputs by position and its attributes by name.
OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "ArgMax": lambda x, axis=0, keepdims=1, **_: x.argmax(axis, bool(keepdims)),
    "AveragePool": _average_pool,
    "BatchNormalization": lambda x, weight, bias, mean, variance, epsilon=1e-5, **_: functional.batch_norm(
        x, mean, variance, weight, bias, eps=epsilon
    ),
    "Cast": lambda x, to, **_: x.float() if to in _REAL else x.bool() if to == TensorProto.BOOL else x.long(),
    "Clip": lambda x, min=None, max=None: x.clamp(min, max),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConstantOfShape": lambda shape, value=0: torch.as_tensor(value).to(shape.device).expand(_ints(shape)),
    "Div": lambda a, b: a / b if a.is_floating_point() else a // b,
    "Dropout": lambda x, *_, **__: x,
    "Equal": operator.eq,
    "Erf": torch.erf,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, _ints(shape))),
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": lambda x, index, axis=0: x[(slice(None),) * (axis % x.ndim) + (index,)],
    "Gelu": lambda x, approximate=b"none": functional.gelu(x, approximate=approximate.decode()),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "InstanceNormalization": lambda x, weight, bias, epsilon=1e-5: functional.instance_norm(
        x, weight=weight, bias=bias, eps=epsilon
    ),
    "LayerNormalization": lambda x, weight, bias=None, epsilon=1e-5, **_: functional.layer_norm(
        x, weight.shape, weight, bias, epsilon
    ),
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "MatMul": operator.matmul,
    "MaxPool": _max_pool,
    "Mul": operator.mul,
    "Pad": lambda x, pads, value=None, **_: _pad(x, _ints(pads), float(value or 0)),
    "Pow": operator.pow,
    "ReduceMean": lambda x, axes, keepdims=1, **_: x.mean(_ints(axes), bool(keepdims)),
    "Relu": torch.relu,
    "Reshape": lambda x, shape, **_: x.reshape([n or x.shape[axis] for axis, n in enumerate(_ints(shape))]),
    "Resize": _resize,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], device=x.device),
    "Sigmoid": torch.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Split": lambda x, split=None, axis=0, num_outputs=0: (
        x.chunk(num_outputs, axis) if split is None else x.split(_ints(split), axis)
    ),
    "Sqrt": torch.sqrt,
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(_ints(axes)),
    "Sub": operator.sub,
    "Tanh": torch.tanh,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": _unsqueeze,
    "Where": torch.where,
}


def _with_weights(layer: nn.Module, weight: Tensor, bias: Tensor | None) -> nn.Module:
    layer.weight, layer.bias = nn.Parameter(weight), None if bias is None else nn.Parameter(bias)  # type: ignore[assignment]
    return layer


def _linear(weight: Tensor, bias: Tensor | None = None, **given: Any) -> nn.Module:
    weight = weight if given.get("transB") else weight.T
    return _with_weights(nn.Linear(weight.shape[1], len(weight), device="meta"), weight, bias)


def _conv(weight: Tensor, bias: Tensor | None = None, *, pads: Any = (0,) * 4, **given: Any) -> nn.Module:
    stride, dilation, groups = (given.get(name, 1) for name in ("strides", "dilations", "group"))
    outputs, inputs, height, width = weight.shape
    even = pads[:2] == pads[2:]
    padding = pads[:2] if even else 0
    conv = nn.Conv2d(
        inputs * groups, outputs, (height, width), stride, padding, dilation, groups, device="meta"
    )
    layer = _with_weights(conv, weight, bias)
    return layer if even else nn.Sequential(nn.ZeroPad2d((pads[1], pads[3], pads[0], pads[2])), layer)


#: Each makes a layer from a node's weights and attributes.
LAYERS: dict[str, Callable[..., nn.Module]] = {"Conv": _conv, "Gemm": _linear, "MatMul": _linear}


class Graph(nn.Module):
    """From the graph's one input to a tuple of its outputs, in float32."""

    def __init__(self, graph: onnx.GraphProto, source: str, fixed_batch: int | None) -> None:
        """`source` names the input. Shapes that begin with `fixed_batch` are made to take any batch."""
        super().__init__()
        self.source, self.fixed_batch = source, fixed_batch
        self.outputs = [output.name for output in graph.output]
        constants = {tensor.name: _value(tensor) for tensor in graph.initializer}
        #: For each node: its operator, the names of its inputs and outputs, and its attributes.
        self.nodes: list[tuple[str, list[str], list[str], dict[str, Any]]] = []
        #: The nodes that have trained weights as torch's own layers, by their place in `nodes`.
        self.layers = nn.ModuleDict()
        for node in graph.node:
            attributes = {each.name: _value(helper.get_attribute_value(each)) for each in node.attribute}
            if node.op_type == "Constant":
                constants[node.output[0]] = torch.as_tensor(*attributes.values())
            elif node.op_type == "Identity" and node.input[0] in constants:
                constants[node.output[0]] = constants[node.input[0]]
            elif node.op_type in LAYERS and all(name in constants for name in node.input[1:]):
                weights = [constants[name] for name in node.input[1:]]
                self.layers[str(len(self.nodes))] = LAYERS[node.op_type](*weights, **attributes)
                self.nodes.append((node.op_type, [node.input[0]], list(node.output), {}))
            elif node.op_type in OPERATORS:
                self.nodes.append((node.op_type, list(node.input), list(node.output), attributes))
            else:
                raise NotImplementedError(f"it uses the operator {node.op_type}")
        used = {name for _, inputs, _, _ in self.nodes for name in inputs}
        self.constants = [name for name in constants if name in used]
        for number, name in enumerate(self.constants):
            self.register_buffer(f"constant_{number}", constants[name])

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        values = {name: getattr(self, f"constant_{number}") for number, name in enumerate(self.constants)}
        values[self.source] = images
        for number, (kind, inputs, outputs, attributes) in enumerate(self.nodes):
            given = [values[name] if name else None for name in inputs]
            if kind == "Reshape" and values[inputs[1]][0] == self.fixed_batch:
                given[1] = [len(images), *values[inputs[1]][1:]]
            run = self.layers[str(number)] if str(number) in self.layers else OPERATORS[kind]
            result = run(*given, **attributes)
            values.update(zip(outputs, result if isinstance(result, tuple) else [result], strict=False))
        return tuple(values[name] for name in self.outputs)


def _value(value: Any) -> Any:
    if not isinstance(value, TensorProto):
        return value
    tensor = torch.tensor(numpy_helper.to_array(value))
    return tensor.float() if tensor.is_floating_point() else tensor
