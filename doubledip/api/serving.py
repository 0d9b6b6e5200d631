"""The verbs that use a released model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from doubledip.api.places import Places, open_workspace
from doubledip.reporting.tables import csv_text
from doubledip.serving import folder
from doubledip.spec.settings import listed
from doubledip.storage.workspace import PathLike

if TYPE_CHECKING:
    from doubledip.serving.protected import ProtectedModel


def load_model(model: PathLike, *, trust_code: bool = False, **places: Unpack[Places]) -> ProtectedModel:
    """A model, smoothing included, from its URI or an exported folder.

    Its `predict(images)` gives labels, and `probabilities(images)` scores. A model that was made with a
    user's own backbone carries that Python file, and loads only if `trust_code` allows running it.
    """
    from doubledip.serving.protected import ProtectedModel

    return ProtectedModel(str(model), open_workspace(places), trust_code=trust_code)


def predict(
    model: PathLike, images: Any, *, as_csv: bool = False, trust_code: bool = False, **places: Unpack[Places]
) -> Any:
    """An array with a class for each image file, or for each image of an array.

    With `as_csv` it returns text instead, with each file's name beside its class.
    """
    labels = load_model(model, trust_code=trust_code, **places).predict(images)
    if not as_csv:
        return labels
    pairs = zip(listed(images), labels.tolist(), strict=True)
    return csv_text([{"image": str(image), "label": label} for image, label in pairs])


def export(model: PathLike, out: PathLike, *, scores: bool = False, **places: Unpack[Places]) -> Path:
    """Copy a model, weights and all, into a new folder that needs no tracking server.

    When served, it gives labels; with `scores`, it gives probabilities, which leak far more.
    """
    folder.export(str(model), Path(out), open_workspace(places), scores=scores)
    return Path(out)
