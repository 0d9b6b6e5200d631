import numpy as np
import pytest

from doubledip.data import from_arrays, halves, largest_size, partition
from doubledip.errors import InputError


def catalog_of(count, groups=None):
    images = np.random.default_rng(0).integers(0, 256, (count, 2, 2, 3), dtype=np.uint8)
    return from_arrays(images, np.arange(count) % 2, groups).catalog


def grouped(sizes):
    return catalog_of(sum(sizes), np.repeat(np.arange(len(sizes)), sizes))


def test_a_partition_covers_the_pool_once_and_follows_its_seed():
    catalog = catalog_of(100)
    split = partition(catalog, 30, seed=0)
    assert (len(split.members), len(split.nonmembers)) == (30, 30)
    assert sorted([*split.members, *split.nonmembers, *split.spare]) == list(range(100))
    assert np.array_equal(partition(catalog, 30, seed=0).members, split.members)
    assert set(partition(catalog, 30, seed=1).members) != set(split.members)


@pytest.mark.parametrize("sizes", [[1] * 41, [10] * 8, [30, 9, 7, 5, 3, 3, 2, 1, 1, 1], [60] + [1] * 40])
@pytest.mark.parametrize("shadow", [False, True])
def test_the_largest_size_fits_with_every_seed_and_no_group_straddles(sizes, shadow):
    catalog = grouped(sizes)
    size = largest_size(catalog, shadow=shadow)
    for seed in range(50):
        split = partition(catalog, size, seed)
        sides = [split.members, split.nonmembers]
        if shadow:
            target, split = split, partition(catalog, size, seed, shadow=True)
            sides += [split.members, split.nonmembers]
            assert {*split.members, *split.nonmembers} <= set(target.spare)
        assert {len(set(side)) for side in sides} == {size}
        owners = [group for side in [*sides, split.spare] for group in set(catalog.groups[side])]
        assert len(owners) == len(set(owners))


def test_a_size_too_large_is_told_the_largest():
    assert largest_size(grouped([10] * 8)) == 40
    assert largest_size(grouped([60] + [1] * 40)) == 20
    with pytest.raises(InputError, match="largest size that fits is 50"):
        partition(catalog_of(101), 51, 0)
    with pytest.raises(InputError, match="shadow model; the largest size that fits is 25"):
        partition(catalog_of(101), 26, 0, shadow=True)
    with pytest.raises(InputError, match="no size fits"):
        partition(grouped([20]), 1, 0)


@pytest.mark.parametrize("prefix", [2, 8])
def test_each_group_is_as_likely_on_either_side_and_in_any_prefix(prefix):
    catalog, draws = grouped([12, 6, 4, 3, 2, 1, 1, 1]), 1500
    shares = np.zeros((2, 8))
    for seed in range(draws):
        split = partition(catalog, 8, seed)
        shares[0] += np.bincount(catalog.groups[split.members[:prefix]], minlength=8) / prefix / draws
        shares[1] += np.bincount(catalog.groups[split.nonmembers], minlength=8) / 8 / draws
    assert np.abs(shares[0] - shares[1]).max() < 0.05


def test_halves_come_in_complementary_pairs_that_more_models_do_not_move():
    rows = halves(40, None, 8, seed=0)
    assert (rows.sum(axis=1) == 20).all()
    assert (rows[0::2] ^ rows[1::2]).all()
    assert len(np.unique(rows, axis=0)) == 8
    assert np.array_equal(halves(40, None, 3, seed=0), rows[:3])
    assert not np.array_equal(halves(40, None, 8, seed=1), rows)


def test_halves_keep_groups_whole_and_never_come_out_empty():
    groups = np.repeat([70, 3, 12, 41], [20, 2, 2, 1])
    for row in halves(25, groups, 20, seed=0):
        assert 0 < row.sum() < 25
        assert not set(groups[row]) & set(groups[~row])
    with pytest.raises(InputError, match="two or more groups"):
        halves(3, np.zeros(3, int), 2, seed=0)


@pytest.mark.parametrize("group_size", [1, 3])
def test_a_rare_class_is_on_both_sides_and_each_of_its_images_is_a_member_half_of_the_time(group_size):
    images = np.random.default_rng(0).integers(0, 256, (90, 2, 2, 3), dtype=np.uint8)
    labels = np.arange(90) % 2
    labels[[0, 50]], labels[[1, 60, 70]] = 2, 3
    catalog = from_arrays(images, labels, np.arange(90) // group_size).catalog
    times_member = np.zeros(90)
    for seed in range(300):
        split = partition(catalog, 12, seed)
        assert set(catalog.labels[split.members]) == set(catalog.labels[split.nonmembers]) == {0, 1, 2, 3}
        times_member[split.members] += 1
    assert np.abs(times_member[catalog.labels == 2] / 300 - 0.5).max() < 0.1


def test_the_split_does_not_move_with_the_image_size(images):
    catalogs = [from_arrays(images, np.arange(12) % 2, image_size=side).catalog for side in (None, 1, 20)]
    assert len({tuple(each.positions[partition(each, 5, seed=0).members]) for each in catalogs}) == 1
