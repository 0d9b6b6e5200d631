"""Which records moved a trained layer?

A layer's change in training is a sum of outer products, one for each patch of each member: the gradient at
the layer's output times the patch. Ridge regression on all the candidates' patches estimates the first factor
of each product. A member's factors are large, and they point along the gradient of its own margin.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from doubledip.attacks.all_records import AllRecords, Weights
from doubledip.attacks.oracles import margins
from doubledip.lazy import Tensor, functional, torch

#: The most inputs of a layer, and the most patches of an image, that are read. They bound time and memory.
MOST_INPUTS, MOST_PATCHES = 4608, 256
#: The ridge penalties for the patches and for the layer's outputs, as shares of their mean variance.
INPUT_RIDGE, OUTPUT_RIDGE = 0.02, 0.05
#: Adding to a covariance reads all of it, so patches are gathered until there are this many.
ROWS_AT_ONCE = 2048


def layer_scores(records: AllRecords, held: Tensor, count: int) -> list[tuple[Tensor, Tensor]]:
    """For each of the last `count` layers, two scores [len(held)]: the factors' size, and their alignment."""
    weights = records.weights
    assert weights is not None
    layers = _last_layers(weights, records.images(held[:2]), count)
    if not layers:
        return []
    patches, gradients = [_Moments() for _ in layers], [_Moments() for _ in layers]
    for batch in records.batches(held):
        for number, (patch, gradient) in enumerate(_factors(weights, layers, *batch)):
            patches[number].add(patch)
            gradients[number].add(gradient)
    solutions = [
        torch.cholesky_solve(_change(weights, name, layers[name]).T, moments.root(INPUT_RIDGE))
        for name, moments in zip(layers, patches, strict=True)
    ]
    whitenings = [moments.whitening() for moments in gradients]
    found: list[list[tuple[Tensor, Tensor]]] = [[] for _ in layers]
    for batch in records.batches(held):
        for number, (patch, gradient) in enumerate(_factors(weights, layers, *batch)):
            factors = (patch - patches[number].mean) @ solutions[number]
            direction = functional.normalize(
                ((gradient - gradients[number].mean) @ whitenings[number]).flatten(1)
            )
            found[number].append(
                (factors.sum(1), ((factors @ whitenings[number]).flatten(1) * direction).sum(1))
            )
    scores = []
    for batches in found:
        sums, alignment = map(torch.cat, zip(*batches, strict=True))
        scores.append(((sums @ _Moments().add(sums[:, None]).whitening()).norm(dim=1), alignment))
    return scores


class _Moments:
    """The mean and covariance of vectors that come in batches [B, T, D]."""

    def __init__(self) -> None:
        self.count = 0
        self._waiting: list[Tensor] = []

    def add(self, batch: Tensor) -> "_Moments":
        rows = batch.flatten(0, 1)
        if not self.count:  # Sums around a first guess at the mean keep their digits.
            self.guess, self.sums = rows.mean(0), rows.new_zeros(rows.shape[1])
            self.products = rows.new_zeros(rows.shape[1], rows.shape[1])
        self._waiting.append(rows - self.guess)
        self.count += len(rows)
        self.sums += self._waiting[-1].sum(0)
        if sum(map(len, self._waiting)) >= ROWS_AT_ONCE:
            self._multiply()
        return self

    def _multiply(self) -> None:
        from doubledip.models.inference import linear

        if self._waiting:
            columns, self._waiting = torch.cat([rows.T for rows in self._waiting], 1), []
            self.products += linear(columns, columns)

    @property
    def mean(self) -> Tensor:
        return self.guess + self.sums / self.count

    def root(self, ridge: float) -> Tensor:
        """The Cholesky factor of the covariance plus a ridge."""
        self._multiply()
        covariance = self.products.addr(self.sums, self.sums, beta=1 / self.count, alpha=-1 / self.count**2)
        covariance.diagonal().add_(ridge * covariance.diagonal().mean() + 1e-20)
        return torch.linalg.cholesky(covariance)

    def whitening(self) -> Tensor:
        return torch.linalg.inv(self.root(OUTPUT_RIDGE)).T


def _last_layers(weights: Weights, pair: Tensor, count: int) -> dict[str, Any]:
    """The last linear layers and convolutions, but for the head, that were trained and see each image."""
    if weights.body is None or not count:
        return {}
    layers = {
        name: layer
        for name, layer in weights.body.named_modules()
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv2d)
        and getattr(layer, "groups", 1) == 1
        and not _is_pretrained(weights, name, layer)
    }
    if not layers:
        return {}
    (_, one), (logits, two) = (_run(weights, layers, images) for images in (pair[:1], pair))
    usable = [
        name
        for name, (inputs, _) in two.items()
        if len(inputs) == 2 * len(one[name][0]) and len(layers[name].weight) not in (1, logits.shape[-1])
    ]
    return {name: layers[name] for name in usable[-count:]}


def _is_pretrained(weights: Weights, name: str, layer: Any) -> bool:
    initial = weights.initial.get(f"{name}.weight")
    return initial is not None and torch.equal(initial.to(layer.weight), layer.weight)


def _run(weights: Weights, layers: dict[str, Any], images: Tensor) -> tuple[Tensor, dict[str, Any]]:
    """The logits; and for each layer in the order of use, its input and a zero that is added to its output.

    The gradient at that zero is the one at the output, even if the model then changes the output in place.
    """
    names, seen = {layer: name for name, layer in layers.items()}, {}

    def watch(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        zero = torch.zeros_like(output, requires_grad=True)
        seen[names[layer]] = inputs[0].detach().clone(), zero
        return output + zero

    with ExitStack() as hooks:
        for layer in layers.values():
            hooks.enter_context(layer.register_forward_hook(watch))
        return weights.model(images), seen


def _factors(
    weights: Weights, layers: dict[str, Any], images: Tensor, labels: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each layer's patches [B, T, inputs], and the margin's unit gradient at its output [B, T, outputs]."""
    with torch.enable_grad():
        logits, seen = _run(weights, layers, images)
        zeros = [seen[name][1] for name in layers]
        gradients = torch.autograd.grad(margins(logits, labels).sum(), zeros, materialize_grads=True)
    for (name, layer), gradient in zip(layers.items(), gradients, strict=True):
        inputs = seen[name][0]
        if isinstance(layer, torch.nn.Conv2d):
            patches = torch.stack([_thinned(_unfold(layer, image)) for image in inputs])
            gradient = gradient.flatten(2).mT
        else:
            patches = _thinned(inputs.reshape(len(images), -1, inputs.shape[-1]))
            gradient = gradient.reshape(len(images), -1, gradient.shape[-1])
        gradient = _at_most(gradient.float(), -2, MOST_PATCHES)
        yield patches.float(), functional.normalize(gradient.flatten(1)).view_as(gradient)


def _unfold(conv: Any, image: Tensor) -> Tensor:
    """[T, inputs]: the patches that a convolution meets in one image."""
    padding = conv.padding
    if isinstance(padding, str):
        reach = [
            (padding == "same") * gap * (size - 1)
            for gap, size in zip(conv.dilation, conv.kernel_size, strict=True)
        ]
        image = functional.pad(
            image, [side for each in reversed(reach) for side in (each // 2, each - each // 2)]
        )
        padding = 0
    return functional.unfold(image, conv.kernel_size, conv.dilation, padding, conv.stride).T


def _thinned(patches: Tensor) -> Tensor:
    return _at_most(_at_most(patches, -2, MOST_PATCHES), -1, MOST_INPUTS)


def _at_most(values: Tensor, axis: int, count: int) -> Tensor:
    """Evenly spaced entries along an axis."""
    size = values.shape[axis]
    if size <= count:
        return values
    return values.index_select(axis, torch.arange(count, device=values.device) * size // count)


def _change(weights: Weights, name: str, layer: Any) -> Tensor:
    """[outputs, inputs]: a layer's weights, without what weight decay has left of the pretrained ones."""
    trained = layer.weight.flatten(1).float()
    if (initial := weights.initial.get(f"{name}.weight")) is not None:
        initial = initial.flatten(1).to(trained)
        trained = trained - initial * (trained * initial).sum() / initial.square().sum().clamp(min=1e-30)
    return _at_most(trained, -1, MOST_INPUTS)
