"""Near-copies: one picture saved again, resized, shifted or mirrored.

Descriptors propose each image's few most similar ones, and `difference` then judges each pair. Thumbnails
and descriptors wait in temporary files, so that memory does not grow with the images.
"""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np

from doubledip.data.similarity import DESCRIPTORS, SIDE, Descriptor, difference, unit

#: The largest `difference` between near-copies.
MOST_DIFFERENCE = 0.16
#: A near-copy also differs by at most this share of what the image's mere look-alikes do.
SHARE_OF_LOOKALIKES = 0.2
#: A set of near-copies stops growing here, so that a chain of similar images cannot join everything.
LARGEST_SET = 64
#: An image's neighbours are its most similar image in each of at least this many slices of the data.
SLICES = 32
#: The nearest few neighbours are tested as copies. As many, from this rank on, serve as look-alikes.
TESTED, LOOKALIKE_RANK = 3, 24
BLOCK = 1024


@dataclass
class RowFile:
    """Arrays of one shape and type, in a file."""

    file: IO[bytes]
    row: np.dtype

    def append(self, rows: np.ndarray) -> None:
        self.file.write(rows.tobytes())

    def span(self, start: int, stop: int) -> np.ndarray:
        self.file.seek(start * self.row.itemsize)
        return np.frombuffer(self.file.read((stop - start) * self.row.itemsize), self.row)

    def take(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([self.span(row, row + 1) for row in rows.tolist()])


@contextmanager
def thumbnail_file() -> Iterator[RowFile]:
    with tempfile.TemporaryFile() as file:
        yield RowFile(file, np.dtype((np.uint8, (SIDE, SIDE))))


def find_near_copies(thumbnails: RowFile, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A number for each of these thumbnails, which near-copies share; and a mask of the undecided ones.

    An image is undecided if it is as close to dozens of others as to a copy, as the frames of a video are.
    """
    sets, undecided = np.arange(len(rows)), np.zeros(len(rows), bool)
    blocks = np.array_split(sets, len(rows) // BLOCK + 1)
    detailed = np.concatenate([block[thumbnails.take(rows[block]).any(axis=(1, 2))] for block in blocks])
    if len(detailed) < 2:
        return sets, undecided

    from scipy.cluster.hierarchy import DisjointSet

    links: list[tuple[float, int, int]] = []
    for descriptor in DESCRIPTORS:
        for images, neighbours in _neighbours(thumbnails, rows[detailed], descriptor):
            images, neighbours = detailed[images], detailed[neighbours]
            near = _differences(thumbnails, rows[images], rows[neighbours[:, :TESTED]])
            suspects = np.flatnonzero(near.min(axis=1) <= MOST_DIFFERENCE)
            images, neighbours, near = images[suspects], neighbours[suspects], near[suspects]
            # Among a handful of images, none is far enough down the ranks to be a mere look-alike.
            lookalikes = neighbours[:, 2 * TESTED : LOOKALIKE_RANK + TESTED][:, -TESTED:]
            far = _differences(thumbnails, rows[images], rows[lookalikes]).min(axis=1, initial=1)
            copy = near <= np.minimum(MOST_DIFFERENCE, SHARE_OF_LOOKALIKES * far)[:, None]
            undecided[images[far <= MOST_DIFFERENCE]] = True
            image, rank = np.nonzero(copy)
            links += zip(
                near[copy].tolist(), images[image].tolist(), neighbours[image, rank].tolist(), strict=True
            )
    joined = DisjointSet({image for link in links for image in link[1:]})
    for _, first, second in sorted(links):
        if joined.subset_size(first) + joined.subset_size(second) <= LARGEST_SET:
            joined.merge(first, second)
        elif not joined.connected(first, second):
            undecided[[first, second]] = True
    for members in joined.subsets():
        sets[list(members)] = min(members)
    return sets, undecided


def _differences(thumbnails: RowFile, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The difference between each of `rows` [n] and each of its `others` [n, k]."""
    first, second = np.repeat(rows, others.shape[1]), others.ravel()
    result = np.empty(len(second), np.float32)
    for start in range(0, len(second), 64):
        part = slice(start, start + 64)
        result[part] = difference(thumbnails.take(first[part]), thumbnails.take(second[part]))
    return result.reshape(others.shape)


def _neighbours(
    thumbnails: RowFile, rows: np.ndarray, descriptor: Descriptor
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of images with their neighbours, nearest first; both as places in `rows`."""
    count = len(rows)
    blocks = np.array_split(np.arange(count), count // BLOCK + 1)
    # The mean of a sample is enough to centre the descriptors, and rows come in no meaningful order.
    mean = descriptor(thumbnails.take(rows[:BLOCK])).mean(axis=0)
    slices = min(count, max(SLICES, math.ceil(count / (4 * BLOCK))))
    edges = np.linspace(0, count, slices + 1).astype(int).tolist()
    with tempfile.TemporaryFile() as file:
        vectors = RowFile(file, np.dtype((np.float32, mean.shape)))
        for block in blocks:
            vectors.append(unit(descriptor(thumbnails.take(rows[block])) - mean))
        for block in blocks:
            queries, each = vectors.span(block[0], block[-1] + 1), np.arange(len(block))
            best, closeness = np.empty((len(block), slices), int), np.empty((len(block), slices))
            for number in range(slices):
                start, stop = edges[number : number + 2]
                similarity = queries @ vectors.span(start, stop).T
                own = (block >= start) & (block < stop)
                similarity[own, block[own] - start] = -np.inf
                nearest = similarity.argmax(axis=1)
                best[:, number], closeness[:, number] = start + nearest, similarity[each, nearest]
            # The last is dropped: in a slice of one image, that is the image itself.
            yield block, np.take_along_axis(best, np.argsort(-closeness, axis=1)[:, :-1], axis=1)
