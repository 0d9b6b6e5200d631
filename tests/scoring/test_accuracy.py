import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, recall_score

from doubledip.scoring.accuracy import accuracy

CLASSES = ["common", "rare", "rarer"]


def draw(rng):
    labels = rng.choice(3, 300, p=[0.8, 0.15, 0.05])
    return labels, np.where(rng.random(300) < np.array([0.9, 0.6, 0.3])[labels], labels, (labels + 1) % 3)


def test_the_figures_are_scikit_learns():
    labels, predicted = draw(np.random.default_rng(0))
    found = accuracy(predicted == labels, labels, None, CLASSES)
    assert found.metrics["balanced_acc"] == pytest.approx(100 * balanced_accuracy_score(labels, predicted))
    assert list(found.recall.values()) == pytest.approx(100 * recall_score(labels, predicted, average=None))
    assert list(found.recall) == CLASSES and found.metrics["acc_baseline"] == 100 * np.mean(labels == 0)


def test_the_interval_of_balanced_accuracy_covers():
    rng, covered = np.random.default_rng(0), []
    for _ in range(400):
        labels, predicted = draw(rng)
        metrics = accuracy(predicted == labels, labels, None, CLASSES).metrics
        covered.append(metrics["balanced_acc_low"] <= 60 <= metrics["balanced_acc_high"])
    assert 0.92 <= np.mean(covered) <= 0.99
