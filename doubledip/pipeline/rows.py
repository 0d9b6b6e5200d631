"""One line of the results: a trained model at one sigma."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from doubledip.pipeline.findings import AttackerAccess

Param = str | int | float
#: What follows an attack's name where it judges whole groups, such as patients.
OVER_GROUPS = " over groups"
T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Row:
    params: dict[str, Param]
    #: finished, failed, pending, or outdated: stored by an earlier version of its methods.
    status: str
    metrics: dict[str, float] = field(default_factory=dict)
    #: `scoring.Summary.details`.
    details: dict[str, Any] = field(default_factory=dict)
    #: `frozen` as a number of layers; None for a model trained from scratch.
    frozen_count: int | None = None
    model_uri: str | None = None
    #: What the attacker is assumed to get, which decides whether `asr_any` or `asr` is the risk.
    access: AttackerAccess = "weights"
    #: The data's fingerprint, and the columns that name each image's patient or other group.
    fingerprint: str = ""
    grouped_by: tuple[str, ...] = ()
    #: A line on each of its attacks and on its defense, by name. Reports know the built-in ones anyway.
    summaries: dict[str, str] = field(default_factory=dict)

    @property
    def defense(self) -> str:
        """The name of its defense, without the defense's settings."""
        return str(self.params.get("defense", "none")).partition("(")[0]

    @property
    def warnings(self) -> list[str]:
        """Reasons to think that its figures understate the risk."""
        metrics, found = self.metrics, list(self.details.get("warnings", ()))
        least = max(metrics.get("epsilon_lower", 0), metrics.get("epsilon_lower_canaries", 0))
        if least > metrics.get("epsilon", least):
            found.append(
                f"epsilon is at least {least:.2f} by the attacks, but dp claims {metrics['epsilon']:.2f}"
            )
        for name in attacks_of([self]):
            if metrics.get(f"unflipped_{name}", 0) > metrics.get(f"records_{name}", float("inf")) / 4:
                found.append(f"{name} could not flip over a quarter of its records; give it a larger budget")
        return found


def attacks_of(rows: Iterable[Row], expected: Iterable[str] = ()) -> list[str]:
    """The attacks that are expected or that ran: gap, then the others as they first appear."""
    metrics = dict.fromkeys(name for row in rows for name in row.metrics)
    ran = [
        name.removeprefix("asr_")
        for name in metrics
        if name.startswith("asr_") and not name.endswith(("_low", "_high", "_any", "_canaries", "_proven"))
    ]
    return list(dict.fromkeys(["gap", *expected, *ran]))


def access_of(rows: Sequence[Row]) -> AttackerAccess:
    """What the attacker gets; where the rows differ, the more dangerous access."""
    return "labels" if rows and all(row.access == "labels" for row in rows) else "weights"


def varying(rows: Sequence[Row]) -> list[str]:
    """The params in which these rows differ."""
    names = dict.fromkeys(name for row in rows for name in row.params)
    return [name for name in names if len({row.params.get(name) for row in rows}) > 1]


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Groups, and the items within each, in the order in which they first appear."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def record_lines(
    names: Sequence[str], member: np.ndarray, scores: Mapping[str, np.ndarray], order: np.ndarray
) -> Iterator[dict[str, Any]]:
    """A line for each record that some attack scored: the members first, each side sorted by `order`."""
    for record in np.lexsort((order, ~member)):
        line = {
            attack: None if np.isnan(each[record]) else float(each[record]) for attack, each in scores.items()
        }
        if any(score is not None for score in line.values()):
            yield {"record": names[record], "member": int(member[record])} | line
