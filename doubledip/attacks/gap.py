"""The gap attack (Yeom et al. 2018): a record is a member if the model labels it correctly."""

from torch import Tensor

from doubledip.attacks.oracles import Chunk, LabelOracle
from doubledip.attacks.registry import Gap


def measure(attack: Gap, chunk: Chunk[LabelOracle]) -> dict[str, Tensor]:
    return {"score": chunk.target.correct(chunk.images)[0]}
