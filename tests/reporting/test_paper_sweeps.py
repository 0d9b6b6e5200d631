from functools import cache

import pytest
import timm
import torch

from doubledip.reporting.paper import METRICS, SWIN_TL2, PaperSetting, paper_lines
from doubledip.sweep.grid import SweepFile, shipped_sweeps

PARTS = [f"table{number}" for number in range(1, 10)] + [f"figure{number}" for number in range(2, 6)]


@cache
def cells(name):
    path = shipped_sweeps()[f"paper/{name}"]
    sweep = SweepFile.read(path, shown_as=name, folder=path.parent)
    assert sweep.settings.name == f"paper-{name}"
    return [settings for _, settings in sweep.trials()]


def in_paper(cell):
    frozen = None if cell.frozen == "scratch" else cell.frozen
    return PaperSetting(cell.backbone, cell.dataset, cell.size, frozen, cell.defense.label, cell.threshold)


@pytest.mark.parametrize("number", range(1, 10))
def test_a_table_has_exactly_the_papers_rows_attacks_and_epochs(number):
    expected = {cell: line for cell, line in paper_lines() if line["table"] == str(number)}
    ours = cells(f"table{number}")
    assert len(ours) == len(expected)
    assert set(map(in_paper, ours)) == set(expected)
    for cell in ours:
        reported = {metric for metric in METRICS if expected[in_paper(cell)][metric]}
        assert {f"asr_{attack.name}" for attack in cell.attacks} - {"asr_gap"} == reported - {"acc"}
        assert cell.training.epochs == (900 if cell.backbone == "swin_t" else 400)
        assert cell.smoothing.sigma == (0,)


def test_all_holds_every_row_once_with_the_same_settings():
    def rows(name):
        return [
            (
                (in_paper(cell), cell.training, cell.seed, cell.records, cell.smoothing.samples, sigma),
                cell.attacks,
            )
            for cell in cells(name)
            for sigma in cell.smoothing.sigma
        ]

    whole = dict(rows("all"))
    parts = [row for name in PARTS for row in rows(name)]
    assert len(whole) == len(rows("all"))
    assert set(whole) == {key for key, _ in parts}
    assert all(attack in whole[key] for key, attacks in parts for attack in attacks)


def test_swins_tl2_is_the_patch_embedding_and_two_blocks():
    with torch.device("meta"):
        names = [name for name, _ in timm.create_model("swin_tiny_patch4_window7_224").named_parameters()]
    assert names[:SWIN_TL2] == [name for name in names if name.startswith(("patch_embed", "layers.0.blocks"))]
