"""Release: a trained model as the card and files that leave the store, and as it answers queries."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from doubledip.data import Catalog, DataOptions
from doubledip.defenses.base import Defense
from doubledip.defenses.dp import DP
from doubledip.lazy import Tensor
from doubledip.models.file_format import Card, ModelFile, checksum
from doubledip.models.smoothing import Model
from doubledip.pipeline.model_spec import ModelSpec
from doubledip.spec import code
from doubledip.storage import names

if TYPE_CHECKING:
    from doubledip.models.network import Network


@dataclass(frozen=True)
class Release:
    card: Card
    #: A reader for each file that the card names. Pretrained weights are large, and may not be needed.
    files: dict[str, Callable[[], bytes]]


def release(
    spec: ModelSpec,
    trained: ModelFile,
    base: Callable[[], bytes],
    catalog: Catalog,
    *,
    sigma: float,
    samples: int,
    asked: DataOptions | None = None,
) -> Release:
    """`base` reads the pretrained weights, and `catalog` is that of the data that it was trained on.

    A catalog's image size and depth follow from the records, so a `dp` model keeps them only if `asked`.
    """
    private, asked = isinstance(spec.defense, DP), asked or DataOptions()
    weights = trained.weights_only()
    defense = spec.defense if spec.defense.changes_answers else None
    card = Card(
        architecture=spec.architecture,
        classes=catalog.classes,
        named=catalog.named,
        shape=None if private and not asked.image_size else catalog.shape,
        bits=asked.bits if private else catalog.bits,
        own_depth=private and not asked.bits,
        sigma=sigma,
        samples=samples,
        defense={defense.reference: defense.model_dump(mode="json")} if defense else None,
        base=f"{names.hash_of(spec.weights)}.safetensors" if spec.weights else None,
        trained=f"{weights.digest}.safetensors",
        code=tuple(sorted(spec.released_code)),
        checksums={f"{weights.digest}.safetensors": checksum(weights.payload)},
    )
    files: dict[str, Callable[[], bytes]] = {card.trained: lambda: weights.payload}
    files |= {card.base: base} if card.base else {}
    files |= {file: partial(str.encode, code.registered(file).source) for file in card.code}
    return Release(card, files)


@dataclass(frozen=True)
class Served:
    """Trained models as they answer queries, before any smoothing."""

    logits: Model
    defense: Defense

    def __call__(self, images: Tensor) -> Tensor:
        return self.defense.answer(self.logits(images))


def as_served(network: Network, files: Sequence[ModelFile], defense: Defense) -> Served:
    return Served(network.classifier([model.state for file in files for model in file.models]), defense)


def logits_of(model: Model) -> Model:
    return model.logits if isinstance(model, Served) else model
