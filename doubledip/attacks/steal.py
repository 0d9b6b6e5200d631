"""Steal: copy a head on a public backbone through its labels, and then run `span` on the copy.

Each image on the boundary between two classes gives one linear equation for the head (Lowd and Meek 2005;
Tramèr et al. 2016). The queries serve all the records at once.
"""

from pydantic import Field

from doubledip.attacks.all_records import AllRecords
from doubledip.attacks.base import Attack, ModelTraits
from doubledip.attacks.span_head import membership_odds
from doubledip.attacks.steal_fit import fit_head
from doubledip.attacks.steal_search import BoundarySearch
from doubledip.lazy import Tensor, torch


class Steal(Attack):
    """Copies the model's last layer by asking for labels, and then reads the copy's weights."""

    shorthand = "queries"
    all_at_once = True
    solves_span = True

    #: The queries in all are at most this many times the number of records that are scored.
    queries: int = Field(100, ge=1, le=1_000_000)

    @property
    def budget(self) -> int:
        return self.queries

    @property
    def cost(self) -> float:
        return self.queries

    def obstacle(self, model: ModelTraits) -> str | None:
        if not model.public_trunk:
            return "needs a model that is only a head on a public backbone (frozen: head); leave it out"
        return super().obstacle(model)

    def measure(self, records: AllRecords) -> dict[str, Tensor]:
        assert records.backbone is not None, "`obstacle` rules out such models"
        features = torch.cat(
            [records.backbone(images) for images, _ in records.batches(records.rows)]
        ).double()
        boundary = BoundarySearch(records, features.shape[1]).run()
        if boundary is None or not (features != features[0]).any():
            return {"score": torch.zeros_like(features[:, 0])}
        # Nothing can be learnt about a class that the model never answered.
        answered, numbers = boundary.classes.unique(return_inverse=True)
        head = fit_head(boundary._replace(classes=numbers), features)
        logits = features @ head.weight.T + head.bias
        known = records.labels[:, None] == answered
        labels = known.int().argmax(1).where(known.any(1), logits.argmax(1))
        features, weight = features @ head.whitening, head.weight @ head.whitening
        return {"score": membership_odds(features, weight, logits, labels)}
