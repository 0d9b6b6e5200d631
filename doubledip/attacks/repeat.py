"""The share of identical queries that a smoothed model answers correctly: its own noise is the probe."""

from pydantic import Field

from doubledip.attacks.base import Attack
from doubledip.attacks.oracles import Chunk, LabelOracle
from doubledip.lazy import Tensor


class Repeat(Attack):
    """Asks a model that adds noise about the same image many times, and counts the correct answers."""

    shorthand = "queries"
    needs_smoothing = True

    queries: int = Field(32, ge=1, le=100_000)

    @property
    def budget(self) -> int:
        return self.queries

    def measure(self, chunk: Chunk[LabelOracle]) -> dict[str, Tensor]:
        correct = chunk.target.correct(chunk.images)[0].double()
        for _ in range(self.queries - 1):
            correct += chunk.target.correct(chunk.images)[0]
        return {"score": correct / self.queries}
