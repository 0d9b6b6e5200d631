"""A setting is the rows that differ only in their seed; its figures are means over those seeds."""

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist, fmean
from typing import NamedTuple

from doubledip.pipeline.findings import RISK, AttackerAccess, Finding, counting
from doubledip.pipeline.rows import Param, Row, grouped
from doubledip.reporting.naming import describe, named_params

TAIL = 0.025
#: Rounding to these first removes floating-point dust, by which 57.75 would print as 57.7 in some places.
DIGITS = 8
ACCESS_OF = {metric: access for access, metric in RISK.items()}
#: Seeds redraw from one pool of images, so this share of a row's sampling variance is taken not to
#: average out over them.
SHARED_VARIANCE = 0.5


class Mean(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def interval(self) -> str:
        return f"[{self.low:.1f}, {self.high:.1f}]" if self.low < self.high else ""


@dataclass(frozen=True, eq=False)
class Setting:
    rows: Sequence[Row]
    #: Its place in the sweep, from 1, and what tells it from the others there.
    number: int = 0
    description: str = ""

    @property
    def name(self) -> str:
        """What the report, the terminal and MLflow all call it: `#3 head only + dp(8), noise 0.02`."""
        return f"#{self.number} {self.description}"

    @property
    def params(self) -> dict[str, Param]:
        return {name: value for name, value in self.rows[0].params.items() if name != "seed"}

    @cached_property
    def finished(self) -> list[Row]:
        return [row for row in self.rows if row.status == "finished"]

    @cached_property
    def acc(self) -> Mean:
        return self.required("acc")

    @cached_property
    def asr(self) -> Mean:
        """The risk under its rows' access, as if it had no rivals."""
        return self.risk(self.rows[0].access)

    @property
    def measured(self) -> bool:
        return any("asr" in row.metrics and "acc" in row.metrics for row in self.finished)

    def average(self, metric: str) -> float | None:
        values = [row.metrics[metric] for row in self.finished if metric in row.metrics]
        return fmean(values) if values else None

    def mean(self, metric: str, rivals: int = 1) -> Mean | None:
        """A rate's mean and 95% interval, which holds for `rivals` settings at once (Bonferroni)."""
        if metric in ACCESS_OF and any("findings" in row.details for row in self.finished):
            return self.risk(ACCESS_OF[metric], rivals)
        seeds = [
            Mean(*(row.metrics.get(metric + end, row.metrics[metric]) for end in ("", "_low", "_high")))
            for row in self.finished
            if metric in row.metrics
        ]
        return _over_seeds(seeds, rivals, rivals) if seeds else None

    def risk(self, access: AttackerAccess, rivals: int = 1) -> Mean:
        """The highest of the attacks' ASRs. Each attack gets its own interval, and the highest ends are kept.

        Widening only the strongest attack's interval would miss a weaker-looking one on fewer records.
        """
        return Mean(*map(max, zip(*(mean for _, mean in self.attacks(access, rivals)), strict=True)))

    def attacks(self, access: AttackerAccess, rivals: int) -> list[tuple[Finding, Mean]]:
        """Each attack that counts: what it found on the first seed, and its mean over the seeds."""
        findings = [finding for row in self.finished for finding in counting(row.details, access)]
        attacks = grouped(findings, lambda finding: finding.key).values()
        means = [
            _over_seeds(
                [Mean(each.asr, each.low, each.high) for each in seeds], rivals * len(attacks), rivals
            )
            for seeds in attacks
        ]
        return [(seeds[0], mean) for seeds, mean in zip(attacks, means, strict=True)]

    def key(self, *ignored: str) -> Hashable:
        return _key(self.rows[0], ignored)

    def label(self, shown: Collection[str]) -> str:
        """The params in `shown` in the paper's notation: `resnet18, TL-50 + l2(0.1), σ = 0.02`."""
        params = {name: value for name, value in self.params.items() if name in shown}
        parts = [str(params.pop(name)) for name in ("model", "backbone", "dataset") if name in params]
        if "size" in params:
            parts.append(f"{params.pop('size')} images")
        recipe = [] if params.pop("frozen", None) is None else [self._transfer()]
        if (defense := params.pop("defense", None)) not in (None, "none"):
            recipe.append(str(defense))
        parts.append(" + ".join(recipe) or ("no defense" if defense else ""))
        if (sigma := params.pop("sigma", None)) is not None and (sigma != 0 or not any(parts)):
            parts.append(sigma_label(sigma))
        parts += [f"{name} {value}" for name, value in params.items()]
        return ", ".join(part for part in parts if part)

    def _transfer(self) -> str:
        typed, count = self.params["frozen"], self.rows[0].frozen_count
        if count is None:
            return "NTL" if typed == "scratch" else f"TL-{typed}"
        return f"TL-{count}" if str(typed) == str(count) else f"TL-{count} ({typed})"

    def required(self, metric: str) -> Mean:
        if (mean := self.mean(metric)) is None:
            raise ValueError(f"no finished row of this setting has {metric}")
        return mean


def pool(rows: Sequence[Row]) -> list[Setting]:
    named, groups = named_params(rows), grouped(rows, lambda row: _key(row, ())).values()
    return [Setting(seeds, number, describe(seeds[0], named)) for number, seeds in enumerate(groups, 1)]


def pareto_front(settings: Sequence[Setting]) -> list[Setting]:
    """The settings that no other beats on both accuracy and ASR, the most accurate first."""
    front: list[Setting] = []
    for setting in sorted(settings, key=lambda each: (-each.acc.value, each.asr.value)):
        if not front or setting.asr.value < front[-1].asr.value:
            front.append(setting)
    return front


def sigma_label(sigma: Param) -> str:
    return f"σ = {sigma}" if isinstance(sigma, str) else f"σ = {sigma:g}"


def _key(row: Row, ignored: Collection[str]) -> Hashable:
    return frozenset(item for item in row.params.items() if item[0] != "seed" and item[0] not in ignored)


def _over_seeds(seeds: Sequence[Mean], rivals_below: int, rivals_above: int) -> Mean:
    """The mean, with each end of its interval holding for that many comparisons at once."""
    values = [each.value for each in seeds]
    below = _margin(values, [each.value - each.low for each in seeds], rivals_below)
    above = _margin(values, [each.high - each.value for each in seeds], rivals_above)
    mean = round(fmean(values), DIGITS)
    return Mean(mean, max(mean - below, 0), min(mean + above, 100))


def _margin(values: Sequence[float], margins: Sequence[float], rivals: int) -> float:
    """The distance from the mean to one end, from each seed's own margin and the spread between seeds."""
    seeds, mean, normal = len(values), fmean(values), NormalDist()
    sampling = fmean(margin**2 for margin in margins) / normal.inv_cdf(TAIL) ** 2
    spread = sum((value - mean) ** 2 for value in values) / max(seeds - 1, 1)
    # Seeds that happen to agree do not shrink the interval; what they show beyond sampling widens it.
    fresh = (1 - SHARED_VARIANCE) * sampling
    variance = SHARED_VARIANCE * sampling + max(fresh, spread) / seeds
    z = -normal.inv_cdf(TAIL / rivals)
    if spread > sampling:
        # Only the excess is estimated from the seeds (Satterthwaite). The rows' own margins count as two
        # more degrees of freedom, or two unlucky seeds would give an interval from 0 to 100.
        z = _student(z, 2 + (seeds - 1) * (variance * seeds / (spread - sampling)) ** 2)
    return z * math.sqrt(variance)


def _student(z: float, freedom: float) -> float:
    """Student's quantile from the normal one, by Fisher's series: importing SciPy would slow `results`."""
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / freedom**power for power, term in enumerate(terms, 1))
