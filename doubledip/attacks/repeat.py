"""The share of identical queries that a smoothed model answers correctly: its own noise is the probe."""

from torch import Tensor

from doubledip.attacks.oracles import Chunk, LabelOracle
from doubledip.attacks.registry import Repeat


def measure(attack: Repeat, chunk: Chunk[LabelOracle]) -> dict[str, Tensor]:
    correct = chunk.target.correct(chunk.images)[0].double()
    for _ in range(attack.queries - 1):
        correct += chunk.target.correct(chunk.images)[0]
    return {"score": correct / attack.queries}
