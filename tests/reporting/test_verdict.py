import numpy as np
import pytest
from result_rows import finding, make_row
from scipy.stats import norm, t

from doubledip.pipeline.findings import least_bound
from doubledip.reporting.pooling import _student, pareto_front, pool
from doubledip.reporting.standings import standings
from doubledip.reporting.verdict import judge
from doubledip.scoring import Evidence, summarize


def test_the_most_accurate_setting_that_is_surely_under_the_bound_wins():
    leaky, unsure = make_row(90, 65, frozen=0), make_row(85, 54, frozen=20)
    safe, poor = make_row(80, 51, frozen=40), make_row(60, 50, frozen=60)
    outcome = judge([poor, leaky, safe, unsure, make_row(status="pending")], 55)
    assert outcome.row == safe
    (answer,) = outcome.answers
    assert [each.row for each in answer.undecided] == [unsure]
    margin = 2 * norm.isf(0.025 / 4) / norm.isf(0.025)
    assert answer.hopeful.asr.high == pytest.approx(54 + margin)
    assert answer.hopeful.evidence_needed == np.ceil(margin**2)


def test_a_pass_among_many_settings_needs_more_room():
    lucky = make_row(80, 52.5)
    assert judge([lucky], 55).row == lucky
    assert judge([lucky, *(make_row(70, 70, frozen=depth) for depth in range(30))], 55).row is None


def test_each_attack_is_widened_before_the_highest_is_taken():
    """The attack with the highest ASR is precise, and a lower one on few records reaches further."""
    rows = [
        make_row(80, 57, margin=1, more=[finding("bim", 52, margin=9)], frozen=depth) for depth in range(8)
    ]
    (answer,) = judge(rows, 62).answers
    assert answer.subject.asr.high == pytest.approx(52 + 9 * norm.isf(0.025 / 8) / norm.isf(0.025))
    assert answer.outcome == "undecided"


SPAN = {"required": {"weights": ["gap", "span"], "labels": ["gap"]}}
PROOF = {"asr_proven": 55.0}
CONSTANT = {"balanced_acc": 50.0, "balanced_acc_low": 49.0, "balanced_acc_high": 51.0, "acc_baseline": 90.0}


@pytest.mark.parametrize(
    ("row", "weights", "labels"),
    [
        (make_row(asr=50), "measured", "measured"),
        (make_row(asr=54), "imprecise", "imprecise"),
        (make_row(asr=50, details=SPAN), "incomplete", "measured"),
        (make_row(asr=70, details=SPAN), "leaks", "leaks"),
        (
            make_row(asr=50, details=SPAN, more=[finding("span", 50, label_only=False)]),
            "measured",
            "measured",
        ),
        (
            make_row(asr=50, details=SPAN, more=[finding("span", 50, full_strength=False)]),
            "incomplete",
            "measured",
        ),
        (make_row(asr=50, more=[finding("span", 98, label_only=False)]), "leaks", "measured"),
        (make_row(asr=50, more=[finding("bim", 80, answers="another sigma")]), "leaks", "measured"),
        (make_row(asr=50, details={"warnings": ["bim is broken"]}), "warned", "warned"),
        (make_row(asr=54, margin=9, details=SPAN, metrics=PROOF), "proven", "proven"),
        (make_row(asr=54, metrics={"asr_proven": 55.1}), "imprecise", "imprecise"),
        (make_row(asr=70, metrics=PROOF), "leaks", "leaks"),
        (make_row(90, 50, metrics=PROOF | CONSTANT), "useless", "useless"),
    ],
)
def test_only_a_proof_or_every_required_attack_passes_a_useful_model(row, weights, labels):
    for access, reason in {"weights": weights, "labels": labels}.items():
        summary = judge([row], 55, access).summary()
        assert (summary["access"], summary["datasets"][0]["reason"]) == (access, reason)
        assert (summary["verdict"] == "pass") == (reason in ("proven", "measured"))
        assert (summary["basis"] == "proven") == (reason == "proven")


def test_the_nearest_is_never_a_setting_that_another_beats_on_every_count():
    rng = np.random.default_rng(0)
    for _ in range(300):
        points = zip(rng.integers(70, 76, 5), rng.integers(52, 66, 5), rng.choice([4, 8, 12], 5), strict=True)
        (answer,) = judge([make_row(*point, frozen=depth) for depth, point in enumerate(points)], 55).answers
        nearest = answer.subject
        assert (nearest.outcome == "fail") == all(each.outcome == "fail" for each in answer.contenders)
        for other in answer.contenders:
            gains = other.setting.acc.value - nearest.setting.acc.value, nearest.asr.value - other.asr.value
            if other.outcome == nearest.outcome:
                assert min(gains) < 0 or max(gains) == 0


def test_a_mean_over_seeds_does_not_excuse_the_model_that_is_released():
    rows = [make_row(asr=asr, margin=1, seed=seed) for seed, asr in enumerate([62] + [50] * 99)]
    assert judge(rows, 55).outcome == "fail"


def test_a_later_seed_that_leaks_is_not_marked_with_its_settings_pass():
    rows = [make_row(asr=asr, margin=1, seed=seed) for seed, asr in enumerate([50] * 99 + [62])]
    (standing,) = standings(judge(rows, 55)).values()
    assert [standing.of_seed(rows[seed]).outcome for seed in (0, 99)] == ["pass", "fail"]


def test_unfinished_rows_leave_a_failure_open_and_every_dataset_must_pass():
    waiting = make_row(frozen=0, status="pending")
    assert [judge([make_row(asr=70), *rest], 55).outcome for rest in ([], [waiting])] == ["fail", "undecided"]
    others = [make_row(asr=70, dataset="gtsrb"), make_row(dataset="gtsrb", status="pending")]
    assert [judge([make_row(asr=50), other], 55).outcome for other in others] == ["fail", "undecided"]


@pytest.mark.parametrize("records", [200, 1000])
def test_plan_knows_the_bound_that_a_perfectly_private_model_reaches(records):
    rng, member, ends = np.random.default_rng(0), np.arange(2 * records) < records, []
    for _ in range(40):
        scores = rng.random((4, 2 * records))
        evidence = {
            name: Evidence(
                each, member, 0 * member, None, True, fixed_threshold=0.5 if name == "gap" else None
            )
            for name, each in zip(("gap", "entropy", "lira", "span"), scores, strict=True)
        }
        ends.append(summarize(evidence, ["a"]).metrics["asr_high"])
    assert least_bound(records, 4, 1) - 50 == pytest.approx(np.median(ends) - 50, rel=0.15)


def test_datasets_are_not_rivals():
    lucky = make_row(70, 52.5)
    others = [make_row(90, 50, dataset="gtsrb", frozen=depth) for depth in range(30)]
    assert [answer.winner.row for answer in judge([lucky, *others], 55).answers] == [lucky, others[0]]


def test_a_model_answers_for_its_worst_measurement():
    assert judge([make_row(asr=50, threshold="shadow"), make_row(asr=60)], 55).row is None


def test_the_first_seed_is_loaded_and_not_the_luckiest():
    rows = [make_row(79, 51, seed=0), make_row(82, 50, seed=1)]
    assert judge(rows, 55).row == rows[0]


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
