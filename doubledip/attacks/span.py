"""Span: a trained layer is a weighted sum of its training records' inputs, so solve for each one's part.

It needs the model's weights and the candidate records, but no reference model and no query.
"""

from pydantic import Field

from doubledip.attacks.all_records import AllRecords
from doubledip.attacks.base import Attack, ModelTraits
from doubledip.attacks.oracles import margins
from doubledip.attacks.span_body import layer_scores
from doubledip.attacks.span_head import membership_odds
from doubledip.lazy import Tensor, torch


class Span(Attack):
    """Reads the weights, and solves for how much each image contributed to them."""

    shorthand = "share"
    access = "weights"
    all_at_once = True
    solves_span = True

    #: The share of the records that the attacker holds. Each record is scored by an attacker who holds it.
    share: float = Field(1.0, ge=0.01, le=1)
    #: How many trained layers before the head are read too.
    layers: int = Field(3, ge=0, le=100)

    def obstacle(self, model: ModelTraits) -> str | None:
        if model.access == "weights" and not model.linear_head:
            return "needs a model that ends in a linear layer with an output for each class; leave it out"
        return super().obstacle(model)

    def measure(self, records: AllRecords) -> dict[str, Tensor]:
        total = len(records.rows)
        size = min(total, max(2, round(self.share * total)))
        # The last attacker's share is filled up with the first records.
        holdings = [records.rows.roll(-start)[:size] for start in range(0, total, size)]
        return {"score": torch.cat([self._scores(records, held) for held in holdings])[:total]}

    def _scores(self, records: AllRecords, held: Tensor) -> Tensor:
        """Candidate scores [len(held), L]: the head's, and then three for each trained layer."""
        from doubledip.attacks.last_layer import last_layer

        weights, labels, found = records.weights, records.labels[held], []
        assert weights is not None
        for images, _ in records.batches(held):
            head = last_layer(weights.model, images)
            assert head is not None, "`obstacle` rules out such models"
            found.append((head.features, head.logits))
            weight = head.weight
        features, logits = map(torch.cat, zip(*found, strict=True))
        scores = [membership_odds(features, weight, logits, labels)]
        confidence = _standardized(margins(logits[None].double(), labels)[0])
        for size, alignment in layer_scores(records, held, self.layers):
            size, alignment = _standardized(size), _standardized(alignment)
            # Sizes alone are best for a wide layer on a small map. Otherwise confidence adds to them.
            scores += [size, size + alignment + confidence, alignment + 2 * confidence]
        return torch.stack(scores, 1)


def _standardized(values: Tensor) -> Tensor:
    return (values - values.mean()).double() / values.std().clamp(min=1e-30)
