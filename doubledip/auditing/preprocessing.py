"""What happens to an image in [0, 1] before the audited model gets it."""

from typing import Annotated, Self

import torch
from pydantic import BeforeValidator, Field, PositiveFloat, field_validator
from torch import Tensor
from torchvision.transforms import functional

from doubledip.errors import InputError
from doubledip.models.layers import bilinear
from doubledip.spec.settings import Settings, listed

#: Settings that are given together: naming one of them replaces all that the model's form implies.
FRAMING, NORMALISATION = ("resize", "crop"), ("scale", "mean", "std")


def _numbers(value: object) -> list[object]:
    return listed(value.split(",") if isinstance(value, str) else value)


class Preprocessing(Settings):
    """The steps in their order. `resize` and `crop` mean what torchvision's Resize and CenterCrop do."""

    #: The shorter side, or the height and the width.
    resize: int | tuple[int, int] | None = None
    crop: int | None = Field(None, ge=1, le=4096)
    bgr: bool = False
    #: Pixels become (scale * pixel - mean) / std, with one value for all channels or one for each.
    scale: float = Field(1, gt=0)
    mean: Annotated[tuple[float, ...], BeforeValidator(_numbers)] = (0,)
    std: Annotated[tuple[PositiveFloat, ...], BeforeValidator(_numbers)] = (1,)

    @field_validator("mean", "std")
    @classmethod
    def _one_for_each_channel(cls, values: tuple[float, ...]) -> tuple[float, ...]:
        if len(values) not in (1, 3):
            raise ValueError(f"it has {len(values)} numbers; give one, or one for each of the three channels")
        return values

    @field_validator("resize", mode="before")
    @classmethod
    def _a_size(cls, value: object) -> object:
        sides = [str(side).strip() for side in _numbers(value)]
        if value is not None and (
            len(sides) > 2 or not all(n.isdecimal() and 0 < int(n) <= 4096 for n in sides)
        ):
            raise ValueError(f"{value} is not a size; give the shorter side, or [height, width], up to 4096")
        return value if len(sides) == 1 and not isinstance(value, list) else (sides * 2)[:2]

    def following(self, given: "Preprocessing") -> Self:
        """These steps, but for those that the user has set in `given`."""
        named = given.model_fields_set
        groups = [group for group in (FRAMING, NORMALISATION, ("bgr",)) if named.intersection(group)]
        return self.model_copy(update={name: getattr(given, name) for group in groups for name in group})

    @property
    def shape(self) -> tuple[int, int] | None:
        """The height and width that a square image ends with; None if it keeps its own."""
        size = self.crop or self.resize
        return (size, size) if isinstance(size, int) else size

    def frame(self, images: Tensor) -> Tensor:
        """Resize and crop."""
        own, size = tuple(images.shape[-2:]), self.resize
        wanted = tuple(side * size // min(own) for side in own) if isinstance(size, int) else size
        if wanted and wanted != own:
            images = bilinear(images, wanted)
        return functional.center_crop(images, self.crop) if self.crop else images

    def apply(self, images: Tensor, *, grey: bool) -> Tensor:
        """A new tensor, which a model that works in place may change."""
        if grey and max(len(self.mean), len(self.std)) > 1:
            raise InputError("the model takes one channel; give one number each for mean and std")
        if grey:
            images = functional.rgb_to_grayscale(images)
        elif self.bgr:
            images = images.flip(1)
        mean, std = (torch.tensor(each).to(images).view(-1, 1, 1) for each in (self.mean, self.std))
        return ((self.scale * self.frame(images) - mean) / std).contiguous()

    def as_options(self, since: "Preprocessing | None" = None) -> str:
        """The `--set` options that lead from `since` to these steps; by default, from doing nothing."""
        plain = Preprocessing()
        options = []
        for group in (FRAMING, ("bgr",), NORMALISATION):
            if any(getattr(self, name) != getattr(since or plain, name) for name in group):
                needed = [name for name in group if getattr(self, name) != getattr(plain, name)] or group[-2:]
                options += [f"--set {name}={_typed(getattr(self, name))}" for name in needed]
        return " ".join(options)


def _typed(value: object) -> str:
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return ",".join(f"{number:.4g}" for number in listed(value))
