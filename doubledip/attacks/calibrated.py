"""Difficulty calibration (Watson et al. 2022) of the noise score: is it nearer its IN or its OUT mean?"""

from typing import Any

import numpy as np
from pydantic import Field

from doubledip.attacks.calibration import fit_normal
from doubledip.attacks.noise import Noise
from doubledip.attacks.oracles import Measured


class Calibrated(Noise):
    """Compares how well a label withstands noise here and in models trained with and without the image."""

    needs_references = True

    copies: int = Field(6, ge=1, le=100_000)

    def score(self, measured: Measured, inside: Any) -> np.ndarray:
        robustness = measured["kept"].mean(-1, dtype=np.float64)
        observed, references = robustness[:, 0], robustness[:, 1:]
        mean_in, _ = fit_normal(references, inside.T)
        mean_out, _ = fit_normal(references, ~inside.T)
        return (mean_in - mean_out) * (observed - (mean_in + mean_out) / 2)
