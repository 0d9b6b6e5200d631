"""Evaluate: smooth a model at one sigma (the paper's Stage 2), attack it, and score the attacks."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np

from doubledip.attacks.base import Attack, ModelTraits
from doubledip.attacks.run import score
from doubledip.pipeline.attack import run_attack
from doubledip.pipeline.attacked import AttackedModel
from doubledip.pipeline.context import Context
from doubledip.pipeline.findings import RISK, Finding, add_findings, counting
from doubledip.pipeline.settings import (
    DEFAULT_REFERENCES,
    EvaluationSettings,
    Sigma,
    required_attacks,
    takes_shadow_threshold,
)
from doubledip.scoring import Evidence, record_scores, summarize
from doubledip.spec.keys import key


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
    traits: ModelTraits
    shadow: AttackedModel | None = None
    #: The model's own logits, if its defense changes how it answers.
    bare: AttackedModel | None = None

    def evaluate(self, sigma: Sigma) -> Evaluation:
        if sigma == "auto":
            held = self.attacked.split.hold_out()
            sigma = self._choose_sigma(held)
            found = self._attack(self.settings.attacks_at(sigma), sigma, ~held)
            found.metrics["sigma_chosen"] = sigma
        else:
            found = self._attack(self.settings.attacks_at(sigma), sigma) if sigma else self._unsmoothed
        if not (sigma or self.bare):
            return found
        # Whoever holds the weights can leave out the smoothing, and whatever else is done to the answers.
        exposed = self._bare if self.bare else self._unsmoothed
        raised = add_findings(vars(found), counting(exposed.details, "weights"))
        raised["details"]["warnings"] = [*found.details["warnings"], *exposed.details["warnings"]]
        return Evaluation(**raised)

    @cached_property
    def _unsmoothed(self) -> Evaluation:
        return self._attack(self.settings.attacks_at(0), 0.0)

    @cached_property
    def _bare(self) -> Evaluation:
        assert self.bare
        evaluator = replace(self, attacked=self.bare, shadow=None, bare=None)
        return evaluator._attack(self.settings.attacks_at(0), 0.0, answers="logits")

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

    def _attack(
        self, attacks: Sequence[Attack], sigma: float, among: np.ndarray | None = None, answers: str = ""
    ) -> Evaluation:
        """Attack the records in the mask `among`, or all of them."""
        split, evidence, scores, metrics = self.attacked.split, {}, {}, {}
        among = np.ones(len(split.labels), bool) if among is None else among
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
        answers = answers or (
            f"sigma {sigma:g}, {self.settings.smoothing.samples} samples" if sigma else "plain"
        )
        details = summary.details | {
            "answers": answers,
            "findings": [
                asdict(self._finding(attack, summary.metrics, answers))
                for attack in attacks
                if f"asr_{attack.column}" in summary.metrics
            ],
            "required": {access: required_attacks(access, self.traits) for access in RISK},
        }
        return Evaluation(summary.metrics | metrics, details, scores)

    def _finding(self, attack: Attack, metrics: dict[str, float], answers: str) -> Finding:
        name, references = attack.column, self.settings.references if attack.needs_references else None
        # A shadow model's threshold may be a poor one for the target, and then hides a leak.
        shadow = self.shadow is not None and takes_shadow_threshold(attack)
        enough = references is None or references >= DEFAULT_REFERENCES
        return Finding(
            attack=name,
            setup=key(attack.model_copy(update={"records": None}).identity, references, shadow),
            answers=answers,
            label_only=attack.label_only,
            full_strength=attack.full_strength and enough and not shadow,
            records=int(metrics[f"records_{name}"]),
            asr=metrics[f"asr_{name}"],
            low=metrics[f"asr_{name}_low"],
            high=metrics[f"asr_{name}_high"],
        )

    def _shadow_scores(self, attack: Attack, sigma: float) -> tuple[np.ndarray, np.ndarray] | None:
        if self.shadow is None or not takes_shadow_threshold(attack):
            return None
        split = self.shadow.split
        records = split.sample(~split.canary, self.settings.records_for(attack))
        measured, _ = run_attack(self.context, self.shadow, attack, self.settings, sigma, records)
        return score(attack, measured, None), split.member[records]
