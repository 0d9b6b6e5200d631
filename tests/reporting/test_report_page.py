from html.parser import HTMLParser
from itertools import product

import numpy as np
import pytest
from result_rows import finding, make_row

from doubledip.errors import InputError
from doubledip.pipeline.rows import Row
from doubledip.reporting.report import render_report
from doubledip.reporting.verdict import judge
from doubledip.scoring import Evidence, summarize

MARKUP = "<script>$x^$</script>"


class Page(HTMLParser):
    def __init__(self, rows, name="sweep", max_asr=55, access=None, **options):
        super().__init__()
        self.tags, self.links, self.pieces = [], [], []
        self.html = render_report(name, judge(rows, max_asr, access), load_command=self.command, **options)
        self.feed(self.html)
        self.text = " ".join("".join(self.pieces).split())

    @staticmethod
    def command(row):
        return f"load {row.params.get('frozen')} <now>"

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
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
        Row(make_row(frozen=60).params, "failed", frozen_count=60, error="cannot read /scans/smith.png"),
    ]
    page = Page(rows, access="labels", figures=tmp_path / "plots", figure_format="pdf")
    opening = page.text.partition("Privacy and accuracy")[0]
    for words in (
        "4 of 6 rows finished, 1 failed, 1 pending",
        "Use resnet18, 500 images, TL-40 The attacker is assumed to have only the labels",
        "load 40 <now>",
        "would decide it. resnet18, 500 images, TL-20 is more accurate",
        "Serve labels only",
    ):
        assert words in opening
    assert "paper 76.2" in page.text
    assert "Use resnet18, 500 images, TL-40 The" not in Page(rows).text
    assert "smith" not in page.html
    saved = {file.name: file.read_bytes()[:4] for file in (tmp_path / "plots").iterdir()}
    assert saved == dict.fromkeys(["plane.pdf", "stages.pdf", "frozen.pdf"], b"%PDF")


def test_it_says_so_when_nothing_passes_or_nothing_has_finished():
    failing = Page([make_row(asr=70), make_row(asr=80, defense="selena")])
    assert "Do not release: no setting keeps ASR under 55" in failing.text
    assert "pre" not in failing.tags
    assert "No row has finished yet" in Page([make_row(status="pending")]).text
    assert "No row has finished yet" in Page([]).text


def test_an_audit_shows_each_attack_and_flags_a_broken_claim(summary):
    metrics = summary.metrics | {"epsilon": 0.1}
    details = make_row(asr=70).details | summary.details
    page = Page([Row({"model": "m.py:build", "sigma": 0.0}, "finished", metrics, details)])
    assert "this model does not keep ASR under 55" in page.text
    assert f"{metrics['asr_entropy']:.1f} [{metrics['asr_entropy_low']:.1f}," in page.text
    assert "but dp claims 0.10" in page.text
    assert MARKUP in page.text
    assert page.tags.count("svg") == 2


def test_users_text_stays_text_and_the_page_fetches_nothing(summary, tmp_path):
    names = {"backbone": MARKUP, "defense": MARKUP, "dataset": f"../{MARKUP}"}
    rows = [make_row(details=summary.details, **names), make_row(frozen=0, sigma=0.1, **names), make_row()]
    page = Page(rows, name=MARKUP, figures=tmp_path)
    assert "script" not in page.tags
    assert f"{MARKUP} Stage 1 Stages 1 and 2" in page.text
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
    assert all(f"{row.metrics['acc']:.1f}[" in table for row in rows)
    assert len(page.html) < 1_000_000


@pytest.mark.parametrize(
    ("options", "flag"), [({"max_asr": 0.55}, "--max-asr"), ({"figure_format": "png"}, "svg")]
)
def test_bad_options_are_refused(options, flag):
    with pytest.raises(InputError, match=flag):
        Page([], **options)
