"""A row's score distributions as a page for MLflow. Every run has one, so it does without matplotlib."""

from collections.abc import Mapping
from typing import Any

from doubledip.pages import render_page


def distributions_page(details: Mapping[str, Any]) -> str:
    return render_page("doubledip.reporting", "distributions.html", attacks=details["attacks"])
