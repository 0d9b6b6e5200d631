"""The gap attack (Yeom et al. 2018): a record is a member if the model labels it correctly."""

from doubledip.attacks.base import Attack
from doubledip.attacks.oracles import Chunk, LabelOracle
from doubledip.lazy import Tensor


class Gap(Attack):
    """Guesses that an image was used in training if the model labels it correctly."""

    fixed_threshold = 0.5

    def measure(self, chunk: Chunk[LabelOracle]) -> dict[str, Tensor]:
        return {"score": chunk.target.correct(chunk.images)[0]}
