"""Difficulty calibration (Watson et al. 2022) of the noise score: is it nearer its IN or its OUT mean?"""

import numpy as np

from doubledip.attacks.calibration import fit_normal
from doubledip.attacks.noise import measure
from doubledip.attacks.oracles import Measured
from doubledip.attacks.registry import Calibrated

__all__ = ["measure", "score"]


def score(attack: Calibrated, measured: Measured, inside: np.ndarray) -> np.ndarray:
    robustness = measured["kept"].mean(-1, dtype=np.float64)
    observed, references = robustness[:, 0], robustness[:, 1:]
    mean_in, _ = fit_normal(references, inside.T, pool=True)
    mean_out, _ = fit_normal(references, ~inside.T, pool=True)
    return (mean_in - mean_out) * (observed - (mean_in + mean_out) / 2)
