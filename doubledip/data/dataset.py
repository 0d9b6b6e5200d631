"""A catalog together with the means to read its records' pixels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from doubledip.data.catalog import DIGEST_BYTES, Catalog, digest
from doubledip.data.copies import find_near_copies, thumbnail_file
from doubledip.data.images import empty_images, fit
from doubledip.data.labels import essence
from doubledip.data.memory import check_memory
from doubledip.data.similarity import thumbnail
from doubledip.data.source import Picture, Pixels, Shape, Source, some
from doubledip.errors import InputError


@dataclass(frozen=True)
class Dataset:
    #: How errors refer to it.
    name: str
    catalog: Catalog
    pixels: Pixels
    #: Where it was read from; None for arrays.
    source: Source | None = None

    @property
    def test(self) -> "Dataset | None":
        """The published test set."""
        return replace(self, catalog=self.catalog.test) if self.catalog.test else None

    def at(self, shape: Shape | None = None, bits: int | None = None) -> "Dataset":
        """The same records, to be read at another working size or depth."""
        return replace(self, catalog=self.catalog.at(shape or self.catalog.shape, bits or self.catalog.bits))

    def read(self, indices: ArrayLike) -> np.ndarray:
        """These records, and no others, as [n, H, W, 3]: uint8, or uint16 if they are deeper than 8 bits."""
        catalog, records = self.catalog, np.asarray(indices, np.int64)
        order = np.argsort(catalog.positions[records])

        def use(picture: Picture) -> tuple[np.ndarray, bytes]:
            return fit(picture.pixels, catalog.shape, catalog.bits), digest(picture.pixels)

        with errors_about(self.name):
            check_memory(catalog, len(records))
            images, changed = empty_images(len(records), catalog.shape, catalog.bits), []
            found = self.pixels.each(catalog.positions[records[order]], use)
            for place, (image, hashed) in zip(order.tolist(), found, strict=True):
                images[place] = image
                # Results are stored under the fingerprint, so they must come from the pixels that made it.
                if hashed != catalog.digests[records[place]].tobytes():
                    changed.append(records[place])
            if changed:
                raise InputError("these changed while in use; run again:" + some(self.names(changed)))
        return images

    def identify(self, images: np.ndarray, digests: np.ndarray | None) -> tuple[list[str], np.ndarray]:
        """The name of each image that was read earlier, and its row in the user's order; "?" and -1 if none.

        Without their digests, which splits of format 1 lack, the images are matched by their pixels.
        """
        if digests is not None:
            wanted = list(map(bytes, digests))
            known = dict(zip(map(bytes, self.catalog.digests), self.catalog.positions.tolist(), strict=True))
        else:
            wanted, known = list(map(digest, images)), self.format1_rows((images.shape[1], images.shape[2]))
        rows = [known.get(each, -1) for each in wanted]
        return ["?" if row < 0 else self.pixels.name(row) for row in rows], np.array(rows)

    def format1_rows(self, shape: Shape) -> dict[bytes, int]:
        """Each image's row, by its digest in format 1, which hashed it after resizing it to `shape`."""
        every = np.sort(np.concatenate([each.catalog.positions for each in (self, self.test) if each]))
        found = self.pixels.each(every, lambda picture: digest(fit(picture.pixels, shape, None)))
        return dict(zip(found, every.tolist(), strict=True))

    def names(self, indices: ArrayLike) -> list[str]:
        """Each record's file, or "row N" counted from 0."""
        return [
            self.pixels.name(row) for row in self.catalog.positions[np.asarray(indices, np.int64)].tolist()
        ]


def copies_between(first: Dataset, second: Dataset) -> np.ndarray:
    """[n, 2]: each record of `second` that copies one of `first`, exactly or nearly, after that one."""
    datasets, count = (first, second), len(first.catalog)
    digests = np.concatenate([each.catalog.digests for each in datasets]).view(f"V{DIGEST_BYTES}").ravel()
    _, distinct, image_of = np.unique(digests, return_index=True, return_inverse=True)
    orders = [np.argsort(each.catalog.positions) for each in datasets]
    with thumbnail_file() as thumbnails:
        for dataset, order in zip(datasets, orders, strict=True):
            with errors_about(dataset.name):
                rows = dataset.catalog.positions[order]
                for small in dataset.pixels.each(rows, lambda picture: thumbnail(picture.pixels)):
                    thumbnails.append(small)
        row_of = np.argsort(np.concatenate([orders[0], orders[1] + count]))
        sets = find_near_copies(thumbnails, row_of[distinct])[0][image_of].tolist()
    original = {number: record for record, number in enumerate(sets[:count])}
    pairs = [(original[number], record) for record, number in enumerate(sets[count:]) if number in original]
    return np.array(pairs, np.int64).reshape(-1, 2)


def groups_between(first: Catalog, second: Catalog) -> list[str]:
    """The groups that both name, such as patients, as `first` spells them."""
    if first.group_names is None or second.group_names is None:
        return []
    others = {essence(name) for name in set(second.group_names.tolist())}
    return [name for name in sorted(set(first.group_names.tolist())) if name and essence(name) in others]


@contextmanager
def errors_about(name: str) -> Iterator[None]:
    """Say which dataset an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except OSError as error:
        if error.filename is None:
            raise
        raise InputError(
            f"{name}: {error.filename}: {error.strerror}; make it readable and run again"
        ) from error
