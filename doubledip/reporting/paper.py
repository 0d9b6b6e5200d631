"""The figures of Tables 1 to 9 of the paper, which `paper_results.csv` holds.

Source: Rajabi et al., "Double-Dip: Thwarting Label-Only Membership Inference Attacks with Transfer
Learning and Randomization", arXiv:2402.01114.
"""

import csv
from collections import defaultdict
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from doubledip.pipeline.rows import Row

CITATION = "Rajabi et al., Double-Dip, arXiv:2402.01114"
METRICS = ("asr_bim", "asr_hsj", "asr_entropy", "acc")
#: The paper's rows that use no pretrained weights, and their defenses.
FROM_SCRATCH = {"NTL": "none", "L1": "l1(0.001)", "L2": "l2(0.1)", "SELENA": "selena"}
#: The paper counts Swin-T in blocks: its TL-2 is the patch embedding's 4 tensors and two blocks of 13.
SWIN_TL2 = 30


class PaperSetting(NamedTuple):
    backbone: object
    dataset: object
    size: object
    frozen_count: int | None
    defense: object
    threshold: object


class PaperFigure(NamedTuple):
    """One figure, or the range of those that several tables give for the same cell."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:.1f}" if self.low == self.high else f"{self.low:.1f}–{self.high:.1f}"


def paper_figures(row: Row) -> dict[str, PaperFigure]:
    """The paper's figures for this row's cell, by metric name. Its tables are of Stage 1 alone."""
    if row.params.get("sigma") != 0:
        return {}
    values = _values().get(paper_setting(row), {})
    return {metric: PaperFigure(min(each), max(each)) for metric, each in values.items()}


def paper_setting(row: Row) -> PaperSetting:
    get = row.params.get
    return PaperSetting(
        get("backbone"), get("dataset"), get("size"), row.frozen_count, get("defense"), get("threshold")
    )


def paper_lines() -> list[tuple[PaperSetting, dict[str, str]]]:
    """Each line of the paper's tables, with the cell that it describes."""
    text = files("doubledip.reporting").joinpath("paper_results.csv").read_text(encoding="utf-8")
    return [(_cell(line), line) for line in csv.DictReader(text.splitlines())]


def _cell(line: dict[str, str]) -> PaperSetting:
    backbone, setting = line["backbone"], line["setting"]
    if setting in FROM_SCRATCH:
        frozen, defense = None, FROM_SCRATCH[setting]
    else:
        frozen, defense = SWIN_TL2 if backbone == "swin_t" else int(setting.removeprefix("TL-")), "none"
    return PaperSetting(backbone, line["dataset"], int(line["size"]), frozen, defense, line["threshold"])


@cache
def _values() -> dict[PaperSetting, dict[str, list[float]]]:
    values: dict[PaperSetting, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for cell, line in paper_lines():
        for metric in METRICS:
            if line[metric]:
                values[cell][metric].append(float(line[metric]))
    return values
