"""A classifier in an ONNX file: run by torch where that gives ONNX Runtime's answers, otherwise by that."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from doubledip.auditing.onnx_graph import Graph
from doubledip.auditing.preprocessing import Preprocessing
from doubledip.errors import InputError

_TYPES = {"float": torch.float32, "float16": torch.float16, "double": torch.float64, "uint8": torch.uint8}


class OnnxFile:
    def __init__(self, file: Path) -> None:
        if not file.is_file():
            raise InputError(f"{file}: there is no such file; check the path")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        try:
            self._session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its errors share no base class.
            raise InputError(f"{file}: ONNX Runtime cannot load it ({error}); export it again") from None
        self._file, inputs = file, self._session.get_inputs()
        kind = inputs[0].type.removeprefix("tensor(").removesuffix(")") if inputs else ""
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or kind not in _TYPES:
            takes = ", ".join(f"{each.name} {each.type} {each.shape}" for each in inputs)
            raise InputError(f"{file}: it takes {takes}; export a model whose one input is a batch of images")
        self._input, self._type = inputs[0].name, _TYPES[kind]
        self._batch, *sizes = (size if isinstance(size, int) else None for size in inputs[0].shape)
        self._channels_last = sizes[0] not in (1, 3) and sizes[2] in (1, 3)
        channels, height, width = (sizes[2], *sizes[:2]) if self._channels_last else sizes
        self.grey = channels == 1
        self.preprocessing = Preprocessing(
            resize=(height, width) if height and width else None, scale=255 if kind == "uint8" else 1
        )

    def run(self, images: Tensor) -> tuple[Tensor, ...]:
        """ONNX Runtime's outputs for preprocessed images [N, C, H, W]."""

        def run_batch(batch: Tensor) -> list[Tensor]:
            batch = batch.round().clamp(0, 255) if self._type == torch.uint8 else batch
            outputs = self._session.run(None, {self._input: batch.to("cpu", self._type).numpy()})
            return [torch.from_numpy(each) for each in outputs if isinstance(each, np.ndarray)]

        return _in_batches(
            run_batch, images.permute(0, 2, 3, 1) if self._channels_last else images, self._batch
        )

    def as_module(self, shape: tuple[int, int]) -> nn.Module | None:
        """The same function in torch, if it gives the same answers on random images of this shape."""
        count = (self._batch or 2) + 1
        images = torch.rand(count, 1 if self.grey else 3, *shape, generator=torch.Generator().manual_seed(0))
        images = images if self._type != torch.uint8 else (255 * images).round()
        tolerance = 2e-2 if self._type == torch.float16 else 1e-3
        # A graph with a fixed batch is faster if it can take any, but its shapes may not allow that.
        for batch in dict.fromkeys([None, self._batch]):
            try:
                graph = Graph(onnx.load(self._file).graph, self._input, None if batch else self._batch)
                module = _Layout(graph, self._channels_last, batch).eval().requires_grad_(False)
                pairs = zip(module(images), self.run(images), strict=True)
                if all((a - b).abs().max() <= tolerance * b.abs().max() for a, b in pairs):
                    return module
                cause = "its answers differ"
            except Exception as error:  # An operator in a form that `Graph` does not know can raise anything.
                cause = str(error)
        print(f"{self._file.name} cannot run in torch ({cause}), so it gives no gradients.", file=sys.stderr)
        return None


class _Layout(nn.Module):
    """Gives a graph its images in the order of axes, and in the batches, that it was exported for."""

    def __init__(self, graph: Graph, channels_last: bool, batch: int | None) -> None:
        super().__init__()
        self.graph, self.channels_last, self.batch = graph, channels_last, batch

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return _in_batches(
            self.graph, images.permute(0, 2, 3, 1) if self.channels_last else images, self.batch
        )


def _in_batches(run: Callable[[Tensor], Any], images: Tensor, size: int | None) -> tuple[Tensor, ...]:
    """`run`'s outputs, when it takes exactly `size` images at a time. Repeats fill the last batch."""
    if size is None:
        return tuple(run(images))
    filled = images[torch.arange(len(images) + -len(images) % size) % len(images)]
    answers = [run(batch) for batch in filled.split(size)]
    return tuple(torch.cat(parts)[: len(images)] for parts in zip(*answers, strict=True))
