"""The attacks' names, settings and costs. Each one's algorithm is in the module of the same name."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field

from doubledip.settings import Method

Access = Literal["labels", "gradients", "scores"]
NoiseLevels = Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], Field(min_length=1, max_length=32)]

#: A forward and a backward pass to the input, in forward passes.
GRADIENT_COST = 2.5
#: The most label queries that one search along a line takes, before voting.
LINE_QUERIES = 16
#: Repeats of each decisive query to a smoothed model.
VOTES = 3
#: The gradients of a surrogate that `hsj` takes for each record.
GUIDED_STEPS = 10


class Attack(Method):
    access: ClassVar[Access] = "labels"
    needs_references: ClassVar[bool] = False
    needs_smoothing: ClassVar[bool] = False
    #: The score above which a record is called a member, where the attack has no threshold to choose.
    fixed_threshold: ClassVar[float | None] = None
    is_distance: ClassVar[bool] = False

    #: Attack at most this many members, and this many non-members.
    records: int | None = Field(None, ge=1)

    @property
    def label_only(self) -> bool:
        """Whether it counts towards `asr`. Gradient attacks do, as in the paper."""
        return self.access != "scores"

    @property
    def wants_surrogate(self) -> bool:
        return False

    @property
    def column(self) -> str:
        return self.name

    @property
    def budget(self) -> int:
        """The most queries that the target answers about one record."""
        return 1

    @property
    def cost(self) -> float:
        """Expected forward passes of the target per record, without smoothing."""
        return self.budget

    @property
    def reference_cost(self) -> float:
        """The same for the reference models."""
        return self.cost if self.needs_references else 0

    def check(self) -> None:
        """Raise InputError for what only a slow import can tell. Called before any training."""


class Gap(Attack):
    name = "gap"
    fixed_threshold = 0.5


class Bim(Attack):
    name = "bim"
    shorthand = "steps"
    access = "gradients"
    is_distance = True

    steps: int = Field(6, ge=1, le=10_000)

    @property
    def budget(self) -> int:
        return VOTES * (1 + LINE_QUERIES) + self.steps

    @property
    def cost(self) -> float:
        return 0.85 * (GRADIENT_COST * self.steps + 5)


class Hsj(Attack):
    name = "hsj"
    shorthand = "queries"
    is_distance = True

    queries: int = Field(1000, ge=10, le=10_000_000)
    #: `guided` first follows the public backbone's gradients. `published` probes with white noise.
    sampling: Literal["guided", "subspace", "published"] = "guided"

    @property
    def wants_surrogate(self) -> bool:
        return self.sampling == "guided"

    @property
    def budget(self) -> int:
        return self.queries

    @property
    def cost(self) -> float:
        guide = GRADIENT_COST * GUIDED_STEPS if self.wants_surrogate else 0
        return 0.85 * (self.queries + guide)  # misclassified records cost one query


class Art(Attack):
    """Any evasion attack of the Adversarial Robustness Toolbox; further settings are its arguments."""

    model_config = ConfigDict(extra="allow")
    name = "art"
    shorthand = "attack"
    is_distance = True

    attack: str = Field(pattern=r"^[A-Za-z]\w*$")
    queries: int = Field(100_000, ge=200)

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    @property
    def access(self) -> Access:  # type: ignore[override]
        if self.attack in ("HopSkipJump", "BoundaryAttack", "SignOPTAttack", "GeoDA"):
            return "labels"
        if self.attack in ("SimBA", "SquareAttack", "ZooAttack", "PixelAttack", "ThresholdAttack"):
            return "scores"
        return "gradients"

    @property
    def column(self) -> str:
        return f"art_{self.attack.lower()}"

    @property
    def budget(self) -> int:
        return self.queries

    @property
    def cost(self) -> float:
        steps = self.arguments.get("max_iter")
        steps = max(steps, 1) if isinstance(steps, int) else 50
        return min(self.queries, 10 * steps if self.access == "gradients" else 70 * steps**1.5)

    def check(self) -> None:
        from doubledip.attacks.art import check

        check(self)


class Noise(Attack):
    name = "noise"
    shorthand = "copies"

    copies: int = Field(12, ge=1, le=100_000)
    levels: NoiseLevels = (0.01, 0.02, 0.04, 0.08)

    @property
    def budget(self) -> int:
        return 1 + self.copies * len(self.levels)


class Repeat(Attack):
    name = "repeat"
    shorthand = "queries"
    needs_smoothing = True

    queries: int = Field(32, ge=1, le=100_000)

    @property
    def budget(self) -> int:
        return self.queries


class Augment(Attack):
    name = "augment"
    needs_references = True

    #: How far copies are moved, as a share of the image's side.
    shift: float = Field(0.125, gt=0, le=0.5)

    @property
    def budget(self) -> int:
        return 18


class Calibrated(Noise):
    name = "calibrated"
    needs_references = True

    copies: int = Field(6, ge=1, le=100_000)


class Oslo(Attack):
    name = "oslo"
    shorthand = "steps"
    needs_references = True

    steps: int = Field(4, ge=1, le=1000)

    @property
    def reference_cost(self) -> float:
        return GRADIENT_COST * self.steps


class Entropy(Attack):
    name = "entropy"
    access = "scores"


class Mentropy(Attack):
    name = "mentropy"
    access = "scores"


class Lira(Attack):
    name = "lira"
    access = "scores"
    needs_references = True


class Rmia(Attack):
    name = "rmia"
    shorthand = "gamma"
    access = "scores"
    needs_references = True

    gamma: float = Field(1, gt=0)


ATTACKS: dict[str, type[Attack]] = {
    kind.name: kind
    for kind in (Gap, Bim, Hsj, Entropy, Art, Noise, Repeat, Augment, Calibrated, Oslo, Mentropy, Lira, Rmia)
}
