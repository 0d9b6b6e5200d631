"""What a dataset contains, in an order that depends on its content alone."""

import hashlib
import io
import json
import re
import unicodedata
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from doubledip.data.images import refuse_black
from doubledip.data.source import Listing, Shape, some
from doubledip.errors import InputError
from doubledip.spec.keys import key

DIGEST_BYTES = 16


@dataclass(frozen=True, eq=False)
class Catalog:
    """One entry per distinct image, sorted by digest. It holds neither pixels nor paths."""

    fingerprint: str
    #: In numeric order if all are whole numbers, otherwise sorted. Only classes that have an image.
    classes: tuple[str, ...]
    labels: np.ndarray
    groups: np.ndarray | None
    #: uint8 [N, 16]: a hash of each record's pixels at the working size.
    digests: np.ndarray
    #: Each record's row in the user's own order.
    positions: np.ndarray
    shape: Shape
    #: How many rows were dropped as exact copies.
    duplicates: int
    #: False when the classes are only numbers.
    named: bool
    #: The classes in the order that the data itself gave, if it gave one.
    declared_classes: tuple[str, ...] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def to_bytes(self) -> bytes:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        rest = {name: value for name, value in vars(self).items() if name not in arrays}
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, json=json.dumps(rest), **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Catalog":
        """Raises ValueError if the bytes are cut short or damaged."""
        try:
            fields: dict[str, Any] = dict(np.lib.npyio.NpzFile(io.BytesIO(data)))
            for name, value in json.loads(str(fields.pop("json"))).items():
                fields[name] = tuple(value) if isinstance(value, list) else value
            return cls(**fields)
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError) as error:
            raise ValueError(f"not a whole catalog: {error}") from error


def digest(images: np.ndarray) -> np.ndarray:
    hashes = b"".join(hashlib.sha256(image.tobytes()).digest()[:DIGEST_BYTES] for image in images)
    return np.frombuffer(hashes, np.uint8).reshape(-1, DIGEST_BYTES)


def build_catalog(listing: Listing, shape: Shape, *, drop_conflicts: bool) -> Catalog:
    """Decode every image once. `drop_conflicts` drops, rather than refuses, an image with two labels."""
    digests = _digest_all(listing, shape)
    _, first, image_of_row = np.unique(
        digests.view(f"V{DIGEST_BYTES}").ravel(), return_index=True, return_inverse=True
    )
    names, labels = _number(listing.labels)
    conflicts = np.unique(image_of_row[labels != labels[first][image_of_row]])
    if conflicts.size and not drop_conflicts:
        raise InputError(
            f"at {shape[0]} x {shape[1]} pixels these are the same image under different labels; "
            "correct or remove them:" + some(_describe(listing, image_of_row, conflicts))
        )
    positions = np.delete(first, conflicts).astype(np.int64)
    classes, labels = _number([names[label] for label in labels[positions]])
    groups = None
    if listing.groups is not None:
        merged = _merge(_number(listing.groups)[1], first[image_of_row])[positions]
        # Numbered by their first record, so that the user's names for them do not matter.
        _, leaders, group_of = np.unique(merged, return_index=True, return_inverse=True)
        groups = np.unique(leaders[group_of], return_inverse=True)[1].astype(np.int64)
    digests = digests[positions]
    content = b"".join(array.tobytes() for array in (digests, labels, groups) if array is not None)
    return Catalog(
        fingerprint=key(shape, classes, groups is None, hashlib.sha256(content).hexdigest()),
        classes=classes,
        labels=labels,
        groups=groups,
        digests=digests,
        positions=positions,
        shape=shape,
        duplicates=len(listing.labels) - len(positions),
        named=not _all_integers(classes),
        declared_classes=listing.declared_classes and tuple(map(_plain, listing.declared_classes)),
    )


def _digest_all(listing: Listing, shape: Shape) -> np.ndarray:
    hashes, brightest = bytearray(), 0
    for images in listing.pixels.stream(np.arange(len(listing.labels)), shape):
        hashes += digest(images).tobytes()
        if brightest <= 1:
            brightest = max(brightest, int(images.max()))
    refuse_black(brightest)
    return np.frombuffer(hashes, np.uint8).reshape(-1, DIGEST_BYTES)


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def _all_integers(names: Sequence[str]) -> bool:
    return all(re.fullmatch(r"-?[0-9]+", name) for name in names)


def _number(names: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct names in canonical order, and each name's place among them."""
    plain = {name: _plain(name) for name in set(names)}
    distinct = sorted(set(plain.values()))
    if _all_integers(distinct):
        distinct.sort(key=int)
    place = {name: number for number, name in enumerate(distinct)}
    return tuple(distinct), np.fromiter((place[plain[name]] for name in names), np.int64)


def _merge(groups: np.ndarray, original: np.ndarray) -> np.ndarray:
    """Join the groups that share an image. `original` is the first row that has each row's image."""
    copies = np.flatnonzero(groups != groups[original])
    if not copies.size:
        return groups

    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = (np.ones(len(copies)), (groups[copies], groups[original[copies]]))
    return connected_components(coo_array(links, shape=(groups.max() + 1,) * 2), directed=False)[1][groups]


def _describe(listing: Listing, image_of_row: np.ndarray, conflicts: np.ndarray) -> list[str]:
    """For each image in conflict, one of its copies under each label."""
    copies: dict[int, dict[str, str]] = {}
    for row in np.flatnonzero(np.isin(image_of_row, conflicts)).tolist():
        copies.setdefault(image_of_row[row], {}).setdefault(listing.labels[row], listing.pixels.name(row))
    return [" and ".join(f"{name} ({label})" for label, name in copy.items()) for copy in copies.values()]
