"""What a model's folder says about it, beside its weights."""

from doubledip.models.catalog import Architecture
from doubledip.settings import Settings

FORMAT = 1
FILE = "doubledip.json"
#: The folder of weights, in an exported model or among an experiment's artifacts.
WEIGHTS = "weights"


class Card(Settings):
    format: int = FORMAT
    architecture: Architecture
    classes: tuple[str, ...]
    #: False when the classes are only numbers.
    named: bool
    #: Height and width of the images that it was trained on.
    shape: tuple[int, int]
    sigma: float
    samples: int
    ranks_only: bool
    #: File names of the pretrained weights, if any, and of what training changed.
    base: str | None
    trained: str
    #: The experiment that holds those files, once for all the rows that use them.
    experiment_id: str
    #: Whether it answers with probabilities. Only whoever exports or loads it can turn this on.
    scores: bool = False

    @property
    def files(self) -> list[str]:
        return [name for name in (self.base, self.trained) if name]
