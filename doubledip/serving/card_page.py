"""The page that says in plain words what a protected model promises."""

import math
from statistics import NormalDist

from doubledip.models.file_format import Card
from doubledip.pages import render_page
from doubledip.pipeline.findings import rounded_up

PAGE_FILE = "model-card.html"


def bound_text(bound: float, digits: int = 1) -> str:
    return f"{rounded_up(bound, digits):g}"


def card_page(card: Card) -> str:
    """It is made from the card alone, so that it holds nothing that was measured on the records."""
    assert card.promise
    # Under Gaussian differential privacy, two releases reveal as much as one with √2 times less noise.
    two_models = 100 * NormalDist().cdf(math.sqrt(2) * NormalDist().inv_cdf(card.promise.asr_proven / 100))
    values = {"card": card, "promise": card.promise, "two_models": two_models, "up": bound_text}
    return render_page("doubledip.serving", PAGE_FILE, **values)
