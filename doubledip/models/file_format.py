"""A model as files: its trained weights, and the card that says how to run them."""

import hashlib
import json
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import safetensors.numpy
from pydantic import Field, model_validator

from doubledip.errors import InputError
from doubledip.lazy import Tensor, torch
from doubledip.models.catalog import Architecture
from doubledip.spec.code import file_of, is_reference
from doubledip.spec.document import validate
from doubledip.spec.settings import Settings

FORMAT = 2
CARD_FILE = "doubledip.json"
#: The folder of the files that a card names, in an exported model or among an experiment's artifacts.
WEIGHTS_FOLDER = "weights"

#: Tensors by name, as in a `state_dict`.
State = dict[str, Tensor]
FileName = Annotated[str, Field(pattern=r"^\w+\.\w+$")]


class Promise(Settings):
    """What `protect` proved of a model. Nothing in it was measured on the records."""

    asr_proven: float
    tpr_at_1pct_fpr_proven: float
    epsilon: float
    delta: float
    #: The columns that name each image's person. With none, the unit is an image and its copies.
    grouped_by: tuple[str, ...]
    #: Whether images were used that the user declared public.
    public_images: bool
    made_on: date
    version: str


class Card(Settings):
    format: int = FORMAT
    architecture: Architecture
    classes: tuple[str, ...]
    #: False when the classes are only numbers.
    named: bool
    #: Height and width of the images that it was trained on. With None, each image keeps its own size.
    shape: tuple[int, int] | None
    #: Their depth, which says what is white in a 16-bit image. Format 1 has none.
    bits: int | None = Field(None, ge=8, le=16)
    #: Whether each image's own brightest pixel gives its depth instead.
    own_depth: bool = False
    sigma: float
    samples: int
    #: The defense, as a sweep file would name it, if it changes how the model answers.
    defense: dict[str, Any] | None = None
    #: File names of the pretrained weights, if any, and of what training changed.
    base: FileName | None
    trained: FileName
    #: File names of the user's own code that the model needs.
    code: tuple[FileName, ...] = ()
    #: The SHA-256 of those files, by name. An export has one for each.
    checksums: dict[str, str] = Field(default_factory=dict)
    #: The MLflow experiment that holds those files, once for all the rows that use them.
    experiment_id: str | None = None
    #: Whether it answers with probabilities. Only whoever exports or loads it can turn this on.
    scores: bool = False
    promise: Promise | None = None

    @model_validator(mode="after")
    def _all_code_is_declared(self) -> Self:
        """The user is asked about the files in `code`, so no other file may be run."""
        for name in (self.architecture.backbone, *(self.defense or ())):
            if is_reference(name) and file_of(name) not in self.code:
                raise ValueError(f"it names {name}, but does not carry that file")
        return self

    @property
    def numbered(self) -> bool:
        """Whether it answers with numbers. A label such as "02" stays text, so as to keep its zero."""
        return not self.named and all(str(int(name)) == name for name in self.classes)

    @property
    def files(self) -> list[str]:
        return [name for name in (self.base, self.trained, *self.code) if name]

    def checked(self, file: Path) -> bytes:
        """The content of one of its files, which must be what was written."""
        content = file.read_bytes()
        if file.name in self.checksums and self.checksums[file.name] != checksum(content):
            raise InputError(f"{file} has changed since the model was made; copy or export the model again")
        return content

    @classmethod
    def read(cls, folder: Path) -> "Card":
        if not (folder / CARD_FILE).is_file():
            raise InputError(f"{folder}: this is not a model that doubledip made; use a row's runs:/ID/model")
        stored = json.loads((folder / CARD_FILE).read_bytes())
        if stored["format"] > FORMAT:
            raise InputError(f"{folder}: the model has format {stored['format']}; upgrade doubledip")
        if stored["format"] == 1:  # Only `hamp` could change the answers, and a flag said so.
            stored |= {"format": 2, "defense": {"hamp": {}} if stored.pop("ranks_only") else None}
        return validate(cls, stored, str(folder / CARD_FILE))


@dataclass(frozen=True)
class TrainedModel:
    """What a defense returns for each training set."""

    #: `head.weight`, `head.bias`, and each `body.*` tensor that training changed.
    state: State
    #: For each epoch, `train_loss` (cross-entropy with the targets) and `train_acc` (percent).
    curve: dict[str, list[float]] = field(default_factory=dict)
    #: Figures that the defense adds to the model's rows, such as `epsilon`.
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelFile:
    """One or more trained models as safetensors, with tensors named `NUMBER/state|curve|metrics/NAME`."""

    payload: bytes

    @classmethod
    def of(cls, models: list[TrainedModel]) -> "ModelFile":
        tensors: State = {}
        for number, model in enumerate(models):
            tensors |= {f"{number}/state/{name}": tensor for name, tensor in model.state.items()}
            for kind, figures in (("curve", model.curve), ("metrics", model.metrics)):
                for name, value in figures.items():
                    tensors[f"{number}/{kind}/{name}"] = torch.tensor(value, dtype=torch.float64)
        return cls(to_bytes(tensors))

    @cached_property
    def models(self) -> list[TrainedModel]:
        models: dict[int, dict[str, dict]] = {}
        for path, tensor in from_bytes(self.payload).items():
            number, kind, name = path.split("/", 2)
            parts = models.setdefault(int(number), {"state": {}, "curve": {}, "metrics": {}})
            parts[kind][name] = tensor if kind == "state" else tensor.tolist()
        return [TrainedModel(**models[number]) for number in sorted(models)]

    @cached_property
    def digest(self) -> str:
        """Attacks are stored under this, since `dp` never trains the same weights twice."""
        return checksum(self.payload)[:32]

    def weights_only(self) -> "ModelFile":
        """Without the training curves and figures, which were measured on the records."""
        tensors = safetensors.numpy.load(self.payload)
        return ModelFile(safetensors.numpy.save({n: t for n, t in tensors.items() if "/state/" in n}))


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def to_cpu(tensors: State) -> State:
    """Contiguous copies on the CPU, which share no memory with the originals or with each other."""
    return {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }


def to_bytes(tensors: State) -> bytes:
    from safetensors.torch import save

    return save(to_cpu(tensors))


def from_bytes(payload: bytes) -> State:
    from safetensors.torch import load

    return load(payload)
