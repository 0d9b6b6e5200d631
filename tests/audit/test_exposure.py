import numpy as np
import pandas as pd
import pytest
from generated_images import MEMBERS, OTHERS, audit, blobs, draw, fit, leaky, pixels, small
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

import doubledip
from doubledip.auditing.exposure import group_asr, risks
from doubledip.auditing.stand_in import StandInLira


def test_records_name_each_images_label_group_risk_and_rank(tmp_path):
    patients = np.array([f"=patient {number // 4}" for number in range(400)])
    sets = (*MEMBERS, patients[:200]), (*OTHERS, patients[200:])
    found = doubledip.audit(leaky(), *sets, attacks="entropy,bim", out=tmp_path)
    records = found.records
    assert list(records["label"].astype(int)) == [*MEMBERS[1], *OTHERS[1]] and list(records["group"]) == list(
        patients
    )
    ranked = records.sort_values("rank")
    assert ranked["rank"].iloc[0] == 1 and ranked["risk"].is_monotonic_decreasing
    assert roc_auc_score(records["member"], records["risk"]) > found.results["auc_entropy"][0] / 100 - 0.02
    assert pd.read_csv(tmp_path / "records.csv")["group"][0] == "'=patient 0"
    assert "100.0 on members" in str(found) and "Over 100 groups" in str(found)
    assert "group_asr" not in audit(leaky()).results


def test_risk_is_the_chance_of_membership_given_all_the_attacks():
    rng, member = np.random.default_rng(0), np.arange(6000) < 2000
    first, second, useless = rng.normal(size=(3, 6000)) + [[0.5], [0.5], [0]] * member
    useless[::2] = np.nan
    risk, _ = risks({"first": np.exp(first), "second": second, "useless": useless}, member)
    exact = 100 / (1 + np.exp(-0.5 * (first + second - 0.5)))
    assert np.abs(risk - exact).mean() < 2


def test_group_asr_is_that_of_the_mean_of_a_groups_scores():
    groups = np.arange(18000) // 9
    member, noise = groups < 1000, np.random.default_rng(0).normal(size=(2, 18000))
    attack, asr = group_asr({"useless": noise[0], "weak": noise[1] + 0.4 * member}, member, groups)
    assert attack == "weak" and asr.low < norm.cdf(0.4 * 3 / 2) < asr.high < asr.low + 0.06


def test_a_model_that_reveals_patients_fails_although_each_image_is_under_the_bound():
    groups = np.arange(400) // 8
    found = audit(leaky(), (*MEMBERS, groups[:200]), (*OTHERS, groups[200:]), "gap", max_asr=75)
    row = found.results.iloc[0]
    assert row["asr_any"] < 75 < row["group_asr_any_low"] and found.verdict["verdict"] == "fail"


def test_reference_heads_of_another_scale_still_remove_a_records_ease():
    rng, member = np.random.default_rng(0), np.arange(2000) < 1000
    ease, inside = rng.normal(size=2000), rng.permuted(np.tile(np.arange(8)[:, None] < 4, 2000), axis=0)
    own = np.exp(2 * ease + member + rng.normal(size=2000) / 2)
    heads = 0.1 * (ease + 3 * inside + rng.normal(size=(8, 2000)) / 4)
    candidates = StandInLira().score({"log_odds": np.c_[own, heads.T]}, inside)
    aucs = [roc_auc_score(member, column) for column in candidates.T]
    assert aucs[0] == pytest.approx(roc_auc_score(member, own)) and max(aucs) > aucs[0] + 0.2


def test_without_a_recipe_lira_beats_entropy_where_records_differ_in_ease(tmp_path):
    def of_mixed_ease(seed):
        labels = draw(300, seed)[1]
        strength = np.random.default_rng(seed).uniform(0, 40, (300, 1, 1, 1))
        images = 128 + strength * blobs(4, 0)[labels] + 45 * blobs(300, seed)
        return images.clip(0, 255).astype(np.uint8), labels

    members, others = of_mixed_ease(1), of_mixed_ease(2)
    (tmp_path / "public.py").write_text(
        "from torch import nn\ndef pooled():\n    return nn.Sequential(nn.AvgPool2d(4), nn.Flatten())\n"
    )
    net = fit(small(), pixels(members[0]), members[1])
    row = audit(
        net, members, others, "entropy,lira", public={"backbone": f"{tmp_path}/public.py:pooled"}
    ).results
    assert row["auc_lira"][0] > row["auc_entropy"][0] + 5
