"""A row's score distributions as a page for MLflow. Every run has one, so it does without matplotlib."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, Template


@cache
def _template() -> Template:
    environment = Environment(loader=PackageLoader("doubledip.reporting"), autoescape=True)
    return environment.get_template("distributions.html")


def distributions_page(details: Mapping[str, Any]) -> str:
    return _template().render(attacks=details["attacks"])
