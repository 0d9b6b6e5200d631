import numpy as np
import pytest
from result_rows import make_row
from scipy.stats import norm, t

from doubledip.reporting.pooling import _student, pareto_front, pool
from doubledip.reporting.verdict import verdict


def test_the_most_accurate_setting_that_is_surely_under_the_bound_wins():
    leaky, unsure = make_row(90, 65, frozen=0), make_row(85, 54, frozen=20)
    safe, poor = make_row(80, 51, frozen=40), make_row(60, 50, frozen=60)
    outcome = verdict([poor, leaky, safe, unsure, make_row(status="pending")], 55)
    assert outcome.row is safe
    (answer,) = outcome.answers
    assert [each.row for each in answer.undecided] == [unsure]
    margin = 2 * norm.isf(0.025 / 4) / norm.isf(0.025)
    assert answer.hopeful.asr.high == pytest.approx(54 + margin)
    assert answer.evidence_needed(answer.hopeful) == np.ceil(margin**2)


def test_a_pass_among_many_settings_needs_more_room():
    lucky = make_row(80, 52.5)
    assert verdict([lucky], 55).row is lucky
    assert verdict([lucky, *(make_row(70, 70, frozen=depth) for depth in range(30))], 55).row is None


def test_datasets_are_not_rivals():
    lucky = make_row(60, 52.5)
    others = [make_row(90, 50, dataset="gtsrb", frozen=depth) for depth in range(30)]
    assert [answer.winner.row for answer in verdict([lucky, *others], 55).answers] == [lucky, others[0]]


def test_a_model_answers_for_its_worst_measurement():
    assert verdict([make_row(asr=50, threshold="shadow"), make_row(asr=60)], 55).row is None


def test_the_first_seed_is_loaded_and_not_the_luckiest():
    rows = [make_row(79, 51, seed=0), make_row(82, 50, seed=1)]
    assert verdict(rows, 55).row is rows[0]


def test_seeds_cannot_average_away_the_one_pool_of_images():
    (setting,) = pool([make_row(asr=60, margin=4, seed=seed) for seed in range(1000)])
    assert setting.asr.high - 60 == pytest.approx(4 / np.sqrt(2), abs=0.01)


@pytest.mark.parametrize(("seeds", "training_sd"), [(2, 0), (3, 1.5), (5, 3)])
def test_intervals_over_seeds_cover(seeds, training_sd):
    rng, covered = np.random.default_rng(0), []
    for _ in range(500):
        values = 60 + rng.normal() + rng.normal(size=seeds) * np.hypot(1, training_sd)
        (setting,) = pool([make_row(asr=v, margin=1.96 * np.sqrt(2), seed=s) for s, v in enumerate(values)])
        covered.append(setting.asr.low <= 60 <= setting.asr.high)
    assert 0.92 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize(("tail", "freedom"), [(0.025, 3), (0.025, 30), (0.0001, 5)])
def test_students_quantile_is_scipys(tail, freedom):
    assert _student(norm.isf(tail), freedom) == pytest.approx(t.isf(tail, freedom), rel=0.02)


def test_the_pareto_front_drops_every_beaten_setting():
    points = [(70, 55), (90, 70), (80, 72), (70, 60), (60, 55), (50, 50)]
    front = pareto_front(pool([make_row(*point, frozen=depth) for depth, point in enumerate(points)]))
    assert [(each.acc.value, each.asr.value) for each in front] == [(90, 70), (70, 55), (50, 50)]
