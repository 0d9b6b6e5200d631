"""Who is most exposed: one risk for each record from all the attacks, and the ASR for whole groups."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression

from doubledip.auditing.separation import normal_scores
from doubledip.scoring import Evidence
from doubledip.scoring.intervals import Estimate, Success, highest
from doubledip.scoring.thresholds import call_members


def risks(scores: Mapping[str, np.ndarray], member: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each record's risk and its rank, 1 for the highest. Both are NaN where no attack scored the record.

    The risk is the chance, in percent, that an attacker who starts from even odds and knows what each
    attack is worth would give to its being a member.
    """
    table = np.stack([normal_scores(each) for each in scores.values()], 1)
    scored = ~np.isnan(table).all(1)
    features, risk = np.nan_to_num(table[scored]), np.full(len(member), np.nan)
    fitted = LogisticRegression(C=0.1, class_weight="balanced").fit(features, member[scored])
    risk[scored] = 100 * fitted.predict_proba(features)[:, 1]
    return risk, rankdata(-risk, "min", nan_policy="omit")


def group_asr(
    scores: Mapping[str, np.ndarray], member: np.ndarray, groups: np.ndarray
) -> tuple[str, Estimate]:
    """The best attack at telling whether a group, such as a patient, was trained on; and its ASR over groups.

    Its attacker holds all the group's images, and goes by their mean score.
    """
    successes = {}
    for name, each in scores.items():
        table = pd.DataFrame({"score": normal_scores(each), "member": member, "group": groups}).dropna()
        by_group = table.groupby("group")
        inside = by_group["member"].first().to_numpy()
        means = by_group["score"].mean().to_numpy()
        evidence = Evidence(means, inside, np.zeros(len(inside), np.int64), None, label_only=False)
        successes[name] = Success.of(evidence, call_members(evidence))
    return max(successes, key=lambda name: successes[name].estimate().value), highest([*successes.values()])
