"""The paper's entropy attack: the negated cross-entropy loss, log p_y."""

from doubledip.attacks.base import Attack
from doubledip.attacks.oracles import Chunk, ScoreOracle, split_by_label
from doubledip.lazy import Tensor


class Entropy(Attack):
    """Guesses that an image was used in training if the model is very sure of its true class."""

    access = "scores"

    def measure(self, chunk: Chunk[ScoreOracle]) -> dict[str, Tensor]:
        own, _ = split_by_label(chunk.target.log_probabilities(chunk.images), chunk.labels)
        return {"score": own[0]}
