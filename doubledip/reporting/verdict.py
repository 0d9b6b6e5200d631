"""The answer: on each dataset, the most accurate setting whose ASR is surely under the bound."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from doubledip.pipeline.rows import Row, grouped
from doubledip.reporting.pooling import Mean, Setting, pool

#: Params that change how a model is measured, not the model.
MEASUREMENT = ("threshold", "attacks", "records")
#: A setting is worth deciding if it needs at most this many times the records of the easiest to decide.
WITHIN_REACH = 5


@dataclass(frozen=True)
class Contender:
    setting: Setting
    #: Its ASR, with an interval that holds for all the contenders at once.
    asr: Mean

    @property
    def row(self) -> Row:
        """Its first finished seed: the best seed would be the luckiest."""
        return self.setting.finished[0]


@dataclass(frozen=True)
class Answer:
    """The outcome on one dataset."""

    dataset: str
    max_asr: float
    settings: list[Setting]

    @cached_property
    def contenders(self) -> list[Contender]:
        """One per model, the most accurate first. One measured in several ways answers for the worst."""
        models = grouped(self.settings, lambda setting: setting.key(*MEASUREMENT))
        contenders = [
            max(
                (Contender(each, asr) for each in ways if (asr := each.mean("asr", rivals=len(models)))),
                key=lambda each: each.asr.high,
            )
            for ways in models.values()
        ]
        return sorted(contenders, key=lambda each: (-each.setting.acc.value, each.asr.high))

    @property
    def winner(self) -> Contender | None:
        return next((each for each in self.contenders if each.asr.high < self.max_asr), None)

    @property
    def undecided(self) -> list[Contender]:
        """Those that would win, or pass at all, if their interval did not straddle the bound."""
        winner = self.winner
        ahead = self.contenders[: self.contenders.index(winner)] if winner else self.contenders
        return [each for each in ahead if each.asr.low < self.max_asr]

    @property
    def hopeful(self) -> Contender | None:
        """Of the undecided with a mean under the bound: the most accurate that is within reach."""
        under = [each for each in self.undecided if each.asr.value < self.max_asr]
        reach = WITHIN_REACH * min(map(self.evidence_needed, under), default=0)
        return next((each for each in under if self.evidence_needed(each) <= reach), None)

    @property
    def subject(self) -> Contender:
        """The one that the answer is about, pass or not."""
        return self.winner or self.hopeful or min(self.contenders, key=lambda each: each.asr.high)

    def evidence_needed(self, hopeful: Contender) -> int:
        """How many times the records would bring its upper end under the bound, if its mean held."""
        asr = hopeful.asr
        return max(math.ceil(((asr.high - asr.value) / (self.max_asr - asr.value)) ** 2), 2)


@dataclass(frozen=True)
class Verdict:
    answers: list[Answer]

    @property
    def row(self) -> Row | None:
        """The model to load: the winner on the first dataset that has one."""
        return next((answer.winner.row for answer in self.answers if answer.winner), None)


def verdict(rows: Sequence[Row], max_asr: float) -> Verdict:
    measured = [setting for setting in pool(rows) if setting.measured]
    by_dataset = grouped(measured, lambda setting: str(setting.params.get("dataset", "")))
    return Verdict([Answer(name, max_asr, rivals) for name, rivals in by_dataset.items()])
