"""The frame and the look that every HTML page shares: the reports, and a protected model's card."""

from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined


@cache
def _templates(package: str) -> Environment:
    return Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__name__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_page(package: str, template: str, /, **values: object) -> str:
    """Fill in one of a package's templates, which may extend page.html and import from answers.html."""
    return _templates(package).get_template(template).render(values)
