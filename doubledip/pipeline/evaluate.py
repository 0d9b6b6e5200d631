"""Evaluate: smooth a model at one sigma (the paper's Stage 2), attack it, and score the attacks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from doubledip.attacks.base import Attack
from doubledip.attacks.run import score
from doubledip.pipeline.attack import run_attack
from doubledip.pipeline.attacked import AttackedModel
from doubledip.pipeline.context import Context
from doubledip.pipeline.settings import EvaluationSettings, Sigma, takes_shadow_threshold
from doubledip.scoring import Evidence, record_scores, summarize


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    details: dict
    #: Each attack's score for every record of the split; NaN where it was not attacked.
    scores: dict[str, np.ndarray]


@dataclass(frozen=True)
class Evaluator:
    context: Context
    settings: EvaluationSettings
    attacked: AttackedModel
    classes: Sequence[str]
    shadow: AttackedModel | None = None

    def evaluate(self, sigma: Sigma) -> Evaluation:
        everyone = np.ones(len(self.attacked.split.labels), bool)
        if sigma != "auto":
            return self._attack(self.settings.attacks_at(sigma), sigma, everyone)
        held = self.attacked.split.hold_out()
        chosen = self._choose_sigma(held)
        findings = self._attack(self.settings.attacks_at(chosen), chosen, ~held)
        findings.metrics["sigma_chosen"] = chosen
        return findings

    def _choose_sigma(self, held: np.ndarray) -> float:
        """The lowest ASR among the candidates that keep the accuracy; of equals, the least noise."""
        smoothing, gap = self.settings.smoothing, self.settings.attacks[:1]
        candidates = sorted({0.0, *smoothing.candidates})
        accuracy = {sigma: self._attack(gap, sigma, held).metrics["acc"] for sigma in candidates}
        allowed = [sigma for sigma in candidates if accuracy[sigma] >= accuracy[0] - smoothing.tolerance]

        def asr(sigma: float) -> float:
            label_only = [attack for attack in self.settings.attacks_at(sigma) if attack.label_only]
            return self._attack(label_only, sigma, held).metrics["asr"]

        return min(allowed, key=asr) if len(allowed) > 1 else 0.0

    def _attack(self, attacks: Sequence[Attack], sigma: float, among: np.ndarray) -> Evaluation:
        split, evidence, scores, metrics = self.attacked.split, {}, {}, {}
        for attack in attacks:
            column = attack.column
            records = split.sample(among, self.settings.records_for(attack))
            measured, metrics[f"seconds_{column}"] = run_attack(
                self.context, self.attacked, attack, self.settings, sigma, records
            )
            metrics[f"queries_{column}"] = float(measured["queries"].mean())
            if "unflipped" in measured:
                metrics[f"unflipped_{column}"] = float(measured["unflipped"].sum())
            evidence[column] = Evidence(
                scores=score(attack, measured, self.attacked.inside(attack, records)),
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
        return Evaluation(summary.metrics | metrics, summary.details, scores)

    def _shadow_scores(self, attack: Attack, sigma: float) -> tuple[np.ndarray, np.ndarray] | None:
        if self.shadow is None or not takes_shadow_threshold(attack):
            return None
        split = self.shadow.split
        records = split.sample(~split.canary, self.settings.records_for(attack))
        measured, _ = run_attack(self.context, self.shadow, attack, self.settings, sigma, records)
        return score(attack, measured, None), split.member[records]
