"""What one attack found out about each record."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Ints = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Evidence:
    #: [N], or [N, L] for L candidate scores of which one is chosen like the threshold. Higher means member.
    scores: Floats
    member: Flags
    labels: Ints
    groups: Ints | None
    label_only: bool
    #: Misclassified records score 0, so a threshold of 0 is the gap attack.
    is_distance: bool = False
    #: A record is called a member above this score, and nothing is fitted.
    fixed_threshold: float | None = None
    #: A shadow model's scores and membership, which then choose the column and the threshold.
    shadow: tuple[Floats, Flags] | None = None
    #: Mislabelled records, which are scored apart from the others.
    canary: Flags | None = None

    def __post_init__(self) -> None:
        if np.isnan(self.scores).any() or (self.shadow is not None and np.isnan(self.shadow[0]).any()):
            raise ValueError("an attack gave a record the score NaN, which is neither member nor non-member")

    @property
    def is_canary(self) -> Flags:
        return np.zeros(len(self.member), bool) if self.canary is None else self.canary

    @property
    def has_both_sides(self) -> bool:
        return bool(self.member.any() and not self.member.all())

    def ordinary(self) -> "Evidence":
        return self.select(~self.is_canary)

    def canaries(self) -> "Evidence":
        """The canaries choose their own threshold: one fitted to ordinary records would miss them."""
        return replace(self.select(self.is_canary), shadow=None)

    def select(self, keep: Flags | Ints) -> "Evidence":
        return replace(
            self,
            scores=self.scores[keep],
            member=self.member[keep],
            labels=self.labels[keep],
            groups=None if self.groups is None else self.groups[keep],
            canary=None,
        )


def as_columns(scores: Floats) -> Floats:
    """Scores as [N, L]."""
    return np.asarray(scores[:, None] if scores.ndim == 1 else scores, dtype=np.float64)
