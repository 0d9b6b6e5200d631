"""Every setting that a sweep file can hold."""

from collections import Counter
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, SerializeAsAny, field_validator

from doubledip.attacks.registry import ATTACKS, Attack
from doubledip.defenses.registry import DEFENSES, Defense
from doubledip.errors import suggest
from doubledip.settings import Settings, parse_method
from doubledip.training.recipe import Recipe

Sigma = float | Literal["auto"]
DEFAULT_ATTACKS = ("gap", "bim", "oslo", "entropy", "lira")


def listed(value: object) -> list[Any]:
    """A single value stands for a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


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


class Resources(Settings):
    cpu: float | None = Field(None, gt=0)
    gpu: float | None = Field(None, ge=0, le=1)
    #: Images in one forward pass when no weights are being trained.
    batch: int | None = Field(None, ge=1)
    checkpoint_seconds: float = Field(20, ge=0)


def parse_attacks(value: object) -> tuple[Attack, ...]:
    attacks = [a if isinstance(a, Attack) else parse_method(a, ATTACKS) for a in listed(value)]
    for column, count in Counter(attack.column for attack in attacks).items():
        if count > 1:
            raise ValueError(f"{column} is listed {count} times; keep one")
    if not any(attack.name == "gap" for attack in attacks):
        attacks.append(parse_method("gap", ATTACKS))
    return tuple(sorted(attacks, key=lambda attack: attack.name != "gap"))


Attacks = Annotated[tuple[SerializeAsAny[Attack], ...], BeforeValidator(parse_attacks)]


def takes_shadow_threshold(attack: Attack) -> bool:
    """Reference models exist for the target's records only, so attacks that use them are cross-fitted."""
    return attack.fixed_threshold is None and not attack.needs_references


def _defense(value: object) -> Defense:
    return value if isinstance(value, Defense) else parse_method(value or "none", DEFENSES)


class Examination(Settings):
    """How a trained model is smoothed and attacked."""

    smoothing: Smoothing = Smoothing()
    attacks: Attacks = parse_attacks(DEFAULT_ATTACKS)
    records: int = Field(500, ge=1)
    references: int = Field(8, ge=4, le=256)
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

    @property
    def needs_references(self) -> bool:
        return any(attack.needs_references for attack in self.attacks)

    def records_for(self, attack: Attack) -> int | None:
        """`gap` is also the measure of accuracy, so it covers every record."""
        return attack.records or (None if attack.name == "gap" else self.records)

    def attacks_at(self, sigma: Sigma) -> list[Attack]:
        return [attack for attack in self.attacks if sigma != 0 or not attack.needs_smoothing]


class Training(Settings):
    """How a model is made."""

    backbone: str
    frozen: int | str = "head"
    defense: Annotated[SerializeAsAny[Defense], BeforeValidator(_defense)] = _defense("none")
    training: Recipe = Recipe()


class Cell(Examination, Training):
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


class Location(Settings):
    """Where a named dataset lies, and how it is read."""

    path: str | None = None
    group_by_track: bool = False
    identities: int | None = Field(None, ge=2)


class Header(Settings):
    """The settings that hold for the whole sweep."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str = Field(min_length=1, max_length=200)
    datasets: dict[
        str, Annotated[Location, BeforeValidator(lambda v: {"path": v} if isinstance(v, str) else v)]
    ] = Field(default_factory=dict)
    weights: dict[str, str] = Field(default_factory=dict)
