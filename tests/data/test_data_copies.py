"""Near-copies are found and kept on one side, and look-alikes are left apart."""

import numpy as np
import pytest
from pictures import COPIES, resaved, textures

from doubledip.data import copies_between, from_arrays, groups_between, partition


@pytest.mark.parametrize("kind", COPIES)
def test_each_kind_of_copy_joins_its_original_and_nothing_else(save, load, kind):
    originals = textures(40)
    for row, image in enumerate(originals):
        save(f"set/{row % 2}/{row:02}.png", image)
        if row < 10:
            save(f"set/{row % 2}/{row:02} copy.png", COPIES[kind](image))
    dataset = load("set")
    catalog = dataset.catalog
    source = np.array([int(name.rpartition("/")[2][:2]) for name in dataset.names(range(50))])
    assert catalog.near_copies == 10
    assert np.array_equal(catalog.groups[:, None] == catalog.groups, source[:, None] == source)
    for seed in range(5):
        split = partition(catalog, 20, seed)
        assert not set(source[split.members]) & set(source[split.nonmembers])


def test_scans_that_share_their_outline_stay_apart():
    scans = (0.85 * textures(1, seed=1) + 0.15 * textures(200)).astype(np.uint8)
    catalog = from_arrays(scans, np.arange(200) % 2).catalog
    assert (catalog.near_copies, catalog.groups) == (0, None)


def test_classes_that_are_one_pattern_each_are_not_made_into_groups():
    labels = np.arange(60) % 6
    noise = np.random.default_rng(0).normal(0, 3, (60, 32, 32, 3))
    catalog = from_arrays((textures(6)[labels] + noise).clip(0, 255).astype(np.uint8), labels).catalog
    assert catalog.groups is None
    assert "look-alikes" in catalog.warnings[0]


def test_a_slow_video_does_not_chain_into_one_group():
    scenes, time = textures(11).astype(float), np.arange(200) / 20
    share = (time % 1)[:, None, None, None]
    frames = (1 - share) * scenes[time.astype(int)] + share * scenes[time.astype(int) + 1]
    catalog = from_arrays(frames.astype(np.uint8), np.arange(200) % 2).catalog
    assert 1 < np.bincount(catalog.groups).max() <= 64
    assert any("give them a group" in warning for warning in catalog.warnings)


def test_a_near_copy_joins_two_patients():
    images = textures(20)
    images[19] = resaved(images[0])
    catalog = from_arrays(images, np.arange(20) % 2, [f"p{row // 2}" for row in range(20)]).catalog
    assert set(catalog.group_names[catalog.groups == catalog.groups[catalog.positions == 0]]) == {"p0", "p9"}
    assert any("another label" in warning for warning in catalog.warnings)


def test_copies_between_two_sets_are_paired():
    members, others = textures(60), textures(60, seed=1)
    others[:3] = members[10], members[11, :, ::-1], resaved(members[12])
    first, second = from_arrays(members, [0] * 60), from_arrays(others, [0] * 60)
    pairs = copies_between(first, second)
    rows = zip(first.catalog.positions[pairs[:, 0]], second.catalog.positions[pairs[:, 1]], strict=True)
    assert sorted(rows) == [(10, 0), (11, 1), (12, 2)]


def test_groups_between_two_sets_are_named_however_they_are_spelt(images):
    first = from_arrays(images[:3], [0] * 3, ["P 1", "P 2", ""]).catalog
    second = from_arrays(images[3:6], [0] * 3, ["p_2", "p_3", ""]).catalog
    assert groups_between(first, second) == ["P 2"]
    assert groups_between(first, from_arrays(images, [0] * 12).catalog) == []
