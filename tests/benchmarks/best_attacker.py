"""How close an attacker who knows every other record comes to the proven bound, from the weights alone.

python tests/benchmarks/best_attacker.py [TRAININGS]

The unit in question is as exposed as any can be: it alone has the last feature. The attacker reads that
feature's weight, and takes the threshold from trainings that are not scored.
"""

import sys

import numpy as np
import torch
from scipy.stats import binomtest

from doubledip.defenses.dp import DP
from doubledip.defenses.privacy.head import fit_head
from doubledip.defenses.privacy.sums import PrivateSums

CLASSES, OTHERS = 10, 600


def attack(bound, size, trainings):
    """The ASR on a unit of `size` images, with its 95% interval."""
    labels = torch.cat([torch.arange(OTHERS) % CLASSES, torch.zeros(size, dtype=torch.int64)])
    features = torch.zeros(OTHERS + size, CLASSES + 2)
    features[:OTHERS, :CLASSES], features[:OTHERS, -2] = torch.eye(CLASSES)[labels[:OTHERS]], 1
    features[OTHERS:, -1] = 1
    targets, units = torch.eye(CLASSES)[labels], np.minimum(np.arange(OTHERS + size), OTHERS)

    def scores(records, count):
        sums = (PrivateSums(units[:records], DP(max_asr=bound).noise()) for _ in range(count))
        weights = np.array([fit_head(features[:records], targets[:records], each)[:, -1] for each in sums])
        return weights[:, 0] - weights[:, 1:].mean(1)

    threshold = (scores(OTHERS, 100).mean() + scores(OTHERS + size, 100).mean()) / 2
    right = (scores(OTHERS, trainings // 2) <= threshold).sum()
    right += (scores(OTHERS + size, trainings // 2) > threshold).sum()
    return 100 * np.array([right / trainings, *binomtest(int(right), trainings).proportion_ci()])


if __name__ == "__main__":
    for bound, size in ((60, 1), (60, 20)):
        found = attack(bound, size, int(sys.argv[1]) if sys.argv[1:] else 4000)
        print(f"bound {bound}, a unit of {size}:", "ASR {:.1f} ({:.1f} to {:.1f})".format(*found), flush=True)
