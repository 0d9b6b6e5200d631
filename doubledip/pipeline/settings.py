"""The settings of one trial: how its model is made, and how it is evaluated."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SerializeAsAny, ValidationInfo, field_validator

from doubledip.attacks.base import Attack, ModelTraits
from doubledip.attacks.registry import ATTACKS
from doubledip.defenses.base import Defense
from doubledip.defenses.registry import DEFENSES
from doubledip.errors import suggest
from doubledip.pipeline.findings import AttackerAccess
from doubledip.spec.methods import Pin, parse_method
from doubledip.spec.recipe import Recipe
from doubledip.spec.settings import Settings, listed

Sigma = float | Literal["auto"]
#: The strongest attacks for each access. They run by default, and a model cannot pass without them all.
REQUIRED_ATTACKS: dict[AttackerAccess, tuple[str, ...]] = {
    "weights": ("gap", "entropy", "lira", "span"),
    "labels": ("gap", "bim", "distance", "steal"),
}
DEFAULT_REFERENCES = 8


def required_attacks(access: AttackerAccess, model: ModelTraits) -> list[str]:
    """An attacker with labels alone can copy a head only if the rest of the model is public."""
    return [name for name in REQUIRED_ATTACKS[access] if name != "steal" or model.public_trunk]


def _sigma(value: Any) -> Sigma:
    if value == "auto":
        return "auto"
    try:
        number = float(str(value))
    except ValueError:
        raise ValueError(f'"{value}" is not a noise level; give a number such as 0.02, or auto') from None
    if not 0 <= number <= 1:
        raise ValueError(f"{value} is not a noise level; pixels lie in [0, 1], so use 0 (none) to 1")
    return abs(number)


class Smoothing(Settings):
    sigma: tuple[Sigma, ...] = Field((0.0,), min_length=1)
    samples: int = Field(16, ge=1)
    #: `auto` picks among these and 0, giving up at most `tolerance` points of accuracy.
    candidates: tuple[float, ...] = (0.005, 0.01, 0.02, 0.04, 0.08)
    tolerance: float = Field(2.0, ge=0, le=100)

    @field_validator("sigma", "candidates", mode="before")
    @classmethod
    def _levels(cls, value: object) -> tuple[Sigma, ...]:
        return tuple(dict.fromkeys(_sigma(level) for level in listed(value)))

    def identity(self, sigma: Sigma) -> tuple[Any, ...]:
        """Those of its settings that determine the row for `sigma`."""
        return sigma, sigma and self.samples, sigma == "auto" and (self.candidates, self.tolerance)


class Resources(Settings):
    cpu: float | None = Field(None, gt=0)
    gpu: float | None = Field(None, ge=0, le=1)
    #: Images in one forward pass when no weights are being trained.
    batch: int | None = Field(None, ge=1)
    checkpoint_seconds: float = Field(20, ge=0)
    #: How long to wait for a cluster to add a node that a trial fits.
    wait_seconds: float = Field(1200, ge=0, le=10**9)


def parse_attacks(value: object, pin: Pin | None = None) -> tuple[Attack, ...]:
    attacks = [parse_method(each, Attack, ATTACKS, pin) for each in listed(value)]
    for column, count in Counter(attack.column for attack in attacks).items():
        if count > 1:
            raise ValueError(f"{column} is listed {count} times; keep one")
    if not any(attack.name == "gap" for attack in attacks):
        attacks.append(ATTACKS["gap"]())
    return tuple(sorted(attacks, key=lambda attack: attack.name != "gap"))


def _attacks(value: object, info: ValidationInfo) -> tuple[Attack, ...]:
    return parse_attacks(value, info.context)


Attacks = Annotated[tuple[SerializeAsAny[Attack], ...], BeforeValidator(_attacks)]


def takes_shadow_threshold(attack: Attack) -> bool:
    """Reference models exist for the target's records only, so attacks that use them are cross-fitted."""
    return attack.fixed_threshold is None and not attack.needs_references


def _defense(value: object, info: ValidationInfo) -> Defense:
    return parse_method(value or "none", Defense, DEFENSES, info.context)


class EvaluationSettings(Settings):
    """How a trained model is smoothed and attacked."""

    smoothing: Smoothing = Smoothing()
    access: AttackerAccess = "weights"
    #: Empty until `for_model` has chosen the default ones.
    attacks: Attacks = ()
    records: int = Field(500, ge=1)
    references: int = Field(DEFAULT_REFERENCES, ge=4, le=256)
    seed: int = Field(0, ge=0)
    resolution: int | None = Field(None, ge=1, le=2048)
    image_size: int | None = Field(None, ge=1, le=2048)
    resources: Resources = Resources()

    @field_validator("references")
    @classmethod
    def _even(cls, count: int) -> int:
        if count % 2:
            raise ValueError(f"reference models come in pairs; use {count + 1}")
        return count

    def for_model(self, model: ModelTraits) -> Self:
        """These settings with those of the named or default attacks that apply to such a model."""
        attacks = self.attacks or [ATTACKS[n]() for n in required_attacks(self.access, model)]
        chosen = self.model_copy(update={"attacks": tuple(a for a in attacks if not a.obstacle(model))})
        if not self.attacks:
            chosen.model_fields_set.discard("attacks")  # That set goes on saying what the user typed.
        return chosen

    @property
    def needs_references(self) -> bool:
        return any(attack.needs_references for attack in self.attacks)

    def records_for(self, attack: Attack) -> int | None:
        """`gap` is also the measure of accuracy, so it covers every record."""
        return attack.records or (None if attack.name == "gap" else self.records)

    def attacks_at(self, sigma: Sigma) -> list[Attack]:
        return [attack for attack in self.attacks if sigma != 0 or not attack.needs_smoothing]


class ModelSettings(Settings):
    """How a model is made."""

    backbone: str
    frozen: int | str = "head"
    defense: Annotated[SerializeAsAny[Defense], BeforeValidator(_defense)] = DEFENSES["none"]()
    training: Recipe = Recipe()


class TrialSettings(EvaluationSettings, ModelSettings):
    """One trial as the user wrote it."""

    dataset: str
    size: int = Field(ge=2)
    threshold: Literal["direct", "shadow"] = "direct"
    #: Members, and as many non-members, that are given a wrong label to probe the worst case.
    canaries: int = Field(0, ge=0)

    @field_validator("threshold", mode="before")
    @classmethod
    def _known_threshold(cls, value: object) -> object:
        if value not in ("direct", "shadow"):
            raise ValueError(f'"{value}" is unknown; {suggest(str(value), ["direct", "shadow"])}')
        return value
