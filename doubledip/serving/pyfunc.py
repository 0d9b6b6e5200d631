"""The loader that `mlflow.pyfunc.load_model` and `mlflow models serve` call."""

import base64
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow import MlflowException

from doubledip.errors import InputError
from doubledip.serving.protected import ProtectedModel


class Served:
    def __init__(self, model: ProtectedModel) -> None:
        self.model = model

    def predict(self, images: Any, params: dict[str, Any] | None = None) -> np.ndarray | pd.DataFrame:
        """A request holds images. It can neither name a file nor, through `params`, ask for scores."""
        try:
            images = _sent(images)
            if self.model.card.scores:
                return pd.DataFrame(self.model.probabilities(images), columns=self.model.card.classes)
            return self.model.predict(images)
        except (InputError, ValueError) as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _sent(request: Any) -> list[bytes] | np.ndarray:
    """The image files, or the array of pixels, in any of the forms in which MLflow passes a request on."""
    if isinstance(request, dict | pd.DataFrame):
        columns = list(request)
        if len(columns) != 1:
            raise InputError(f"send one column of images, not {len(columns)}")
        request = np.asarray(request[columns[0]], object).tolist()
    request = [request] if isinstance(request, str | bytes) else request
    if np.iterable(request) and all(isinstance(each, str | bytes) for each in request):
        return [_decoded(number, each) for number, each in enumerate(request)]
    # A logged model's signature makes MLflow pass the numbers of a request as objects.
    pixels = np.asarray(request)
    pixels = np.asarray(pixels.tolist()) if pixels.dtype == object else pixels
    if pixels.dtype.kind not in "uifb" or not pixels.ndim:
        raise InputError("send a list of image files in base64, or pixels as N x height x width x 3")
    return pixels


def _decoded(number: int, file: str | bytes) -> bytes:
    try:
        return file if isinstance(file, bytes) else base64.b64decode("".join(file.split()), validate=True)
    except ValueError:
        raise InputError(f"image {number} is not base64; send the content of an image file") from None


def _load_pyfunc(card: str) -> Served:
    return Served(ProtectedModel(str(Path(card).parent)))
