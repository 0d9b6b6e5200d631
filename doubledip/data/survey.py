"""One pass over a dataset's pixels, which keeps a few facts about each image."""

from dataclasses import dataclass

import numpy as np

from doubledip.data.catalog import DIGEST_BYTES, digest
from doubledip.data.copies import find_near_copies, thumbnail_file
from doubledip.data.images import depth_of, refuse_black, stored_values
from doubledip.data.similarity import thumbnail
from doubledip.data.source import Picture, Pixels

#: In place of a brightest value, for floats with more than 256 levels.
FINE_FLOATS = -1


@dataclass(frozen=True)
class Survey:
    """Each array has one entry for each row that was surveyed."""

    digests: np.ndarray
    #: Exact copies share a number. The numbers follow the order of the digests.
    image: np.ndarray
    #: Exact copies and near-copies share a number.
    copy_set: np.ndarray
    #: True where an image has too many close look-alikes to tell its copies.
    undecided: np.ndarray
    shapes: np.ndarray
    brightest: np.ndarray
    patients: list[str]

    @property
    def bits(self) -> int:
        depth = depth_of(int(self.brightest.max()))
        return 16 if depth == 8 and (self.brightest == FINE_FLOATS).any() else depth


def survey(pixels: Pixels, rows: np.ndarray) -> Survey:
    digests, patients = bytearray(), []
    shapes, brightest = np.empty((len(rows), 2), np.int64), np.empty(len(rows), np.int64)
    with thumbnail_file() as thumbnails:
        for place, (hashed, small, shape, peak, patient) in enumerate(pixels.each(rows, _facts)):
            digests += hashed
            thumbnails.append(small)
            shapes[place], brightest[place] = shape, peak
            patients.append(patient)
        refuse_black(int(brightest.max()))
        hashes = np.frombuffer(digests, f"V{DIGEST_BYTES}")
        _, first, image = np.unique(hashes, return_index=True, return_inverse=True)
        sets, undecided = find_near_copies(thumbnails, first)
    as_bytes = hashes.view(np.uint8).reshape(-1, DIGEST_BYTES)
    return Survey(as_bytes, image, sets[image], undecided[image], shapes, brightest, patients)


def _facts(picture: Picture) -> tuple[bytes, np.ndarray, tuple[int, ...], int, str]:
    values = stored_values(picture.pixels)
    fine_floats = picture.pixels.dtype.kind == "f" and values.dtype == np.uint16
    brightest = FINE_FLOATS if fine_floats else int(values.max())
    return digest(values), thumbnail(values), values.shape[:2], brightest, picture.patient
