"""The loader that `mlflow.pyfunc.load_model` and `mlflow models serve` call."""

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
        """A request holds pixels. It can neither name a file nor, through `params`, ask for scores."""
        try:
            pixels = np.asarray(images)
            if pixels.dtype.kind not in "uifb":
                raise InputError("send images as an array of pixels, N x height x width x 3")
            if self.model.card.scores:
                return pd.DataFrame(self.model.probabilities(pixels), columns=self.model.card.classes)
            return self.model.predict(pixels)
        except (InputError, ValueError) as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def _load_pyfunc(card: str) -> Served:
    return Served(ProtectedModel(str(Path(card).parent)))
