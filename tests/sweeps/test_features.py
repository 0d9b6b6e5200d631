"""A frozen backbone sees each image once, whichever trial, worker or verb asks."""

from collections import Counter

import numpy as np
import pytest
import torch
from harness import TINY, numbers, run_bare, write_sweep

import doubledip
from doubledip.models import network
from doubledip.models.device import fast_dtype
from doubledip.models.memo import Memo, digest
from doubledip.pipeline import attack
from doubledip.storage.workspace import Workspace
from doubledip.sweep.sweep import Sweep


@pytest.fixture
def passed(monkeypatch):
    """How often each image of the data's size has gone through a backbone."""
    counts, compute = Counter(), network.Network.compute_trunk

    def counting(self, images):
        if images.shape[-1] == 8:
            counts.update({digest(image) for image in images})  # A short batch is filled with repeats.
        return compute(self, images)

    monkeypatch.setattr(network.Network, "compute_trunk", counting)
    monkeypatch.setattr(network, "MEMO", Memo(max_bytes=0))  # As if each trial had a worker of its own.
    return counts


def test_defenses_and_seeds_share_the_features_and_get_the_same_numbers(tmp_path, inputs, passed):
    settings = {"attacks": ["entropy", "lira", "span"], "references": 4}
    grid = {"defense": ["none", "crossfit"], "seed": [0, 1], "size": 100}
    together = run_bare(write_sweep(tmp_path, inputs, grid=grid, **settings), tmp_path / "a", batch=16)
    assert set(passed.values()) == {1} and 200 < len(passed) < 400

    last = write_sweep(tmp_path, inputs, grid=grid | {"defense": "crossfit", "seed": 1}, **settings)
    alone = run_bare(last, tmp_path / "b", batch=16, workers=2)
    assert numbers(together.tail(1).reset_index(drop=True)) == numbers(alone)


def test_attacks_of_one_query_share_their_noisy_copies(tmp_path, inputs, passed, monkeypatch):
    monkeypatch.setattr(network, "MEMO", Memo(max_bytes=2**24))
    settings = {"attacks": ["entropy", "lira"], "references": 4, "smoothing": {"sigma": 0.05, "samples": 4}}
    run_bare(write_sweep(tmp_path, inputs, grid={"defense": ["none", "l2"]}, **settings), tmp_path, batch=4)
    tried_in_bfloat16 = 2 * attack.SAMPLE if fast_dtype(torch.device("cpu")) == torch.bfloat16 else 0
    assert len(passed) == 80 * (1 + 4) + tried_in_bfloat16 and passed.total() < 1.2 * len(passed)


def test_steal_passes_no_image_twice(tmp_path, inputs, passed, monkeypatch):
    monkeypatch.setattr(network, "MEMO", Memo(max_bytes=2**24))
    run_bare(write_sweep(tmp_path, inputs, attacks=[{"steal": 20}], access="labels"), tmp_path, batch=4)
    assert set(passed.values()) == {1} and len(passed) > 80 * 20


def test_plan_counts_only_the_features_that_the_store_lacks(tmp_path, inputs):
    def seconds(home):
        sweep = Sweep(write_sweep(tmp_path, inputs, grid={"size": size, "seed": 1}), Workspace(home))
        return sweep.state.feature_seconds(sweep.trials[0])

    size = len(np.load(inputs / "digits.npz")["labels"]) // 4
    run_bare(write_sweep(tmp_path, inputs, grid={"size": size}), tmp_path / "used")
    assert seconds(tmp_path / "used") / seconds(tmp_path / "new") == pytest.approx(0.5, abs=0.05)


def test_a_damaged_piece_is_computed_again(tmp_path, inputs, passed):
    run_bare(write_sweep(tmp_path, inputs), tmp_path, batch=4)
    piece = next(tmp_path.glob("store/features/*/*"))
    piece.write_bytes(piece.read_bytes()[:-8] + b"damaged!")
    run_bare(write_sweep(tmp_path, inputs, grid={"defense": "l2"}), tmp_path, batch=4)
    assert Counter(passed.values()) == {1: 64, 2: 16}


def test_protect_keeps_features_only_in_a_workspace_that_is_named(tmp_path, inputs, passed, monkeypatch):
    monkeypatch.chdir(tmp_path)
    digits = np.load(inputs / "digits.npz")
    tiny = {"backbone": TINY, "weights": inputs / "tiny.safetensors", "resolution": 16, "folds": 2}
    for out, places in (("a", {}), ("b", {"home": "home"}), ("c", {"home": "home"})):
        doubledip.protect((digits["images"][:60], digits["labels"][:60]), out, overrides=tiny, **places)
    assert Counter(passed.values()) == {2: 60}
    assert [folder.parts[-3] for folder in tmp_path.rglob("features")] == ["home"]


def test_a_digest_tells_shapes_apart():
    assert digest(torch.zeros(3, 2, 8)) != digest(torch.zeros(3, 8, 2))
