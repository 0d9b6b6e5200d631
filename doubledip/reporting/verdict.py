"""The verdict: on each dataset, the most accurate model that is shown to keep ASR under the bound.

Any attack can fail a model. Only a proof, or the whole set of attacks for the attacker's access, can pass it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from doubledip.errors import InputError, suggest
from doubledip.pipeline.findings import RISK, AttackerAccess
from doubledip.pipeline.rows import Row, access_of, grouped
from doubledip.reporting.contender import REASONS, Contender, Outcome
from doubledip.reporting.pooling import Setting, pool

#: Params that change how a model is measured, not the model.
MEASUREMENT = ("threshold", "attacks", "records", "references", "access")
#: A setting is worth deciding if it needs at most this many times the records of the easiest to decide.
WITHIN_REACH = 5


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
        worst = [
            max(
                (Contender(each, self.max_asr, len(models)) for each in ways),
                key=lambda each: (each.outcome == "fail", each.outcome != "pass", each.asr.high),
            )
            for ways in models.values()
        ]
        return sorted(worst, key=lambda each: (-each.setting.acc.value, each.asr.high))

    @property
    def winner(self) -> Contender | None:
        return next((each for each in self.contenders if each.outcome == "pass"), None)

    @cached_property
    def undecided(self) -> list[Contender]:
        """Those that have not failed, and would win if they were shown to pass."""
        winner = self.winner
        ahead = self.contenders[: self.contenders.index(winner)] if winner else self.contenders
        return [each for each in ahead if each.outcome == "undecided"]

    @cached_property
    def unbeaten(self) -> list[Contender]:
        """The undecided ones, or all if there are none, without those that another beats on every count."""
        candidates = self.undecided or self.contenders
        return [each for each in candidates if not any(other.beats(each) for other in self.contenders)]

    @property
    def hopeful(self) -> Contender | None:
        """Of those that lack only precision: the most accurate one that more records could well decide."""
        within = [c for c in self.unbeaten if c in self.undecided and c.asr.value < self.max_asr]
        under = [each for each in within if each.reason == "imprecise"]
        reach = WITHIN_REACH * min((each.evidence_needed for each in under), default=0)
        return next((each for each in under if each.evidence_needed <= reach), None)

    @property
    def subject(self) -> Contender:
        """The one that the answer is about, whether it passes or not."""
        return self.winner or self.hopeful or min(self.unbeaten, key=_distance)

    @property
    def outcome(self) -> Outcome:
        return self.subject.outcome


@dataclass(frozen=True)
class Verdict:
    #: The rows that it was reached on, all under its access.
    rows: list[Row]
    access: AttackerAccess
    max_asr: float

    @cached_property
    def settings(self) -> list[Setting]:
        return pool(self.rows)

    @cached_property
    def answers(self) -> list[Answer]:
        measured = [setting for setting in self.settings if setting.measured]
        by_dataset = grouped(measured, lambda setting: str(setting.params.get("dataset", "")))
        return [Answer(name, self.max_asr, rivals) for name, rivals in by_dataset.items()]

    @property
    def outcome(self) -> Outcome:
        """A pass needs one on every dataset, and a fail needs every row to have finished."""
        outcomes = [answer.outcome for answer in self.answers]
        if outcomes and outcomes == ["pass"] * len({row.params.get("dataset") for row in self.rows}):
            return "pass"
        return (
            "fail" if "fail" in outcomes and all(r.status == "finished" for r in self.rows) else "undecided"
        )

    @property
    def row(self) -> Row | None:
        """The model to load: the winner on the first dataset that has one."""
        return next((answer.winner.row for answer in self.answers if answer.winner), None)

    def summary(self) -> dict[str, Any]:
        """What `--format json` prints."""
        datasets = [_describe(answer) for answer in self.answers]
        passed = self.outcome == "pass"
        return {
            "verdict": self.outcome,
            "basis": "proven"
            if passed and all(each["reason"] == "proven" for each in datasets)
            else "measured",
            "access": self.access,
            "max_asr": self.max_asr,
            "model": datasets[0]["model"] if passed else None,
            "datasets": datasets,
        }


def _distance(contender: Contender) -> tuple[bool, float]:
    """How far it is from passing. A model must first learn the task, and only then does its ASR matter."""
    if contender.useful:
        return False, contender.asr.high
    return True, -contender.setting.required("balanced_acc").value


def _describe(answer: Answer) -> dict[str, Any]:
    subject = answer.subject
    return {
        "dataset": answer.dataset or None,
        "verdict": answer.outcome,
        "reason": subject.reason,
        "why": REASONS[subject.reason],
        "name": subject.setting.name,
        "setting": subject.setting.params,
        "model": subject.row.model_uri if answer.winner else None,
        "acc": subject.setting.acc.value,
        "asr": subject.asr.value,
        "asr_high": subject.asr.high,
        "asr_proven": subject.proven,
        "missing_attacks": subject.missing,
        "warnings": subject.warnings,
    }


def check_bound(max_asr: float) -> None:
    if not 50 < max_asr <= 100:
        raise InputError(
            f"--max-asr: {max_asr:g} cannot be a bound: ASR is a percentage and guessing scores 50; "
            "give a number above 50 and up to 100, such as 55"
        )


def judge(rows: Sequence[Row], max_asr: float, access: Any = None) -> Verdict:
    """`access` defaults to that of the rows."""
    check_bound(max_asr)
    access = access or access_of(rows)
    if access not in RISK:
        raise InputError(f'--access: "{access}" is unknown; {suggest(str(access), RISK)}')
    return Verdict([replace(row, access=access) for row in rows], access, max_asr)
