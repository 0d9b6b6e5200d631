"""The paper's entropy attack: the negated cross-entropy loss, log p_y."""

from torch import Tensor

from doubledip.attacks.oracles import Chunk, ScoreOracle, split_by_label
from doubledip.attacks.registry import Entropy


def measure(attack: Entropy, chunk: Chunk[ScoreOracle]) -> dict[str, Tensor]:
    own, _ = split_by_label(chunk.target.log_probabilities(chunk.images), chunk.labels)
    return {"score": own[0]}
