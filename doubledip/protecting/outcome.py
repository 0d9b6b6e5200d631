"""What `protect` found, as data and in words. It was measured on the records, and is not released."""

from dataclasses import dataclass
from typing import Any

from doubledip.models.file_format import Promise
from doubledip.reporting.contender import LEAST_LEARNT
from doubledip.scoring.accuracy import Accuracy
from doubledip.serving.card_page import bound_text


@dataclass(frozen=True)
class Outcome:
    promise: Promise
    #: "image" or "group", and how many there are.
    unit: str
    units: int
    classes: tuple[str, ...]
    accuracy: Accuracy
    #: What the accuracy was measured on, in words.
    measured_on: str
    #: `acc` and `balanced_acc` under each other choice.
    alternatives: dict[str, dict[str, float]]
    #: The highest ASR of the self-check, on each kind of record.
    self_check: dict[str, float]

    @property
    def chance(self) -> float:
        return 100 / len(self.accuracy.recall)

    @property
    def useful(self) -> bool:
        return self._clearly_above_chance(self.accuracy.metrics["balanced_acc"])

    def _clearly_above_chance(self, balanced: float) -> bool:
        """By the test that a report applies, with this model's margin of error."""
        margin = self.accuracy.metrics["balanced_acc"] - self.accuracy.metrics["balanced_acc_low"]
        return balanced - margin > self.chance + LEAST_LEARNT * (100 - self.chance)

    def figures(self) -> dict[str, Any]:
        proof = self.promise.model_dump(include={"asr_proven", "tpr_at_1pct_fpr_proven", "epsilon", "delta"})
        return {
            **proof,
            "unit": self.unit,
            **self.accuracy.metrics,
            "recall": self.accuracy.recall,
            "measured_on": self.measured_on,
            "useful": self.useful,
            "alternatives": self.alternatives,
            "self_check": self.self_check,
        }

    def lines(self) -> list[str]:
        promise, metrics = self.promise, self.accuracy.metrics
        unit = f"group ({', '.join(promise.grouped_by)})" if promise.grouped_by else "image, with its copies"
        checked = ", ".join(f"{asr:.1f} on {records}" for records, asr in self.self_check.items())
        width = max(len(name) for name in ["this model", *self.alternatives])
        return [
            f"Proven for each {unit}: no attack has an ASR above {bound_text(promise.asr_proven)}.",
            f"  TPR at 1% FPR at most {bound_text(promise.tpr_at_1pct_fpr_proven)}; "
            f"epsilon {bound_text(promise.epsilon, 2)} at delta {promise.delta:g}",
            f"  self-check on halves of the data passed, within its margin of error: ASR {checked}",
            "",
            f"Accuracy {metrics['acc']:.1f} ({metrics['acc_low']:.1f} to {metrics['acc_high']:.1f}), "
            f"{self.measured_on}.",
            f"  always giving the commonest class: {metrics['acc_baseline']:.1f}",
            "  recall: " + ", ".join(f"{name} {each:.0f}" for name, each in self.accuracy.recall.items()),
            "",
            f"  {'':{width}}  accuracy  balanced",
            *(
                f"  {name:{width}}  {each['acc']:8.1f}  {each['balanced_acc']:8.1f}"
                for name, each in {"this model": metrics, **self.alternatives}.items()
            ),
            *([] if self.useful else ["", *self.advice()]),
        ]

    def advice(self) -> list[str]:
        """What to do about a model that is of no use."""
        balanced = {name: each["balanced_acc"] for name, each in self.alternatives.items()}
        better = [name for name in balanced if self._clearly_above_chance(balanced[name])]
        each_class = self.units / len(self.classes)
        return [
            "This model is of no use at this bound: its balanced accuracy of "
            f"{self.accuracy.metrics['balanced_acc']:.1f} is not clearly above chance ({self.chance:.1f}).",
            f"  Estimated to be clearly above chance: {', '.join(better)}."
            if better
            else "  No choice in the table is enough: the records are too few, or the classes too alike.",
            f"  There are about {each_class:.0f} {self.unit}s a class, and a bound of 60 needs 50 or more.",
            f"  What helps is more {self.unit}s, fewer classes, a looser --max-asr"
            + ("." if self.promise.public_images else ", or unlabelled images of this kind as --public."),
        ]
