"""The owner's page on a protected model. Its figures come from the records, so it is not released."""

from doubledip.data import Catalog
from doubledip.pages import render_page
from doubledip.protecting.outcome import Outcome
from doubledip.serving.card_page import bound_text


def private_report(outcome: Outcome, catalog: Catalog, folder: str, max_asr: float) -> str:
    return render_page(
        "doubledip.protecting",
        "private-report.html",
        outcome=outcome,
        promise=outcome.promise,
        metrics=outcome.accuracy.metrics,
        images=len(catalog),
        fingerprint=catalog.fingerprint,
        folder=folder,
        max_asr=max_asr,
        up=bound_text,
    )
