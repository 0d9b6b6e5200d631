"""Datasets held as arrays: in memory, or in an .npz file that is read a block at a time."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from doubledip.data.images import channels_last, convert
from doubledip.data.source import Listing, Shape
from doubledip.errors import InputError

BLOCK_BYTES = 2**23
#: What each array may be called, in any letter case; the first name found is used.
NAMES = {
    "images": ("images", "x", "data", "imgs"),
    "labels": ("labels", "y", "targets", "target", "label"),
    "groups": ("groups", "group"),
    "classes": ("classes", "class_names"),
}


@dataclass(frozen=True)
class ImageBlocks:
    #: The shape of the whole array.
    extent: tuple[int, ...]
    #: Gives the array from its start, in consecutive blocks of rows.
    blocks: Callable[[], Iterator[np.ndarray]]

    @classmethod
    def of(cls, array: np.ndarray) -> "ImageBlocks":
        return cls(array.shape, partial(iter, [array]))

    def name(self, row: int) -> str:
        return f"row {row}"

    def shapes(self) -> np.ndarray:
        return np.array([channels_last(np.broadcast_to(0, self.extent)).shape[1:3]])

    def stream(self, rows: np.ndarray, shape: Shape) -> Iterator[np.ndarray]:
        step = BLOCK_BYTES // max(3 * math.prod(shape), math.prod(self.extent[1:])) + 1
        start = 0
        for block in self.blocks():
            wanted = rows[(rows >= start) & (rows < start + len(block))] - start
            for at in range(0, len(wanted), step):
                yield convert(block[wanted[at : at + step]], shape)
            start += len(block)
            if start > rows.max(initial=0):
                return


def list_arrays(
    pixels: ImageBlocks, labels: ArrayLike, groups: ArrayLike | None = None, classes: ArrayLike | None = None
) -> Listing:
    pixels.shapes()
    labels = np.asarray(labels)
    if labels.ndim == 2 and labels.shape[1] > 1 and _one_hot(labels):
        labels = labels.argmax(axis=1)
    names = _texts("labels", labels, pixels.extent[0])
    declared = None if classes is None else tuple(_texts("classes", classes, np.size(classes)))
    return Listing(
        pixels,
        labels=names if declared is None else _named(names, declared, indices=labels.dtype.kind in "iuf"),
        groups=None if groups is None else _texts("groups", groups, pixels.extent[0]),
        declared_classes=declared,
    )


def list_npz(path: Path) -> Listing:
    with _archive(path) as archive:
        present = {member.removesuffix(".npy").lower(): member for member in archive.namelist()}
        found = {
            role: present[name] for role, names in NAMES.items() for name in names[::-1] if name in present
        }
        if not {"images", "labels"} <= found.keys():
            raise InputError(
                f"it holds {', '.join(present) or 'nothing'}, but needs images and labels; "
                "write it with numpy.savez(path, images=..., labels=...)"
            )
        headers = {role: _header(archive, member) for role, member in found.items()}
        images = found.pop("images")
        arrays = {role: npy.read_array(archive.open(member)) for role, member in found.items()}
    return list_arrays(ImageBlocks(headers["images"].shape, partial(_blocks, path, images)), **arrays)


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype
    length: int


def _header(archive: zipfile.ZipFile, member: str) -> _Header:
    with archive.open(member) as file:
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        header = _Header(*read(file), length=file.tell())
    if header.dtype.hasobject:
        raise InputError(
            f"{member} holds pickled Python objects, which are never loaded; "
            "save text with .astype(str), and images of mixed sizes as files in a folder"
        )
    return header


def _blocks(path: Path, member: str) -> Iterator[np.ndarray]:
    with _archive(path) as archive, archive.open(member) as file:
        header = _header(archive, member)
        if header.fortran_order:
            yield npy.read_array(file)
            return
        file.read(header.length)
        count, *image = header.shape
        row_bytes = math.prod(image) * header.dtype.itemsize
        step = BLOCK_BYTES // row_bytes + 1
        for start in range(0, count, step):
            rows = min(step, count - start)
            yield np.frombuffer(file.read(rows * row_bytes), header.dtype).reshape(rows, *image)


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"this is not a whole .npz file ({error}); copy or save it again") from error


def _one_hot(labels: np.ndarray) -> bool:
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def _texts(role: str, array: ArrayLike, count: int) -> list[str]:
    values = np.asarray(array)
    if values.shape not in ((count,), (count, 1)):
        raise InputError(f"{role} has shape {values.shape}; give {count:,} values, one for each image")
    values = values.ravel()
    if values.dtype.kind == "f":
        if (odd := np.flatnonzero(~np.isfinite(values) | (values != np.rint(values)))).size:
            raise InputError(f"{role} has {values[odd[0]]} in row {odd[0]}; give whole numbers or text")
        values = values.astype(np.int64)
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "backslashreplace")
    return [str(value) for value in values.tolist()]


def _named(labels: list[str], classes: tuple[str, ...], *, indices: bool) -> list[str]:
    """Numbers count the classes from 0, or from 1 where only that fits."""
    present = set(labels)
    for first in (0, 1) if indices else ():
        names = {str(number): name for number, name in enumerate(classes, first)}
        if present <= names.keys():
            return [names[label] for label in labels]
    if not present <= set(classes):
        raise InputError(
            f"its {len(present)} different labels do not match its {len(classes)} classes; "
            f"give labels from 0 to {len(classes) - 1}, or the classes' names"
        )
    return labels
