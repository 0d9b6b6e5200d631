"""Modified entropy (Song and Mittal 2021), negated: (1 - p_y) log p_y + sum of p_i log(1 - p_i), i != y."""

from doubledip.attacks.base import Attack
from doubledip.attacks.oracles import Chunk, ScoreOracle, split_by_label
from doubledip.lazy import Tensor, torch


class Mentropy(Attack):
    """Weighs how sure the model is of an image's true class against how sure it is of the others."""

    access = "scores"

    def measure(self, chunk: Chunk[ScoreOracle]) -> dict[str, Tensor]:
        own, rivals = split_by_label(chunk.target.log_probabilities(chunk.images), chunk.labels)
        # log(1 - p) has two forms, each exact at one end.
        near_one = (-rivals.expm1()).clamp(min=torch.finfo(rivals.dtype).tiny).log()
        complement = torch.where(rivals > -1, near_one, (-rivals.exp()).log1p())
        return {"score": (-own.expm1() * own + (rivals.exp() * complement).sum(-1))[0]}
