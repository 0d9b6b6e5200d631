"""What a dataset contains, in an order that depends on its content alone."""

import hashlib
import io
import json
import zipfile
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from doubledip.data.images import stored_values
from doubledip.data.source import Shape
from doubledip.spec.keys import key

DIGEST_BYTES = 16


@dataclass(frozen=True, eq=False)
class Catalog:
    """One entry per distinct image, sorted by digest. It holds no pixels."""

    fingerprint: str
    #: In numeric order if all are whole numbers, otherwise sorted. Only classes that have an image.
    classes: tuple[str, ...]
    labels: np.ndarray
    #: Records with the same number stay on one side of a split: a patient's images, and near-copies.
    groups: np.ndarray | None
    #: uint8 [N, 16]: a hash of each record's pixels at their own size.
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
    #: The depth of the images. Above 8, they are read as uint16.
    bits: int = 8
    #: Each record's group as the data names it ("" if it does not), or None if it names no groups at all.
    group_names: np.ndarray | None = None
    #: The columns that name the groups.
    grouped_by: tuple[str, ...] = ()
    #: How many images are near-copies of another one.
    near_copies: int = 0
    #: The published splits that the data has.
    splits: tuple[str, ...] = ()
    #: The published test set, which shares no image with this catalog and has the same `classes`.
    test: "Catalog | None" = None
    labelled_by: str = ""
    #: How many files were passed over, and the first few of them.
    skipped: int = 0
    first_skipped: tuple[str, ...] = ()
    #: What the user should know about the data. These may name files.
    warnings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    def at(self, shape: Shape, bits: int) -> "Catalog":
        """The same records at this working size and depth, with the fingerprint that follows from that."""
        test = self.test.at(shape, bits) if self.test else None
        arrays = (self.digests, self.labels, self.groups)
        content = hashlib.sha256(b"".join(array.tobytes() for array in arrays if array is not None))
        extras = [*([bits] if bits > 8 else []), *([test.fingerprint] if test else [])]
        fingerprint = key(shape, self.classes, self.groups is None, content.hexdigest(), *extras)
        return replace(self, shape=shape, bits=bits, test=test, fingerprint=fingerprint)

    def to_bytes(self) -> bytes:
        arrays = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        if self.test:
            arrays["test"] = np.frombuffer(self.test.to_bytes(), np.uint8)
        rest = {name: value for name, value in vars(self).items() if name not in arrays}
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, json=json.dumps(rest), **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Catalog":
        """Raises ValueError if the bytes are cut short or damaged."""
        try:
            fields: dict[str, Any] = dict(np.lib.npyio.NpzFile(io.BytesIO(data)))
            if "test" in fields:
                fields["test"] = cls.from_bytes(fields["test"].tobytes())
            for name, value in json.loads(str(fields.pop("json"))).items():
                fields[name] = tuple(value) if isinstance(value, list) else value
            return cls(**fields)
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError) as error:
            raise ValueError(f"not a whole catalog: {error}") from error


def digest(pixels: np.ndarray) -> bytes:
    """The same for the same picture, whichever type, file format and number of channels held it."""
    values = stored_values(pixels)
    colour = values if values.shape[2] == 3 else values.repeat(3, axis=2)
    return hashlib.sha256(np.ascontiguousarray(colour).data).digest()[:DIGEST_BYTES]
