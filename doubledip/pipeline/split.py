"""The images that one model is trained and attacked on."""

from dataclasses import dataclass, fields

import numpy as np
import safetensors.numpy

from doubledip.data import Dataset, Partition

#: Spare images that a label-only attack may start from.
STARTS = 256
FEWEST_STARTS = 32
#: `acc_test` is measured on at most this many images, which gives it to within 1.4 points.
MOST_TEST_IMAGES = 5000


@dataclass(frozen=True)
class Split:
    """Members first, then non-members; each side is in random order, with its canaries last."""

    images: np.ndarray
    labels: np.ndarray
    member: np.ndarray
    canary: np.ndarray
    starts: np.ndarray
    groups: np.ndarray | None = None
    #: The catalog's digest of each image, by which the dataset can name it later.
    digests: np.ndarray | None = None

    @classmethod
    def cut(cls, dataset: Dataset, partition: Partition, *, canaries: int, seed: int) -> "Split":
        catalog, size = dataset.catalog, len(partition.members)
        pool = np.concatenate([partition.members, partition.nonmembers])
        # With little spare data the starts come from the whole pool, in an order blind to membership.
        enough = len(partition.spare) >= FEWEST_STARTS
        starts = partition.spare if enough else np.sort(np.concatenate([pool, partition.spare]))
        canary = np.tile(np.arange(size) >= size - canaries, 2)
        shift = np.random.default_rng(seed).integers(1, len(catalog.classes), len(pool))
        groups = None if catalog.groups is None else catalog.groups[pool]
        # Near-copies elsewhere in the dataset are no reason to treat these images as grouped.
        if groups is not None and catalog.group_names is None and len(np.unique(groups)) == len(groups):
            groups = None
        return cls(
            images=dataset.read(pool),
            labels=(catalog.labels[pool] + canary * shift) % len(catalog.classes),
            member=np.arange(len(pool)) < size,
            canary=canary,
            starts=dataset.read(starts[:STARTS]),
            groups=groups,
            digests=catalog.digests[pool],
        )

    @classmethod
    def of_test_set(cls, test: Dataset) -> "Split":
        """A published test set, as non-members. A catalog's first records are a random sample of it."""
        records = np.arange(min(len(test.catalog), MOST_TEST_IMAGES))
        images, nobody = test.read(records), np.zeros(len(records), bool)
        return cls(images, test.catalog.labels[records], member=nobody, canary=nobody, starts=images[:1])

    def to_bytes(self) -> bytes:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return safetensors.numpy.save(
            {n: np.ascontiguousarray(a) for n, a in arrays.items() if a is not None}
        )

    @classmethod
    def from_bytes(cls, payload: bytes) -> "Split":
        return cls(**safetensors.numpy.load(payload))

    def groups_of(self, records: np.ndarray) -> np.ndarray | None:
        return None if self.groups is None else self.groups[records]

    def hold_out(self) -> np.ndarray:
        """A mask of about a quarter of each side, in whole groups, for choosing a setting."""
        held = np.zeros(len(self.labels), bool)
        for side in (self.member, ~self.member):
            records = np.flatnonzero(side & ~self.canary)
            units = records if self.groups is None else self.groups[records]
            in_order = np.array(list(dict.fromkeys(units)))
            if len(in_order) < 2:
                raise ValueError("sigma: auto needs two groups on each side; raise size, or name a sigma")
            held[records] = np.isin(units, in_order[-max(1, len(in_order) // 4) :])
        return held

    def sample(self, among: np.ndarray, count: int | None) -> np.ndarray:
        """Up to `count` members and as many non-members of the mask `among`, and all its canaries."""
        sides = (among & self.member, among & ~self.member)
        ordinary = [np.flatnonzero(side & ~self.canary)[:count] for side in sides]
        return np.sort(np.concatenate([*ordinary, np.flatnonzero(among & self.canary)]))
