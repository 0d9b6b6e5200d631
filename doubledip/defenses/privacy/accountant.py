"""What Gaussian noise proves about every attack, and how much of it a bound needs.

Each step adds noise to a sum that one unit, an image or a group, can move by a length of at most 1. Steps on
all the units are exactly Gaussian differential privacy (Dong, Roth and Su 2022). Steps on Poisson samples are
composed numerically, on a grid that errs on the safe side (Doroshenko et al. 2022, "Connect the Dots").
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import fft, optimize, special

#: For each epsilon, the smallest delta at which training is (epsilon, delta)-differentially private.
Profile = Callable[[float], float]

FALSE_POSITIVE_RATE = 0.01
#: How many values the privacy loss of one sampled step is rounded to.
GRID = 4000
#: The grid covers this many standard deviations of the noise. Less probability than TAIL lies beyond.
REACH, TAIL = 9, 1e-18
#: With sampling, less noise than this would overflow the grid.
LEAST_SAMPLED_NOISE = 0.1


@dataclass(frozen=True)
class Guarantee:
    """Bounds on every attack that tells whether one unit was added. Rates are percentages."""

    asr_proven: float
    tpr_at_1pct_fpr_proven: float
    epsilon: float
    delta: float


@cache
def guarantee(noise: float, delta: float, rate: float = 1.0, steps: int = 1) -> Guarantee:
    """What `steps` noisy sums prove, if each takes every unit with probability `rate`."""
    profile = _profile(noise, rate, steps)
    # Every epsilon bounds the true positive rate, so an inexact minimum is still a bound.
    tpr = optimize.minimize_scalar(
        lambda epsilon: math.exp(epsilon) * FALSE_POSITIVE_RATE + profile(epsilon),
        bounds=(0, -math.log(FALSE_POSITIVE_RATE)),
    ).fun
    epsilon = _least(lambda epsilon: profile(epsilon) <= delta, 1e-6, 1e6)
    return Guarantee(50 + 50 * profile(0), 100 * min(1.0, float(tpr)), epsilon, delta)


@cache
def noise_for_epsilon(epsilon: float, delta: float, rate: float = 1.0, steps: int = 1) -> float:
    """The least standard deviation of the noise at which training is (epsilon, delta)-private."""
    lowest = 1e-3 if rate == 1 else LEAST_SAMPLED_NOISE
    # The margin keeps the epsilon that `guarantee` finds, by another search, from exceeding this one.
    return _least(lambda noise: _profile(noise, rate, steps)(epsilon * (1 - 1e-8)) <= delta, lowest, 1e6)


def noise_for_asr(max_asr: float, rate: float = 1.0, steps: int = 1) -> float:
    """The least noise at which no ASR exceeds `max_asr`. An attack's advantage is delta at epsilon 0."""
    return noise_for_epsilon(0, max_asr / 50 - 1, rate, steps)


def _least(enough: Callable[[float], bool], low: float, high: float) -> float:
    """Bisect for the least value that is `enough`, and return one on the safe side of it."""
    while high / low > 1 + 1e-9:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


def _profile(noise: float, rate: float, steps: int) -> Profile:
    if rate == 1:
        mu = math.sqrt(steps) / noise
        return lambda epsilon: float(
            special.ndtr(mu / 2 - epsilon / mu) - math.exp(epsilon + special.log_ndtr(-mu / 2 - epsilon / mu))
        )
    losses, present, absent = _sampled_step(noise, rate)
    removing, adding = _composed(losses, present, steps), _composed(-losses[::-1], absent[::-1], steps)
    return lambda epsilon: max(removing(epsilon), adding(epsilon))


def _sampled_step(noise: float, rate: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Evenly spaced privacy losses, and their probabilities with the unit present and with it absent."""
    ends = np.array([-REACH * noise, 1 + REACH * noise])
    low, high = np.log1p(rate * np.expm1((ends - 0.5) / noise**2))
    losses, spacing = np.linspace(low, high, GRID, retstep=True)
    inner = 0.5 + noise**2 * np.log1p(np.expm1(losses[1:-1]) / rate)
    sums = np.concatenate([ends[:1], inner, ends[1:]])
    absent = -np.diff(special.ndtr(-sums / noise))
    present = (1 - rate) * absent - rate * np.diff(special.ndtr((1 - sums) / noise))
    # The probability between two losses is moved onto them, keeping both totals. That only helps an attacker.
    upper = ((present - np.exp(losses[:-1]) * absent) / -np.expm1(-spacing)).clip(0, present)
    present = np.append(present - upper, 0) + np.append(0, upper)
    return losses, present, present * np.exp(-losses)


def _composed(losses: np.ndarray, probabilities: np.ndarray, steps: int) -> Profile:
    """The profile of the sum of `steps` independent losses, whose distribution is found by FFT."""
    spacing, places = (losses[-1] - losses[0]) / (GRID - 1), np.arange(GRID)
    slopes = np.geomspace(1e-6, 1, 30)
    with np.errstate(divide="ignore"):
        logs = np.log(probabilities)

    def bound(sign: int) -> float:
        """By Chernoff's bound, the sum of the places lies beyond this with less probability than TAIL."""
        moments = special.logsumexp(logs + sign * slopes[:, None] * places, axis=1)
        return sign * np.min((steps * moments - math.log(TAIL)) / slopes)

    window = np.arange(math.floor(bound(-1)), math.ceil(bound(1)) + 1)
    size = fft.next_fast_len(max(len(window), GRID), real=True)
    mass = fft.irfft(fft.rfft(probabilities, size) ** steps, size)[window % size].clip(0)
    total = steps * losses[0] + window * spacing
    return lambda epsilon: float(mass @ -np.expm1(np.minimum(epsilon - total, 0))) + (steps + 2) * TAIL
