import json
import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, ndtr, ndtri
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from doubledip.scoring import Evidence, record_scores, summarize
from doubledip.scoring.epsilon import epsilon_lower
from doubledip.scoring.intervals import Success, highest
from doubledip.scoring.roc import Roc
from doubledip.scoring.thresholds import call_members

CLASSES = ["a", "b"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def sides(members, nonmembers):
    return np.arange(members + nonmembers) < members


def evidence(scores, member, **options):
    defaults = {"labels": np.arange(len(member)) % 2, "groups": None, "label_only": True}
    return Evidence(np.asarray(scores, float), member, **defaults | options)


def gap(right, member, **options):
    return evidence(right, member, fixed_threshold=0.5, **options)


def with_gap(**attacks):
    member = next(iter(attacks.values())).member
    return summarize({"gap": gap(np.ones(len(member)), member), **attacks}, CLASSES)


def success(each):
    return Success.of(each, call_members(each))


def coverage(estimates, truth):
    return np.mean([each.low <= truth <= each.high for each in estimates])


def test_gap_is_half_the_accuracy_gap_whatever_the_sizes():
    right = np.r_[np.arange(1000) < 900, np.arange(50) < 35]
    metrics = summarize({"gap": gap(right, sides(1000, 50))}, CLASSES).metrics
    assert [metrics[name] for name in ("acc_members", "acc", "asr", "auc_gap")] == pytest.approx(
        [90, 70, 60, 60]
    )
    wilson = binomtest(35, 50).proportion_ci(method="wilson")
    assert (metrics["acc_low"], metrics["acc_high"]) == pytest.approx((100 * wilson.low, 100 * wilson.high))


@pytest.mark.parametrize(
    ("members", "nonmembers", "columns"), [(8, 8, 1), (208, 208, 1), (40, 400, 1), (100, 100, 4)]
)
def test_pure_noise_scores_50_within_its_interval(rng, members, nonmembers, columns):
    member = sides(members, nonmembers)
    draws = [
        success(evidence(rng.normal(size=(len(member), columns)), member)).estimate() for _ in range(400)
    ]
    values = np.array([each.value for each in draws])
    assert abs(values.mean() - 0.5) < 3.5 * values.std() / math.sqrt(len(values))
    assert coverage(draws, 0.5) >= 0.93


@pytest.mark.parametrize(("members", "nonmembers"), [(400, 400), (200, 2000), (2000, 200)])
def test_a_real_signal_is_found_and_covered_whatever_the_sizes(rng, members, nonmembers):
    member, best = sides(members, nonmembers), ndtr(0.5)
    draws = [success(evidence(rng.normal(size=len(member)) + member, member)).estimate() for _ in range(300)]
    assert np.mean([each.value for each in draws]) == pytest.approx(best, abs=0.007)
    assert 0.91 <= coverage(draws, best) <= 0.99


def test_a_choice_among_correlated_columns_of_noise_still_covers(rng):
    member = sides(500, 500)
    draws = (rng.normal(size=(1000, 1)) + 0.6 * rng.normal(size=(1000, 4)) for _ in range(400))
    assert coverage([success(evidence(scores, member)).estimate() for scores in draws], 0.5) >= 0.9


def test_the_interval_of_the_highest_asr_allows_for_the_lucky_attack(rng):
    member = sides(200, 200)
    draws = [[success(gap(rng.random(400) < 0.6, member)) for _ in range(10)] for _ in range(300)]
    assert coverage([highest(attacks) for attacks in draws], 0.5) >= 0.95
    assert coverage([max(each.estimate() for each in attacks) for attacks in draws], 0.5) < 0.85


def test_groups_are_one_trial_and_never_teach_their_own_threshold(rng):
    groups, member = np.arange(600) // 15, sides(300, 300)
    draws = [evidence(rng.normal(size=40)[groups] + 0.1 * rng.normal(size=600), member) for _ in range(300)]
    grouped = [success(replace(each, groups=groups)).estimate() for each in draws]
    assert np.mean([each.value for each in grouped]) == pytest.approx(0.5, abs=0.015)
    assert coverage(grouped, 0.5) >= 0.93
    assert coverage([success(each).estimate() for each in draws], 0.5) < 0.6


def test_the_interval_over_groups_is_that_of_resampling_them(rng):
    groups, member = np.arange(4000) // 10, sides(2000, 2000)
    right = rng.random(4000) < rng.random(400)[groups]
    by_group = right.reshape(2, 200, 10).mean(axis=2)
    resampled = [
        0.5 + (rng.choice(by_group[0], 200) - rng.choice(by_group[1], 200)).mean() / 2 for _ in range(3000)
    ]
    _, low, high = success(gap(right, member, groups=groups)).estimate()
    assert (low, high) == pytest.approx(np.quantile(resampled, [0.025, 0.975]), abs=0.003)


def test_a_distance_on_few_records_keeps_what_gap_knows(rng):
    member, losses = sides(16, 16), []
    for _ in range(300):
        right = member | (rng.random(32) < 0.75)
        distance = evidence(right * np.exp(rng.normal(size=32)), member, is_distance=True)
        losses.append(success(gap(right, member)).estimate().value - success(distance).estimate().value)
    assert np.mean(losses) < 0.005


@pytest.mark.parametrize("decimals", [0, 1, 8])
def test_auc_is_scikit_learns_with_and_without_ties(rng, decimals):
    member = sides(70, 130)
    scores = (rng.normal(size=200) + member).round(decimals)
    assert with_gap(x=evidence(scores, member)).metrics["auc_x"] == pytest.approx(
        100 * roc_auc_score(member, scores)
    )


def test_tpr_needs_enough_nonmembers_and_counts_exactly():
    scores = np.r_[np.full(30, 98.5), np.zeros(70), np.arange(100)]
    metrics = with_gap(x=evidence(scores, sides(100, 100))).metrics
    assert metrics["tpr_at_1pct_fpr_x"] == pytest.approx(30)
    assert metrics["tpr_at_1pct_fpr_gap"] == pytest.approx(1)
    assert "tpr_at_0.1pct_fpr_x" not in metrics
    assert "tpr_at_1pct_fpr_x" not in with_gap(x=evidence(scores[:-1], sides(100, 99))).metrics


def test_tpr_intervals_cover(rng):
    member = sides(500, 1000)
    draws = [evidence(rng.normal(size=1500) + 2 * member, member) for _ in range(300)]
    assert (
        0.93 <= coverage([Roc(each, each.scores).tpr_at(0.01) for each in draws], ndtr(2 + ndtri(0.01))) < 1
    )


def test_the_telling_column_is_chosen(rng):
    member = sides(200, 200)
    scores = rng.normal(size=(400, 3)) + np.outer(member, [0, 3, 0])
    assert np.array_equal(record_scores(evidence(scores, member)), scores[:, 1])
    assert with_gap(x=evidence(scores, member)).metrics["asr_x"] == pytest.approx(100 * ndtr(1.5), abs=3)


def test_a_shadow_sets_the_threshold_even_when_it_is_a_poor_one():
    member = sides(40, 40)
    target = evidence(np.where(member, np.tile([4, 6], 40), 0), member)
    assert with_gap(x=target).metrics["asr_x"] == 100
    assert with_gap(x=replace(target, shadow=(10.0 * member, member))).metrics["asr_x"] == 75


def test_asr_is_the_best_label_only_attack_and_asr_any_the_best_of_all():
    member = sides(40, 40)
    half = member & (np.arange(80) % 2 == 0)
    summary = with_gap(weak=evidence(half, member), strong=evidence(member, member, label_only=False))
    assert (summary.metrics["asr"], summary.metrics["asr_any"]) == (75, 100)
    assert summary.details["behind"] == {"asr": "weak", "asr_any": "strong"}
    assert [
        (risk["class"], risk["asr"]) for risk in with_gap(x=evidence(half, member)).details["classes"]["x"]
    ] == [
        ("a", 100),
        ("b", 50),
    ]


def test_canaries_are_scored_apart(rng):
    member, canary = sides(100, 100), np.arange(200) % 5 == 0
    right = np.where(canary, member, rng.random(200) < 0.8)
    mixed = summarize({"gap": gap(right, member, canary=canary)}, CLASSES).metrics
    alone = summarize({"gap": gap(right[~canary], member[~canary])}, CLASSES).metrics
    rest = [name for name in mixed if "canaries" not in name]
    assert rest == list(alone)
    # The two are given different labels, on which balanced accuracy depends.
    assert all(mixed[name] == alone[name] for name in rest if not name.startswith("balanced_acc"))
    assert mixed["asr_canaries"] == mixed["asr_any_canaries"] == 100


@pytest.mark.parametrize(("epsilon", "least"), [(0, 0), (2, 1.4)])
def test_epsilon_lower_stays_under_that_of_randomized_response(rng, epsilon, least):
    member = sides(400, 800)
    bounds = np.array(
        [
            epsilon_lower([evidence(member == (rng.random(1200) < expit(epsilon)), member) for _ in range(3)])
            for _ in range(100)
        ]
    )
    assert np.mean(bounds > epsilon) <= 0.05
    assert np.median(bounds) >= least


def test_a_leaking_group_does_not_pass_for_a_leaking_image():
    member = sides(500, 500)
    grouped = epsilon_lower([evidence(member, member, groups=np.arange(1000) // 5)])
    assert grouped == pytest.approx(epsilon_lower([evidence(member[::5], member[::5])]) / 5)


@pytest.mark.parametrize(
    "scores", [[1, 0], [0, 0], [np.inf, 0], [np.inf, np.inf], [-np.inf, 0], [[1, 2], [0, 3]]]
)
@pytest.mark.parametrize("groups", [None, np.array([7, 7])])
def test_one_record_a_side_gives_finite_figures_and_a_wide_interval(scores, groups):
    summary = with_gap(x=evidence(scores, sides(1, 1), groups=groups, is_distance=np.min(scores) >= 0))
    json.dumps([summary.metrics, summary.details], allow_nan=False)
    assert summary.metrics["asr_x_low"] < 50 < summary.metrics["asr_x_high"]


def test_nan_scores_are_refused():
    with pytest.raises(ValueError, match="NaN"):
        evidence([np.nan, 0], sides(1, 1))


@pytest.mark.parametrize("farthest", [55.0, np.inf])
def test_histograms_set_outliers_apart_and_hold_no_score(rng, farthest):
    member = sides(200, 200)
    scores = np.r_[np.full(120, farthest), rng.random(240), np.zeros(40)]
    histogram = with_gap(x=evidence(scores, member)).details["attacks"]["x"]["histogram"]
    assert histogram["members"][-1] == 120
    assert sum(histogram["members"]) == sum(histogram["nonmembers"]) == 200
    assert histogram["edges"][-1] < 1.2
    assert not np.isin(histogram["edges"], scores).any()


def test_broken_attacks_are_flagged_and_sound_ones_are_not(rng):
    member = sides(300, 300)
    right = member | (rng.random(600) < 0.6)
    attacks = {
        "gap": gap(right, member),
        "sound": evidence(right * rng.random(600), member, is_distance=True),
        "blind": evidence(rng.random(600), member, is_distance=True),
        "backwards": evidence(~member + rng.normal(size=600), member),
        "constant": evidence(np.ones(600), member),
    }
    summary = summarize(attacks, CLASSES)
    assert [text.split()[0] for text in summary.details["warnings"]] == ["backwards", "blind", "constant"]
    assert summarize(dict(reversed(attacks.items())), CLASSES) == summary
