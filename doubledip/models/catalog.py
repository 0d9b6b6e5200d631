"""What is known of each backbone without building it, and so without torch."""

import re

from doubledip.errors import InputError, suggest
from doubledip.spec.settings import Settings

#: The head's weight and bias, which always train.
HEAD_LAYERS = 2
#: The backbones whose accuracy and leakage have been measured to be the same after training in bfloat16.
TRAINED_IN_BFLOAT16 = ("resnet18",)


class Facts(Settings):
    #: Parameter tensors, the head's included.
    layers: int
    resolution: int
    min_resolution: int
    #: Numbers in the body.
    parameters: int
    #: Multiply-adds of the convolutions and linear maps, for one image at `resolution`.
    macs: int
    #: The share of `macs` after evenly spaced cuts, from nothing frozen to all but the head.
    tail_share: tuple[float, ...]
    #: How many features the head reads.
    width: int = 512

    def trained_share(self, frozen: int | None) -> float:
        """About what share of a forward pass comes after the cut."""
        cuts = max(1, self.layers - HEAD_LAYERS)
        cut, between = divmod((frozen or 0) * (len(self.tail_share) - 1) / cuts, 1)
        shares = self.tail_share[int(cut) : int(cut) + 2]
        return (1 - between) * shares[0] + between * shares[-1]


class Architecture(Settings):
    #: A built-in name, `timm/<name>`, or a pinned `FILE.py:NAME`.
    backbone: str
    classes: int
    resolution: int
    #: How many leading parameter tensors keep their pretrained values; None trains from scratch.
    frozen: int | None
    group_norm: bool = False


BUILT_IN = {
    "vgg19": Facts(
        layers=38,
        resolution=224,
        min_resolution=32,
        parameters=139_570_240,
        macs=19_627_966_464,
        tail_share=(1.0, 0.9, 0.85, 0.71, 0.62, 0.43, 0.38, 0.19, 0.1, 0.05, 0.03, 0.0, 0.0),
        width=4096,
    ),
    "resnet18": Facts(
        layers=62,
        resolution=224,
        min_resolution=8,
        parameters=11_176_512,
        macs=1_813_561_344,
        tail_share=(1.0, 0.87, 0.74, 0.68, 0.58, 0.52, 0.45, 0.36, 0.29, 0.23, 0.13, 0.06, 0.0),
    ),
    "swin_t": Facts(
        layers=173,
        resolution=224,
        min_resolution=8,
        parameters=27_519_354,
        macs=4_349_657_088,
        tail_share=(1.0, 0.94, 0.86, 0.77, 0.69, 0.62, 0.52, 0.41, 0.33, 0.25, 0.17, 0.08, 0.0),
        width=768,
    ),
    "dinov2": Facts(
        layers=176,
        resolution=224,
        min_resolution=16,
        parameters=21_628_800,
        macs=5_514_854_400,
        tail_share=(1.0, 0.93, 0.85, 0.74, 0.66, 0.58, 0.49, 0.41, 0.33, 0.25, 0.16, 0.08, 0.0),
        width=768,
    ),
    "facenet": Facts(
        layers=380,
        resolution=160,
        min_resolution=75,
        parameters=23_482_624,
        macs=1_417_662_304,
        tail_share=(1.0, 0.65, 0.62, 0.6, 0.46, 0.38, 0.31, 0.25, 0.17, 0.09, 0.05, 0.02, 0.0),
    ),
}

_WEIGHTS = {
    "vgg19": "timm/vgg19.tv_in1k",
    "resnet18": "timm/resnet18.tv_in1k",
    "swin_t": "timm/swin_tiny_patch4_window7_224.ms_in1k",
    "dinov2": "timm/vit_small_patch14_dinov2.lvd142m",
    "facenet": "https://github.com/timesler/facenet-pytorch/releases/download/v2.2.9/20180402-114759-vggface2.pt",
}


def hub_id(name: str) -> str:
    """What identifies a backbone's default weights: a timm name, or FaceNet's address."""
    if name in _WEIGHTS:
        return _WEIGHTS[name]
    if not name.startswith("timm/"):
        raise InputError(
            f'backbone "{name}" is unknown; {suggest(name, [*_WEIGHTS, "timm/<name>", "FILE.py:NAME"])}'
        )
    return name


def frozen_count(name: str, facts: Facts, value: int | str) -> int | None:
    """The number of frozen tensors that a count, a share such as "50%", "head" or "scratch" stands for."""
    most = facts.layers - HEAD_LAYERS
    text = str(value).strip().lower()
    if text == "scratch":
        return None
    if text == "head":
        return most
    if (share := re.fullmatch(r"(\d+(?:\.\d+)?) ?%", text)) and float(share[1]) <= 100:
        return min(most, round(facts.layers * float(share[1]) / 100))
    if not re.fullmatch(r"-?\d+", text):
        raise InputError(
            f'"{value}" does not say what to freeze; use 0 to {most}, 0% to 100%, "head" or "scratch"'
        )
    if not 0 <= int(text) <= most:
        raise InputError(
            f'{name} has {facts.layers} layers, so {value} cannot be frozen; use 0 to {most}, or "head"'
        )
    return int(text)
