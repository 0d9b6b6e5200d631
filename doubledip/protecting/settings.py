"""The settings of `protect`."""

from pathlib import Path

from pydantic import Field

from doubledip.data import DataOptions
from doubledip.defenses.dp import DP
from doubledip.spec.document import Overrides, flatten, parse_overrides, validate


class ProtectSettings(DataOptions):
    backbone: str = "dinov2"
    #: A local file of the backbone's pretrained weights.
    weights: Path | None = None
    resolution: int | None = Field(None, ge=1, le=2048)
    #: The delta at which epsilon is stated. It does not change the model.
    delta: float = Field(1e-5, ge=1e-12, lt=1)
    #: How many parts the data is cut into, to estimate the accuracy where there is no test set.
    folds: int = Field(10, ge=2, le=100)


def protect_settings(max_asr: float, overrides: Overrides) -> tuple[ProtectSettings, DP]:
    typed = flatten(parse_overrides(overrides), list(ProtectSettings.model_fields), "--set ")
    settings = validate(ProtectSettings, typed, "--set")
    return settings, validate(DP, {"max_asr": float(max_asr), "delta": settings.delta}, "--max-asr")
