"""The training, test and public images of `protect`, and the checks that keep them apart."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from doubledip.data import Dataset, DataSettings, Source, copies_between, groups_between, open_dataset
from doubledip.data.building import CatalogBuilder
from doubledip.data.dataset import errors_about
from doubledip.data.decoding import ImageFiles
from doubledip.data.scanning import from_arrays
from doubledip.data.source import Listing, Unlabelled, a_few, counted, some
from doubledip.data.tree import walk
from doubledip.errors import InputError
from doubledip.protecting.settings import ProtectSettings

#: With fewer units nothing can be cross-validated, and with fewer public images their components are noise.
FEWEST_UNITS, FEWEST_PUBLIC = 10, 50


class TestSet(NamedTuple):
    dataset: Dataset
    #: The records that are used, and their labels as the training data numbers its classes.
    records: np.ndarray
    labels: np.ndarray


def units_of(dataset: Dataset) -> np.ndarray:
    """For each record, the number of its unit. They run from 0 in an order that follows from a hash."""
    catalog = dataset.catalog
    return np.arange(len(catalog)) if catalog.groups is None else catalog.groups


def open_training(data: Any, settings: ProtectSettings, cache: Path) -> Dataset:
    dataset = open_dataset(data, cache, settings, image_size=settings.image_size)
    if len(dataset.catalog.classes) < 2:
        raise InputError(f"{dataset.name}: it has one class, and a classifier needs two; add another")
    if (units := len(np.unique(units_of(dataset)))) < FEWEST_UNITS:
        noun = "image" if dataset.catalog.groups is None else "group"
        raise InputError(f"{dataset.name}: it has {counted(units, noun)}; give {FEWEST_UNITS} or more")
    return dataset


def open_test(data: Any, training: Dataset, settings: ProtectSettings, cache: Path) -> TestSet | None:
    """The test set that is named, or else the published one, without the images and people trained on."""
    if data is None:
        dataset = training.test
    else:
        dataset = open_dataset(data, cache, settings.model_copy(update={"split": None}), part="test")
    if dataset is None:
        return None
    catalog, classes = dataset.catalog, training.catalog.classes
    if unknown := sorted(set(catalog.classes) - set(classes)):
        raise InputError(f"--test: the training data has no class {a_few(unknown)}; use the same classes")
    unseen = np.ones(len(catalog), bool)
    if data is not None:  # A published test set has had its copies dealt with.
        unseen[copies_between(training, dataset)[:, 1]] = False
    if catalog.group_names is not None:
        unseen &= ~np.isin(catalog.group_names, groups_between(catalog, training.catalog))
    if not unseen.any():
        raise InputError(
            f"{dataset.name}: every test image copies a training image or shows a person who is trained on; "
            "give other images, or cross-validate by leaving out --test and using --set split=all"
        )
    numbers = np.array([classes.index(name) for name in catalog.classes])
    return TestSet(dataset, np.flatnonzero(unseen), numbers[catalog.labels[unseen]])


def open_public(data: Any, training: Dataset, cache: Path) -> Dataset:
    """Images with or without labels. They get no protection, so none may be a training image."""
    public = _without_labels(data, cache)
    if len(pairs := copies_between(training, public)):
        copies = zip(public.names(pairs[:, 1]), training.names(pairs[:, 0]), strict=True)
        raise InputError(
            "--public: these are copies of training images, and public images are not protected; remove them:"
            + some([f"{copy} ~ {original}" for copy, original in copies])
        )
    if shared := groups_between(public.catalog, training.catalog):
        raise InputError(f"--public: {a_few(shared)} would lose their protection; remove their images")
    if len(public.catalog) < FEWEST_PUBLIC:
        raise InputError(f"--public: it has {len(public.catalog)} images; give {FEWEST_PUBLIC} or more")
    return public


def _without_labels(data: Any, cache: Path) -> Dataset:
    if isinstance(data, np.ndarray):
        return from_arrays(data, np.zeros(len(data), int))
    try:
        return open_dataset(data, cache, DataSettings(split="all"))
    except InputError as error:
        if not isinstance(error.__cause__, Unlabelled):
            raise
    path, name = Path(data).expanduser(), os.fspath(data)
    if path.suffix.lower() == ".npz":
        with np.load(path) as arrays:
            if "images" in arrays:
                return _without_labels(arrays["images"], cache)
    elif path.is_dir() and (tree := walk(path)).images:
        listing = Listing(ImageFiles(tree.full(tree.images)), ["public"] * len(tree.images))
        with errors_about(name):
            return Dataset(name, CatalogBuilder(listing, Source(name=name), None).build(), listing.pixels)
    raise InputError(f'--public: {name} holds no images; give a folder of them, or an .npz with "images"')
