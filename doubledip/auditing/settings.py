"""The settings of an audit."""

from collections.abc import Sequence
from typing import Any

from pydantic import ConfigDict, Field, field_validator

from doubledip.auditing.preprocessing import Preprocessing
from doubledip.data import DataSettings
from doubledip.pipeline.findings import DEFAULT_MAX_ASR
from doubledip.pipeline.settings import (
    EvaluationSettings,
    ModelSettings,
)
from doubledip.spec.document import Overrides, flatten, nest, parse_overrides, setting_paths, validate
from doubledip.spec.settings import Settings


class ReferenceRecipe(ModelSettings):
    """How the audited model was made, for training reference models like it."""

    #: A local file of the backbone's pretrained weights.
    weights: str | None = None


class PublicBackbone(Settings):
    """What stands in for a recipe: the backbone on which reference heads are fitted."""

    #: By default the one that is audited, if it is named, and otherwise resnet18. "none" does without.
    backbone: str | None = None
    #: A local file of its pretrained weights.
    weights: str | None = None
    resolution: int | None = Field(None, ge=1, le=2048)


class AuditSettings(EvaluationSettings, DataSettings, Preprocessing):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    recipe: ReferenceRecipe | None = None
    public: PublicBackbone = PublicBackbone()
    #: Which network to take from a checkpoint that holds several.
    weights_key: str | None = None
    #: The class of each of the model's outputs, in order.
    classes: tuple[str, ...] | None = None
    #: False turns the mistakes that would stop the audit into warnings.
    checks: bool = True
    max_asr: float = Field(DEFAULT_MAX_ASR, gt=50, le=100)

    @field_validator("classes", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def audit_settings(
    attacks: Sequence[Any] | str | None, overrides: Overrides, **options: Any
) -> AuditSettings:
    chosen = parse_overrides([f"attacks={attacks}"] if isinstance(attacks, str) else {"attacks": attacks})
    given = {name: value for name, value in options.items() if value is not None}
    typed = (chosen if attacks is not None else {}) | given | parse_overrides(overrides)
    return validate(AuditSettings, nest(flatten(typed, setting_paths(AuditSettings), "--set ")), "audit")
