"""The page that says in plain words what a protected model promises."""

import math
from statistics import NormalDist

from jinja2 import Environment, PackageLoader, StrictUndefined

from doubledip.models.file_format import Card

PAGE_FILE = "model-card.html"


def rounded_up(bound: float, digits: int = 1) -> str:
    """A bound as text. Rounding it down would promise more than is proven."""
    return f"{math.ceil(bound * 10**digits) / 10**digits:g}"


def card_page(card: Card) -> str:
    """It is made from the card alone, so that it holds nothing that was measured on the records."""
    assert card.promise
    # Under Gaussian differential privacy, two releases reveal as much as one with √2 times less noise.
    two_models = 100 * NormalDist().cdf(math.sqrt(2) * NormalDist().inv_cdf(card.promise.asr_proven / 100))
    pages = Environment(loader=PackageLoader("doubledip.serving"), autoescape=True, undefined=StrictUndefined)
    pages.filters["up"] = rounded_up
    return pages.get_template(PAGE_FILE).render(card=card, promise=card.promise, two_models=two_models)
