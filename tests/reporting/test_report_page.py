import re
from dataclasses import replace
from datetime import date
from html.parser import HTMLParser
from importlib.metadata import version
from itertools import product

import numpy as np
import pytest
from result_rows import finding, make_row

from doubledip.attacks.registry import ATTACKS
from doubledip.defenses.registry import DEFENSES
from doubledip.errors import InputError
from doubledip.pipeline.rows import Row
from doubledip.reporting.report import render_report
from doubledip.reporting.steps import Commands
from doubledip.reporting.tables import render
from doubledip.reporting.verdict import judge
from doubledip.scoring import Evidence, summarize

MARKUP = "<script>$x^$</script>"


COMMANDS = Commands(
    lambda row: "doubledip run s.yaml", lambda row: f"export {row.params.get('frozen')} <now>"
)


class Page(HTMLParser):
    def __init__(self, rows, name="sweep", max_asr=55, access=None, commands=COMMANDS, **options):
        super().__init__()
        self.tags, self.links, self.pieces = [], [], []
        self.html = render_report(name, judge(rows, max_asr, access), commands, **options)
        self.feed(re.sub("<style.*?</style>", "", self.html, flags=re.DOTALL))
        self.text = " ".join("".join(self.pieces).split())
        self.opening = self.text.partition("Every setting")[0]

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.pieces += [" "] * (tag in ("td", "dt", "dd", "small"))
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.pieces.append(data)


@pytest.fixture(scope="module")
def summary():
    rng, member, labels = np.random.default_rng(0), np.arange(400) < 200, np.arange(400) % 2
    right = member | (rng.random(400) < 0.6)
    evidence = {
        "gap": Evidence(1.0 * right, member, labels, None, True, fixed_threshold=0.5),
        "entropy": Evidence(-np.exp(rng.normal(size=400) - 3 * member), member, labels, None, False),
    }
    return summarize(evidence, [MARKUP, "=1+1"])


def test_it_opens_with_the_answer_and_saves_its_plots(tmp_path):
    rows = [
        make_row(90, 54, frozen=20),
        make_row(80, 51, frozen=40, more=[finding("span", 98, label_only=False)]),
        make_row(70, 51, frozen=40, sigma="auto"),
        make_row(40, 80, frozen="scratch"),
        make_row(frozen=0, status="pending"),
        Row(make_row(frozen=60).params, "failed", frozen_count=60),
    ]
    page = Page(rows, access="labels", figures=tmp_path / "plots", figure_format="pdf")
    for words in (
        f"{date.today()}, doubledip {version('doubledip')}. 4 of 6 rows finished, 1 failed, 1 pending",
        "Release #2 first 40 layers frozen pass",
        "Only measured, not proven",
        "Each image, not each patient",
        "Only the labels that the model answers with. Serve labels only",
        "80.0% of new images get the right class. Always guessing the commonest class gets 50.0%",
        "export 40 <now>",
        "More images could decide #1 first 20 layers frozen, which is more accurate",
    ):
        assert words in page.opening
    assert re.findall(r'<td class="text"><span class="mark \w+">(\w+)', page.html) == [
        *("undecided", "pass", "pass", "fail", "undecided", "undecided")
    ]
    assert "accuracy in the paper 76.2" in page.text
    assert "Release #3 first 40 layers frozen, noise auto" in Page(rows).opening
    saved = {file.name: file.read_bytes()[:4] for file in (tmp_path / "plots").iterdir()}
    assert saved == dict.fromkeys(["plane.pdf", "stages.pdf", "frozen.pdf"], b"%PDF")


def test_a_proof_for_each_patient_is_said_to_be_one_and_is_rounded_up():
    row = make_row(asr=51, defense="dp(max_asr=55)", metrics={"asr_proven": 54.91})
    page = Page([replace(row, grouped_by=("patient_id",), fingerprint="f1e2d3")])
    assert "Proven: no attack can exceed 55.0%" in page.opening and "The whole model" in page.opening
    assert "Each patient, with all their images. The data names them under “patient_id”" in page.opening
    measured = Page([replace(make_row(asr=51), grouped_by=("patient_id",))])
    assert "Each image, not each patient" in measured.opening
    assert "cifar10 f1e2d3" in page.text and DEFENSES["dp"].summary() in page.text


SPAN = {"required": {"weights": ["gap", "span"], "labels": ["gap"]}}


@pytest.mark.parametrize(
    ("rows", "headline", "command"),
    [
        (
            [make_row(asr=70), make_row(asr=80, defense="selena")],
            "no setting keeps attack success within 55%",
            "doubledip protect DATA --out protected --max-asr 55",
        ),
        (
            [make_row(asr=50, details=SPAN)],
            "this model is not shown to keep",
            "doubledip run s.yaml --set attacks=gap,span --set references=8",
        ),
        (
            [make_row(50, 50)],
            "this model has not clearly learnt",
            "doubledip run s.yaml --set grid.backbone=dinov2",
        ),
        (
            [make_row(asr=70), make_row(frozen=0, status="pending")],
            "this model does not",
            "doubledip run s.yaml",
        ),
        ([make_row(status="pending")], "no row has finished yet", "doubledip run s.yaml"),
        ([], "no row has finished yet", ""),
    ],
)
def test_when_nothing_passes_it_says_not_to_release_and_gives_the_next_command(rows, headline, command):
    opening = Page(rows).opening
    assert f"Do not release: {headline}" in opening and command in opening
    assert "export" not in opening and "Release" not in opening


def test_a_setting_has_one_name_one_number_and_one_interval_on_the_page_and_in_the_terminal():
    rows = [
        make_row(90 - depth, asr + seed, frozen=depth, seed=seed, more=[finding("bim", 50, margin=margin)])
        for depth, asr, margin in [(0, 71, 1), (10, 48, 3), (20, 61, 15)]
        for seed in (0, 1)
    ]
    page, terminal = Page(rows), " ".join(render(rows, "table").split())
    (answer,) = judge(rows, 55).answers
    for each in answer.contenders:
        name, (asr, low, high) = each.setting.name, (f"{value:.1f}" for value in each.asr)
        acc, plain = each.setting.acc, each.setting.asr
        assert (
            f"{acc.value:.1f} {acc.low:.1f} to {acc.high:.1f} {asr} {low} to {high} {each.outcome}"
            in page.text
        )
        assert f"{name} {acc.value:.1f} {asr} {low}-{high} {each.strongest} {each.outcome}" in terminal
        assert f"{name} {each.outcome} accuracy {acc.value:.1f}, ASR {asr}" in page.text
        # The interval that does not allow for the rivals is narrower, and must appear nowhere.
        assert f"{plain.high:.1f}" != high and f"to {plain.high:.1f}" not in page.text
    winner = answer.winner.asr
    assert (
        f"right {winner.value:.1f}% of the time (95% interval {winner.low:.1f} to {winner.high:.1f})"
        in page.opening
    )
    assert (
        "Release #2 first 10 layers frozen" in page.opening
        and "Release #2 first 10 layers frozen" in terminal
    )


def test_it_explains_the_attacks_that_ran_names_the_others_and_uses_no_jargon():
    row = make_row(
        frozen="head", sigma=0.1, details=SPAN, more=[finding("mine", 55)], metrics={"epsilon_lower": 0}
    )
    rows = [
        replace(row, summaries={"mine": "Reads tea leaves."}),
        make_row(frozen="scratch"),
        make_row(frozen="head"),
    ]
    text = Page(rows).text
    assert f"gap {ATTACKS['gap'].summary()}" in text and "mine Reads tea leaves." in text
    assert "not run in full on every setting: span." in text and "These did not run: bim, hsj," in text
    assert "no evidence of privacy" in text and "0.00" not in text
    assert not re.search(r"TL-|NTL|σ|Stage|asr_|Pareto|TPR|FPR|[Mm]embers", text)
    assert all(
        kind.summary().endswith(".") for kind in {**ATTACKS, **DEFENSES}.values() if kind.name != "none"
    )


def test_an_audit_shows_each_attack_and_flags_a_broken_claim(summary):
    metrics = summary.metrics | {"epsilon": 0.1}
    details = make_row(asr=70).details | summary.details
    page = Page([Row({"model": "m.py:build", "sigma": 0.0}, "finished", metrics, details)], commands=None)
    assert "this model does not keep attack success within 55%" in page.text
    assert f"epsilon is at least {metrics['epsilon_lower']:.2f}. It may be far higher" in page.text
    assert "but dp claims 0.10" in page.text
    assert MARKUP in page.text
    assert page.tags.count("svg") == 2


def test_users_text_stays_text_and_the_page_fetches_nothing(summary, tmp_path):
    names = {"backbone": MARKUP, "defense": MARKUP, "dataset": f"../{MARKUP}"}
    rows = [make_row(details=summary.details, **names), make_row(frozen=0, sigma=0.1, **names), make_row()]
    page = Page(rows, name=MARKUP, figures=tmp_path)
    assert "script" not in page.tags
    assert f"#1 first 50 layers frozen + {MARKUP}, {MARKUP}, ../{MARKUP}" in page.text
    assert page.links
    assert all(link.startswith("#") for link in page.links)
    assert (tmp_path / "plane-1-script-x-script.svg").exists()


def test_500_rows_make_a_small_page_that_holds_them_all(summary):
    grid = product(range(0, 50, 2), ["none", "selena", "hamp", "l2(0.1)"], [0.0, 0.01, 0.02, 0.04, "auto"])
    rows = [
        make_row(30 + index / 10, 60, details=summary.details, frozen=frozen, defense=defense, sigma=sigma)
        for index, (frozen, defense, sigma) in enumerate(grid)
    ]
    page = Page(rows)
    table = page.text.partition("Every setting")[2]
    assert all(
        f"#{number} " in table and f" {row.metrics['acc']:.1f} " in table
        for number, row in enumerate(rows, 1)
    )
    assert len(page.html) < 1_000_000


@pytest.mark.parametrize(
    ("options", "flag"), [({"max_asr": 0.55}, "--max-asr"), ({"figure_format": "png"}, "svg")]
)
def test_bad_options_are_refused(options, flag):
    with pytest.raises(InputError, match=flag):
        Page([], **options)
