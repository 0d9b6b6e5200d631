"""One line of the results: a trained model at one sigma."""

from dataclasses import dataclass, field
from typing import Any

Param = str | int | float


@dataclass(frozen=True)
class Row:
    params: dict[str, Param]
    #: finished, failed or pending.
    status: str
    metrics: dict[str, float] = field(default_factory=dict)
    #: `scoring.Summary.details`.
    details: dict[str, Any] = field(default_factory=dict)
    #: `frozen` as a number of layers; None for a model trained from scratch.
    frozen_count: int | None = None
    error: str | None = None
    model_uri: str | None = None
