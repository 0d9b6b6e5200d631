"""The rules by which one setting passes, fails or stays undecided."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from doubledip.pipeline.findings import Finding, counting, missing_attacks, widen
from doubledip.pipeline.rows import Row
from doubledip.reporting.pooling import Mean, Setting

#: A useful model's balanced accuracy is surely this share of the way from chance to 100.
LEAST_LEARNT = 0.05

Outcome = Literal["pass", "fail", "undecided"]
#: Why a model got its outcome.
Reason = Literal["proven", "measured", "leaks", "useless", "incomplete", "warned", "imprecise"]
REASONS: dict[Reason, str] = {
    "proven": "proven",
    "measured": "measured, not proven",
    "leaks": "an attack exceeds the bound",
    "useless": "not clearly better than guessing",
    "incomplete": "required attacks have not run",
    "warned": "a warning stands against its figures",
    "imprecise": "too few images to tell",
}
OUTCOMES: dict[Reason, Outcome] = {"proven": "pass", "measured": "pass", "leaks": "fail", "useless": "fail"}


@dataclass(frozen=True, eq=False)
class Contender:
    """One setting, judged against the bound as one of `rivals` settings."""

    setting: Setting
    max_asr: float
    rivals: int

    @property
    def row(self) -> Row:
        """The row whose model is released: the first finished seed. The best would be the luckiest."""
        return self.setting.finished[0]

    @cached_property
    def asr(self) -> Mean:
        """Its risk, with an interval that holds for all the rivals at once."""
        return self.setting.risk(self.row.access, self.rivals)

    @property
    def proven(self) -> float | None:
        """The bound that holds for every attack on each of its seeds, if its defense proves one."""
        bounds = [row.metrics.get("asr_proven") for row in self.setting.finished]
        return None if None in bounds else max(filter(None, bounds))

    @property
    def missing(self) -> list[str]:
        rows = self.setting.finished
        return list(dict.fromkeys(name for row in rows for name in missing_attacks(row.details, row.access)))

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(text for row in self.setting.finished for text in row.warnings))

    @property
    def chance(self) -> float:
        """The balanced accuracy of guessing."""
        return 100 / len(self.row.details["recall"])

    @property
    def useful(self) -> bool:
        chance, balanced = self.chance, self.setting.mean("balanced_acc", self.rivals)
        return balanced is not None and balanced.low > chance + LEAST_LEARNT * (100 - chance)

    def leaks_in(self, row: Row) -> bool:
        """Whether an attack clearly exceeds the bound on the model of this one seed."""
        own = counting(row.details, self.row.access)
        return any(widen(f.asr, f.low, self.rivals * len(own)) >= self.max_asr for f in own)

    @cached_property
    def reason(self) -> Reason:
        # A mean over seeds must not excuse the one model that is released.
        if self.asr.low >= self.max_asr or self.leaks_in(self.row):
            return "leaks"
        if not self.useful:
            return "useless"
        if self.proven is not None and round(self.proven, 6) <= self.max_asr:
            return "proven"
        if self.missing:
            return "incomplete"
        if self.warnings:
            return "warned"
        return "measured" if self.asr.high < self.max_asr else "imprecise"

    @property
    def outcome(self) -> Outcome:
        return OUTCOMES.get(self.reason, "undecided")

    @cached_property
    def attacks(self) -> list[tuple[Finding, Mean]]:
        return self.setting.attacks(self.row.access, self.rivals)

    @property
    def strongest(self) -> str:
        """The attack behind its ASR."""
        return max(self.attacks, key=lambda attack: attack[1].value)[0].attack

    def beats(self, other: "Contender") -> bool:
        """Whether it is better in accuracy or in ASR, and no worse on any count."""
        mine, theirs = self._merits, other._merits
        return mine[:2] != theirs[:2] and all(a >= b for a, b in zip(mine, theirs, strict=True))

    @cached_property
    def _merits(self) -> tuple[float, ...]:
        # An ASR from only some of the attacks is no evidence of being safer than a setting that faced all.
        return self.setting.acc.value, -self.asr.value, self.useful, self.outcome != "fail", not self.missing

    @property
    def evidence_needed(self) -> int:
        """How many times the records would bring its upper end under the bound, if its mean held."""
        return max(math.ceil(((self.asr.high - self.asr.value) / (self.max_asr - self.asr.value)) ** 2), 2)
