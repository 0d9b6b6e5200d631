import csv
import io
import json
import subprocess
import sys

import pytest
from result_rows import finding, make_row
from rich.console import Console

from doubledip.errors import InputError
from doubledip.reporting.paper import paper_figures
from doubledip.reporting.tables import csv_text, flat, render
from doubledip.reporting.terminal import terminal_table
from doubledip.reporting.verdict import judge


def test_pending_rows_have_the_same_columns_in_the_documented_order():
    rows = [make_row(status="pending"), make_row(seed=1, metrics={"epsilon": 8.0}, **{"training.lr": 0.1})]
    pending, finished = flat(rows, ["hsj"])
    assert ",".join(pending).startswith(
        "backbone,dataset,size,frozen,defense,seed,sigma,threshold,resolution,training.lr,status,"
        "acc,acc_members,asr,asr_low,asr_high,asr_any,asr_proven,balanced_acc,acc_baseline,"
        "asr_gap,auc_gap,tpr_at_1pct_fpr_gap,seconds_gap,"
        "asr_hsj,auc_hsj,tpr_at_1pct_fpr_hsj,seconds_hsj,"
    )
    assert list(pending) == list(finished)
    assert (pending["asr"], finished["asr"], finished["epsilon"]) == (None, 60, 8)
    assert json.loads(render(rows, "json", ["hsj"])) == [pending, finished]


def test_text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers():
    values = ["=1+1", "+1", "-x", "@a", "\t=1", "a\r=1", 'say "a,b"', -1.5, -2, None]
    text = csv_text([{"=name": value, "n": 1} for value in values])
    cells = [line[0] for line in csv.reader(io.StringIO(text, newline=""))]
    assert cells == ["'=name", "'=1+1", "'+1", "'-x", "'@a", "'\t=1", "a\n=1", 'say "a,b"', "-1.5", "-2", ""]


def test_markdown_has_the_papers_layout_and_figures():
    rows = [
        make_row(79.5, seed=0),
        make_row(80.5, seed=1),
        make_row(size=1000, status="failed"),
        make_row(dataset="a|<b>", frozen="head", defense="l2(0.1)", sigma=0.02),
    ]
    lines = render(rows, "markdown").splitlines()
    heading, _, first, second = (line[2:-2].split(" | ") for line in lines if line.startswith("|"))
    cells = dict(zip(heading, first, strict=True))
    assert (cells["Setting"], cells["1000 images ASR"]) == ("TL-50", "failed")
    # Two seeds leave three quarters of a row's variance: 2 * sqrt(0.75) = 1.7.
    assert cells["500 images ACC"] == "80.0 [78.3, 81.7] (paper 77.8)"
    assert cells["1000 images ACC"] == "– (paper 71.7–81.2)"
    assert second[:2] == [r"a\|\<b\>", "TL-60 (head) + l2(0.1), σ = 0.02"]


def test_latex_escapes_users_text():
    text = render([make_row(dataset=r"a_b&\input{x}%", backbone="swin_t")], "latex")
    assert r"a\_b\&\textbackslash{}input\{x\}\% & TL-50 & \shortstack{{60.0}\\{[58.0, 62.0]}}" in text
    assert r"\caption{swin\_t, direct threshold" in text


def test_an_unknown_format_names_the_near_one():
    with pytest.raises(InputError, match='did you mean "markdown"'):
        render([], "markdwn")


@pytest.mark.parametrize(
    ("changes", "accuracy"),
    [
        ({"dataset": "gtsrb", "size": 1000}, "66.4–82.9"),
        ({"threshold": "shadow"}, "74.8"),
        ({"frozen": "head"}, "72.6"),
        ({"frozen": 0}, "65.8"),
        ({"frozen": "scratch", "defense": "l2(0.1)"}, "35.8"),
        ({"backbone": "swin_t", "frozen": 30}, "89.2"),
        ({"defense": "l2(0.1)"}, "None"),
        ({"sigma": 0.02}, "None"),
    ],
)
def test_a_row_finds_its_cell_of_the_paper(changes, accuracy):
    assert str(paper_figures(make_row(**changes)).get("acc")) == accuracy


def test_the_terminal_keeps_every_figure_in_80_columns_and_runs_no_markup():
    first = make_row(
        77.7, 50, more=[finding("calibrated", 61.1)], details={"required": {"weights": ["span"]}}
    )
    second = make_row(backbone="timm/" + "x" * 40, dataset="[red]a\x1b[2J", status="pending", sigma="auto")
    console = Console(width=80, file=io.StringIO())
    console.print(terminal_table(judge([first, second], 55)))
    text = console.file.getvalue()
    assert "77.7 >=61.1 58.8-63.1 calibrated fail" in " ".join(text.split()) and "in full: span" in text
    assert "[red]a?[2J" in text
    assert "pending" in text
    assert text.count("224 px") == 1


def test_tables_and_the_verdict_import_nothing_heavy():
    code = "import sys, doubledip.reporting.tables, doubledip.reporting.verdict; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "scipy", "pandas", "matplotlib", "sklearn", "PIL"} & set(loaded.split())
