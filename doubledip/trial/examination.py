"""Stage 2 and its measurement: smooth a model at one sigma, attack it, and score the attacks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from doubledip.attacks.registry import Attack
from doubledip.attacks.run import score
from doubledip.scoring import Evidence, record_scores, summarize
from doubledip.sweep.spec import Examination, Sigma, takes_shadow_threshold
from doubledip.trial.context import Context
from doubledip.trial.probing import Subject, probe


@dataclass(frozen=True)
class Findings:
    metrics: dict[str, float]
    details: dict
    #: Each attack's score for every record of the split; NaN where it was not attacked.
    scores: dict[str, np.ndarray]


@dataclass(frozen=True)
class Examiner:
    context: Context
    how: Examination
    subject: Subject
    classes: Sequence[str]
    shadow: Subject | None = None

    def examine(self, sigma: Sigma) -> Findings:
        everyone = np.ones(len(self.subject.split.labels), bool)
        if sigma != "auto":
            return self._attack(self.how.attacks_at(sigma), sigma, everyone)
        held = self.subject.split.hold_out()
        chosen = self._choose_sigma(held)
        findings = self._attack(self.how.attacks_at(chosen), chosen, ~held)
        findings.metrics["sigma_chosen"] = chosen
        return findings

    def _choose_sigma(self, held: np.ndarray) -> float:
        """The lowest ASR among the candidates that keep the accuracy; of equals, the least noise."""
        smoothing, gap = self.how.smoothing, self.how.attacks[:1]
        candidates = sorted({0.0, *smoothing.candidates})
        accuracy = {sigma: self._attack(gap, sigma, held).metrics["acc"] for sigma in candidates}
        allowed = [sigma for sigma in candidates if accuracy[sigma] >= accuracy[0] - smoothing.tolerance]

        def asr(sigma: float) -> float:
            label_only = [attack for attack in self.how.attacks_at(sigma) if attack.label_only]
            return self._attack(label_only, sigma, held).metrics["asr"]

        return min(allowed, key=asr) if len(allowed) > 1 else 0.0

    def _attack(self, attacks: Sequence[Attack], sigma: float, among: np.ndarray) -> Findings:
        split, evidence, scores, metrics = self.subject.split, {}, {}, {}
        for attack in attacks:
            column = attack.column
            records = split.sample(among, self.how.records_for(attack))
            measured, metrics[f"seconds_{column}"] = probe(
                self.context, self.subject, attack, self.how, sigma, records
            )
            metrics[f"queries_{column}"] = float(measured["queries"].mean())
            if "unflipped" in measured:
                metrics[f"unflipped_{column}"] = float(measured["unflipped"].sum())
            evidence[column] = Evidence(
                scores=score(attack, measured, self.subject.inside(attack, records)),
                member=split.member[records],
                labels=split.labels[records],
                groups=split.groups_of(records),
                label_only=attack.label_only,
                is_distance=attack.is_distance,
                fixed_threshold=attack.fixed_threshold,
                shadow=self._shadow_scores(attack, sigma),
                canary=split.canary[records] if split.canary[records].any() else None,
            )
            scores[column] = np.full(len(split.labels), np.nan)
            scores[column][records] = record_scores(evidence[column])
        summary = summarize(evidence, self.classes)
        return Findings(summary.metrics | metrics, summary.details, scores)

    def _shadow_scores(self, attack: Attack, sigma: float) -> tuple[np.ndarray, np.ndarray] | None:
        if self.shadow is None or not takes_shadow_threshold(attack):
            return None
        split = self.shadow.split
        records = split.sample(~split.canary, self.how.records_for(attack))
        measured, _ = probe(self.context, self.shadow, attack, self.how, sigma, records)
        return score(attack, measured, None), split.member[records]
