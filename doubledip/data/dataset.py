"""A catalog together with the means to read its records' pixels."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from doubledip.data.catalog import Catalog, digest
from doubledip.data.source import Pixels, some
from doubledip.errors import InputError


@dataclass(frozen=True)
class Dataset:
    #: How errors refer to it.
    name: str
    catalog: Catalog
    pixels: Pixels

    def read(self, indices: ArrayLike) -> np.ndarray:
        """These records, and no others, as uint8 [n, H, W, 3]."""
        records = np.asarray(indices, np.int64)
        order = np.argsort(self.catalog.positions[records])
        images = np.empty((len(records), *self.catalog.shape, 3), np.uint8)
        with errors_about(self.name):
            done = 0
            for block in self.pixels.stream(self.catalog.positions[records[order]], self.catalog.shape):
                images[order[done : done + len(block)]] = block
                done += len(block)
            # Results are stored under the fingerprint, so they must come from the pixels that made it.
            changed = (digest(images) != self.catalog.digests[records]).any(axis=1)
            if changed.any():
                raise InputError(
                    "these changed while in use; run again:" + some(self.names(records[changed]))
                )
        return images

    def identify(self, digests: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The name of the image that has each digest, and its row in the user's order; "?" and -1 if none."""
        known = dict(zip(map(bytes, self.catalog.digests), self.catalog.positions.tolist(), strict=True))
        rows = [known.get(bytes(each), -1) for each in digests]
        return ["?" if row < 0 else self.pixels.name(row) for row in rows], np.array(rows)

    def names(self, indices: ArrayLike) -> list[str]:
        """Each record's file, or "row N" counted from 0."""
        return [
            self.pixels.name(row) for row in self.catalog.positions[np.asarray(indices, np.int64)].tolist()
        ]


@contextmanager
def errors_about(name: str) -> Iterator[None]:
    """Say which dataset an error is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(
            f"{name}: {error.filename}: {error.strerror}; make it readable and run again"
        ) from error
