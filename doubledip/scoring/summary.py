"""The metrics and details of one result row, from the evidence of its attacks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from doubledip.scoring.accuracy import Accuracy, accuracy
from doubledip.scoring.epsilon import epsilon_lower
from doubledip.scoring.evidence import Evidence
from doubledip.scoring.histogram import histogram
from doubledip.scoring.intervals import Success, groups_of, highest
from doubledip.scoring.roc import Roc
from doubledip.scoring.thresholds import call_members

LOW_FPRS = {"1pct": 0.01, "0.1pct": 0.001}
#: A class's risk is given only with this many records on each side; fewer would point at a record.
SMALLEST_CLASS = 5
RISKIEST_CLASSES = 50


@dataclass(frozen=True)
class Summary:
    #: Rates are percentages. What the records cannot resolve is absent.
    metrics: dict[str, float]
    #: JSON values, none of which can be linked to a record; docs/metrics.md lists them.
    details: dict[str, Any]


class _Scored:
    """One attack's evidence with its calls made."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.calls = call_members(evidence)
        self.success = Success.of(evidence, self.calls)
        self.asr = self.success.estimate()
        self.roc = Roc(evidence, self.calls.scores)


def summarize(evidence: Mapping[str, Evidence], classes: Sequence[str]) -> Summary:
    """Score every attack. `evidence` must hold "gap", from which the accuracies come."""
    attacks = _score({name: each.ordinary() for name, each in evidence.items()})
    canaries = _score({name: each.canaries() for name, each in evidence.items()})
    correctness = _accuracy(evidence["gap"].ordinary(), classes)
    metrics = correctness.metrics | _overall(attacks, "") | _overall(canaries, "_canaries")
    for name, attack in attacks.items():
        metrics |= _attack_metrics(name, attack)
    behind = {
        headline: max(rivals, key=lambda name: attacks[name].asr.value)
        for headline, rivals in _rivals(attacks).items()
    }
    # The strongest attacks may have too few records in every class, and gap has them all.
    leading = dict.fromkeys([*behind.values(), "gap"])
    risks = {name: _class_risks(attacks[name], classes) for name in leading if name in attacks}
    details = {
        "behind": behind,
        "recall": correctness.recall,
        "attacks": {
            name: {
                "label_only": attack.evidence.label_only,
                "histogram": histogram(attack.calls.scores, attack.evidence.member),
                "roc": attack.roc.points(),
            }
            for name, attack in attacks.items()
        },
        "classes": {name: each for name, each in risks.items() if each},
        "warnings": list(_warnings(attacks)),
    }
    return Summary({name: float(value) for name, value in metrics.items()}, details)


def _score(evidence: Mapping[str, Evidence]) -> dict[str, _Scored]:
    """Gap comes first, so that it wins a tie, and the order in which the attacks ran changes nothing."""
    names = sorted(evidence, key=lambda name: (name != "gap", name))
    return {name: _Scored(evidence[name]) for name in names if evidence[name].has_both_sides}


def _rivals(attacks: Mapping[str, _Scored]) -> dict[str, list[str]]:
    label_only = [name for name, attack in attacks.items() if attack.evidence.label_only]
    return {headline: names for headline, names in (("asr", label_only), ("asr_any", list(attacks))) if names}


def _accuracy(gap: Evidence, classes: Sequence[str]) -> Accuracy:
    """On the non-members, with `acc_members` added."""
    right, held_out = gap.scores.ravel() > 0.5, ~gap.member
    found = Accuracy({}, {})
    if held_out.any():
        found = accuracy(right[held_out], gap.labels[held_out], groups_of(gap, held_out), classes)
    if gap.member.any():
        found.metrics["acc_members"] = 100 * right[gap.member].mean()
    return found


def _overall(attacks: Mapping[str, _Scored], suffix: str) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for headline, rivals in _rivals(attacks).items():
        metrics |= highest([attacks[name].success for name in rivals]).percentages(headline + suffix)
    if attacks:
        metrics["epsilon_lower" + suffix] = epsilon_lower([attack.evidence for attack in attacks.values()])
    return metrics


def _attack_metrics(name: str, attack: _Scored) -> dict[str, float]:
    metrics = attack.asr.percentages(f"asr_{name}")
    metrics[f"auc_{name}"] = 100 * attack.roc.auc
    for label, fpr in LOW_FPRS.items():
        if tpr := attack.roc.tpr_at(fpr):
            metrics |= tpr.percentages(f"tpr_at_{label}_fpr_{name}")
    metrics[f"records_{name}"] = len(attack.evidence.member)
    return metrics


def _class_risks(attack: _Scored, classes: Sequence[str]) -> list[dict[str, Any]]:
    """The attack's ASR within each class, at the thresholds it uses for all of them; the riskiest first."""
    evidence = attack.evidence
    members, others = (
        np.bincount(evidence.labels[side], minlength=len(classes))[: len(classes)]
        for side in (evidence.member, ~evidence.member)
    )
    risks: list[dict[str, Any]] = []
    for label in np.flatnonzero(np.minimum(members, others) >= SMALLEST_CLASS).tolist():
        inside = evidence.labels == label
        asr = Success.of(evidence.select(inside), attack.calls.select(inside)).estimate()
        risks.append({"class": str(classes[label]), "records": int(inside.sum())} | asr.percentages("asr"))
    return sorted(risks, key=lambda risk: -risk["asr"])[:RISKIEST_CLASSES]


def _warnings(attacks: Mapping[str, _Scored]) -> Iterator[str]:
    """Signs that an attack has broken, and so understates the risk."""
    if "gap" not in attacks:
        return
    gap = attacks["gap"].asr
    for name, attack in attacks.items():
        asr = attack.asr
        noise = math.hypot(asr.high - asr.value, gap.value - gap.low)
        if attack.evidence.is_distance and gap.value - asr.value > noise:
            yield (
                f"{name} scores {100 * asr.value:.1f}, clearly below gap's {100 * gap.value:.1f}, "
                "although a working distance attack knows all that gap does"
            )
        elif attack.roc.auc < 0.5 - 3 * _auc_noise(attack.success):
            yield f"{name} puts non-members first (AUC {100 * attack.roc.auc:.1f}); check the two sets"
        elif name != "gap" and len(attack.roc.thresholds) == 1 and len(attack.calls.scores) >= 20:
            yield f"{name} gave every record the same score, so it measured nothing"


def _auc_noise(success: Success) -> float:
    """The standard deviation of the AUC of scores that know nothing."""
    return math.sqrt((1 / success.members.trials + 1 / success.nonmembers.trials) / 12)
