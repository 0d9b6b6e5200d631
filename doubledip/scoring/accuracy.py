"""How well a model labels images that it did not train on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from doubledip.scoring.evidence import Flags, Ints
from doubledip.scoring.intervals import TAIL, Estimate, Rate


@dataclass(frozen=True)
class Accuracy:
    #: `acc` and `balanced_acc` with their intervals, and `acc_baseline`, as percentages.
    metrics: dict[str, float]
    #: For each class that has a record, the percentage of its records that are labelled correctly.
    recall: dict[str, float]


def accuracy(correct: Flags, labels: Ints, groups: Ints | None, classes: Sequence[str]) -> Accuracy:
    present, counts = np.unique(labels, return_counts=True)
    recalls = [
        Rate.of(correct[labels == label], None if groups is None else groups[labels == label])
        for label in present
    ]
    balanced = float(np.mean([each.value for each in recalls]))
    # Each class gets one more right and wrong answer, so that a recall of 0 or 1 is not taken as exact.
    smoothed = [((each.value * each.trials + 1) / (each.trials + 2), each.trials) for each in recalls]
    margin = -float(ndtri(TAIL)) * math.sqrt(sum(p * (1 - p) / n for p, n in smoothed)) / len(recalls)
    metrics = Rate.of(correct, groups).estimate().percentages("acc")
    metrics |= Estimate(balanced, max(balanced - margin, 0), min(balanced + margin, 1)).percentages(
        "balanced_acc"
    )
    metrics["acc_baseline"] = 100 * float(counts.max() / counts.sum())
    return Accuracy(
        metrics, {str(classes[c]): 100 * each.value for c, each in zip(present, recalls, strict=True)}
    )
