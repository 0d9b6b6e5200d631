"""Where each setting stands, in the figures and words that the report, the terminal and MLflow all show."""

from dataclasses import dataclass, replace

from doubledip.pipeline.findings import rounded_up
from doubledip.pipeline.rows import Row
from doubledip.reporting.contender import REASONS, Contender, Outcome
from doubledip.reporting.pooling import Mean, Setting
from doubledip.reporting.verdict import MEASUREMENT, Answer, Verdict

UNFINISHED = {"failed": "its trial failed", "pending": "pending", "outdated": "outdated"}
ATTACKER = {"weights": "the model's weights", "labels": "only the labels that the model answers with"}


@dataclass(frozen=True)
class Standing:
    setting: Setting
    #: Its own figures, and the measurement of its model that decides. Both are None until a row finishes.
    own: Contender | None = None
    deciding: Contender | None = None
    #: Set where it stands for one seed's model, which leaks although its setting as a whole may not.
    seed_leaks: bool = False

    def of_seed(self, row: Row) -> "Standing":
        """That of one row's own model, which the other seeds cannot excuse."""
        return replace(self, seed_leaks=bool(self.own and self.outcome != "fail" and self.own.leaks_in(row)))

    @property
    def outcome(self) -> Outcome:
        if self.seed_leaks:
            return "fail"
        return self.deciding.outcome if self.deciding else "undecided"

    @property
    def why(self) -> str:
        if self.seed_leaks:
            return REASONS["leaks"] + " on this seed"
        if self.deciding is None:
            statuses = {row.status for row in self.setting.rows}
            return next((words for each, words in UNFINISHED.items() if each in statuses), "not measured")
        other = self.deciding.setting
        return REASONS[self.deciding.reason] + (f", as #{other.number}" if other is not self.setting else "")

    @property
    def asr(self) -> Mean:
        assert self.own, "only a measured setting has an ASR"
        return self.own.asr

    @property
    def risk(self) -> str:
        """Its ASR. A figure from fewer attacks than are required is only a floor under the risk."""
        if self.own is None:
            return "not measured"
        return f"{'at least ' if self.own.missing else ''}{self.asr.value:.1f}"

    @property
    def proven(self) -> str:
        return f"{rounded_up(self.own.proven):.1f}" if self.own and self.own.proven else ""

    @property
    def seeds(self) -> str:
        """Said only while some of its seeds have not finished."""
        finished, total = len(self.setting.finished), len(self.setting.rows)
        return f"{finished} of {total} seeds" if 0 < finished < total else ""


def standings(verdict: Verdict) -> dict[Setting, Standing]:
    """Those of all the settings, in the order of their numbers."""
    found = {setting: Standing(setting) for setting in verdict.settings}
    for answer in verdict.answers:
        deciding = {each.setting.key(*MEASUREMENT): each for each in answer.contenders}
        for setting in answer.settings:
            worst = deciding[setting.key(*MEASUREMENT)]
            own = worst if worst.setting is setting else Contender(setting, verdict.max_asr, worst.rivals)
            found[setting] = Standing(setting, own, worst)
    return found


def headline(answer: Answer) -> str:
    """The answer on one dataset, as a sentence without its full stop."""
    if answer.winner:
        return f"Release {answer.winner.setting.name}"
    many = len(answer.contenders) > 1
    if answer.subject.reason == "useless":
        return f"Do not release: {'no setting has' if many else 'this model has not'} clearly learnt the task"
    if many:
        subject = "no setting" if all(each.useful for each in answer.contenders) else "no useful setting"
        claim = f"{subject} {'is shown to keep' if answer.undecided else 'keeps'}"
    else:
        claim = f"this model {'is not shown to' if answer.undecided else 'does not'} keep"
    return f"Do not release: {claim} attack success within {answer.max_asr:g}%"


def headlines(verdict: Verdict) -> dict[str, str]:
    """The answer on each dataset, also on one that has no finished row."""
    datasets = dict.fromkeys(str(row.params.get("dataset", "")) for row in verdict.rows) or [""]
    waiting = dict.fromkeys(datasets, "Do not release: no row has finished yet")
    return waiting | {answer.dataset: headline(answer) for answer in verdict.answers}
