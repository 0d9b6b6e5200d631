"""An .npz file, whose images are read a block at a time."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from doubledip.data.arrays import ImageBlocks, list_arrays, texts, with_class_names
from doubledip.data.joining import list_splits
from doubledip.data.names import group_columns, named_column, plain, split_named, splits_in, words
from doubledip.data.source import DataSettings, Listing, Unlabelled
from doubledip.errors import InputError

BLOCK_BYTES = 2**23
#: What each array may be called, in any letter case; the first name found is used.
NAMES = {
    "images": ("images", "x", "data", "imgs", "image", "img"),
    "labels": ("labels", "y", "targets", "target", "label"),
    "classes": ("classes", "classnames"),
    "splits": ("split", "splits"),
}


def list_npz(path: Path, settings: DataSettings) -> Listing:
    """Its arrays are either one set, or one set for each split, as in `train_images` and `x_test`."""
    with _archive(path) as archive:
        members = [member.removesuffix(".npy") for member in archive.namelist()]
        by_split: dict[str, dict[str, str]] = {"": {}}
        for member in members:
            split = split_named(member)
            name = "_".join(word for word in words(member) if not split_named(word)) if split else member
            by_split.setdefault(split or "", {})[name] = member
        shared, numeric = by_split.pop(""), []

        def load(member: str) -> np.ndarray:
            _header(archive, f"{member}.npy")
            return npy.read_array(archive.open(f"{member}.npy"))

        def read(arrays: dict[str, str]) -> Listing:
            images = _find(arrays, "images", settings.image_column, "image_column")
            labels = _find(arrays, "labels", settings.label_column, "label_column")
            if not images or not labels:
                raise Unlabelled(
                    f"it holds {', '.join(members) or 'nothing'}, but needs images and labels; "
                    "set image_column and label_column, or write it with "
                    "numpy.savez(path, images=..., labels=...)"
                )
            extent, prefix = _header(archive, f"{images}.npy").shape, f"{images} " if by_split else ""
            pixels = ImageBlocks(extent, partial(_blocks, path, f"{images}.npy"), prefix)
            others = [
                name for name in arrays if settings.group_column or arrays[name] not in (images, labels)
            ]
            groups = {name: load(arrays[name]) for name in group_columns(others, settings.group_column)}
            values, splits = load(labels), _find(arrays, "splits")
            numeric.append(values.dtype.kind in "iuf")
            return replace(
                list_arrays(pixels, values, groups),
                splits=splits_in(texts(splits, load(splits), extent[0])) if splits else None,
                labelled_by=f'array "{labels}"',
            )

        parts = {
            split: arrays for split, arrays in by_split.items() if len(arrays) > 1 or _find(arrays, "images")
        }
        if parts:
            if "train" in parts or _find(shared, "images"):
                parts["train"] = shared | parts.get("train", {})
            listing = list_splits({split: split for split in parts}, lambda split: read(parts[split]))
        else:
            listing = read(shared)
        if classes := _find(shared, "classes"):
            listing = with_class_names(listing, load(classes), indices=all(numeric))
    return replace(listing, files=[path])


def _find(
    arrays: dict[str, str], role: str, chosen: str | tuple[str, ...] | None = None, setting: str = ""
) -> str | None:
    """The member of the archive that has this role."""
    if isinstance(chosen, tuple):
        raise InputError(f"{setting}: name one array")
    if chosen:
        return arrays[named_column(list(arrays), chosen, setting)]
    return next((arrays[name] for usual in NAMES[role] for name in arrays if plain(name) == usual), None)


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
