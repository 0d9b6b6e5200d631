"""From a named source to a dataset, decoding only when its files have changed."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from numpy.typing import ArrayLike

from doubledip.data import manifests
from doubledip.data.arrays import ImageBlocks, list_arrays
from doubledip.data.building import CatalogBuilder
from doubledip.data.builtin import BUILT_IN, list_built_in
from doubledip.data.catalog import Catalog
from doubledip.data.dataset import Dataset, errors_about
from doubledip.data.folders import FOLDER_NAMES, list_folder
from doubledip.data.images import as_array
from doubledip.data.joining import join
from doubledip.data.npz import list_npz
from doubledip.data.source import DataSettings, Listing, Source, some
from doubledip.data.tree import walk
from doubledip.errors import InputError, suggest
from doubledip.spec.keys import key

#: Raise it when the same files would give another catalog.
VERSION = 2


def scan(source: Source, cache: Path, *, download: bool, single_class_ok: bool = False) -> Dataset | None:
    """The dataset, or None if it is a built-in one that is not on disk and may not be downloaded.

    `cache` keeps downloads and catalogs. Several processes may use it at once.
    """
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    elsewhere = source.name in BUILT_IN and source.path
    name = f"{source.name} ({source.path})" if elsewhere else source.name
    with errors_about(name):
        if source.name in BUILT_IN and not elsewhere:
            listing = list_built_in(source, cache, download=download)
        else:
            listing = _list_path(source.path or Path(source.name).absolute(), source)
        if listing is None:
            return None
        if source.test and source.split:
            raise InputError("split and test both choose the test set; remove one of the two")
        if source.test:
            listing = _with_test_set(listing, _list_path(source.test, source))
        catalog = _cached_catalog(listing, source, cache)
        if len(catalog.classes) < 2 and not single_class_ok:
            raise InputError(
                f'every image is in the class "{listing.labels[0]}", and a classifier needs two or more; '
                "give one subfolder or label per class:" + some([listing.pixels.name(0)])
            )
    return _at_size(Dataset(name, catalog, listing.pixels, source), source.image_size)


def from_arrays(
    images: ArrayLike, labels: ArrayLike, groups: ArrayLike | None = None, image_size: int | None = None
) -> Dataset:
    """The dataset that an .npz file of these arrays would give. One class is enough."""
    source = Source(name="arrays", image_size=image_size)
    with errors_about(source.name):
        listing = list_arrays(
            ImageBlocks.of(as_array(images)), labels, {} if groups is None else {"groups": groups}
        )
        return _at_size(Dataset(source.name, _catalog(listing, source), listing.pixels), image_size)


def open_dataset(
    data: Any,
    cache: Path,
    settings: DataSettings,
    *,
    image_size: int | None = None,
    part: Literal["train", "test"] | None = None,
) -> Dataset:
    """DATA as a verb takes it: a path, a built-in name, or a tuple (images, labels[, groups]).

    Nothing is downloaded, and one class is enough. Of data in splits, `part` takes only the training images
    or only the test set.
    """
    if isinstance(data, tuple | list) and len(data) in (2, 3):
        return from_arrays(data[0], data[1], data[2] if len(data) == 3 else None, image_size)
    if not isinstance(data, str | os.PathLike):
        raise InputError("give a folder, a manifest, an .npz or a tuple (images, labels)")
    name, path = os.fspath(data), Path(data).expanduser().absolute()
    built_in = name in BUILT_IN and not path.exists()
    source = Source(
        name=name, path=None if built_in else path, image_size=image_size, **settings.for_reading()
    )
    dataset = scan(source, cache, download=False, single_class_ok=True)
    if dataset and part and not source.split and "train" in (splits := dataset.catalog.splits):
        # The splits are listed in the order train, validation, test.
        source = source.model_copy(update={"split": splits[0 if part == "train" else -1]})
        dataset = scan(source, cache, download=False, single_class_ok=True)
    if dataset is None:
        raise InputError(f"{name} is not in this workspace; give the path of your copy, or run a sweep on it")
    return dataset


def _with_test_set(listing: Listing, test: Listing) -> Listing:
    if listing.splits and "test" in listing.splits:
        raise InputError("test: the data has a test split of its own; remove one of the two")
    if test.splits and set(test.splits) != {"test"}:
        raise InputError("test: this data has splits; name its test images alone")
    return join([("train", listing), ("test", test)])


def _list_path(path: Path, source: Source) -> Listing:
    if not path.exists():
        nearby = [entry.name for entry in path.parent.glob("[!.]*")] + list(BUILT_IN)
        hint = suggest(path.name, nearby)
        remedy = hint if hint.endswith("?") else f"give a path or one of {', '.join(BUILT_IN)}"
        raise InputError(f"{path} does not exist; {remedy}")
    if path.is_dir():
        official = BUILT_IN[source.name].layout(path, source) if source.name in BUILT_IN else None
        listing = official or list_folder(walk(path), source)
    elif path.suffix.lower() == ".npz":
        listing = list_npz(path, source)
    elif path.suffix.lower() in manifests.SUFFIXES:
        listing = manifests.Manifest(path, source).listing()
    else:
        raise InputError(
            "this is not a dataset; give a folder of classes, a .csv or .tsv manifest, or an .npz"
        )
    if source.group_by_track and source.name == "gtsrb" and not listing.groups:
        raise InputError(
            "group_by_track needs GTSRB's official folders; name those, or give this data a group column"
        )
    grouped_by = source.group_column if (source.group_column or "").lower() != "none" else None
    if listing.labelled_by == FOLDER_NAMES and (source.label_column or (grouped_by and not listing.groups)):
        raise InputError("columns are set, but no table in this folder lists its images; name the manifest")
    return listing


def _cached_catalog(listing: Listing, source: Source, cache: Path) -> Catalog:
    # Taken before decoding, so that a file that changes meanwhile is noticed next time.
    stamp = _stamp(listing.files) + key(ascii(listing.skipped), ascii(listing.warnings)).encode()
    any_size = source.model_copy(update={"image_size": None})
    file = cache / f"{key(VERSION, version('pillow'), version('pydicom'), ascii(any_size))}.catalog"
    with suppress(FileNotFoundError, ValueError):
        if (stored := file.read_bytes()).startswith(stamp):
            return Catalog.from_bytes(stored.removeprefix(stamp))
    catalog = _catalog(listing, source)
    # A cache that cannot be written only costs time.
    with suppress(OSError), tempfile.TemporaryDirectory(dir=cache) as scratch:
        Path(scratch, file.name).write_bytes(stamp + catalog.to_bytes())
        Path(scratch, file.name).replace(file)
    return catalog


def _stamp(files: Sequence[str | Path]) -> bytes:
    """Changes whenever a file does: the system sets ctime even if a tool restores mtime."""
    stamp = hashlib.sha256()
    for file in files:
        status = os.stat(file)  # noqa: PTH116 (twice as fast as building a Path for each file)
        stamp.update(os.fsencode(f"{file}\0{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0"))
    return stamp.digest()


def _catalog(listing: Listing, source: Source) -> Catalog:
    usual_shape = BUILT_IN[source.name].shape if source.name in BUILT_IN else None
    return CatalogBuilder(listing, source, usual_shape).build()


def _at_size(dataset: Dataset, side: int | None) -> Dataset:
    return dataset.at((side, side)) if side else dataset
