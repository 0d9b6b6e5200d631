"""A folder of classes, of splits, or of images with their manifest."""

import re
from dataclasses import replace

from doubledip.data.decoding import FORMAT_NAMES, ImageFiles
from doubledip.data.joining import list_splits
from doubledip.data.label_columns import FIRST_CHOICES
from doubledip.data.manifests import Manifest
from doubledip.data.names import is_group_folder, plain, split_named, splits_in
from doubledip.data.source import DataSettings, Listing, Unlabelled, a_few, counted, some
from doubledip.data.tree import UNREADABLE, Tree
from doubledip.errors import InputError

FOLDER_NAMES = "folder names"


def list_folder(tree: Tree, settings: DataSettings) -> Listing:
    if not tree.images:
        raise Unlabelled(f"it holds no images ({FORMAT_NAMES}); give it one subfolder of them per class")
    manifests, faults = _manifests_in(tree, settings)
    if _tables_give_labels(tree, list(manifests.values()), settings):
        listing = _list_manifests(tree, manifests)
    else:
        try:
            listing = _list_subfolders(tree, settings)
        except Unlabelled:
            if manifests:
                return _list_manifests(tree, manifests)
            if faults:
                raise Unlabelled(faults[0]) from None
            raise
        wants_table = settings.label_column and listing.labelled_by == FOLDER_NAMES
        if manifests and (wants_table or len(set(listing.labels)) < 2):
            return _list_manifests(tree, manifests)
        if faults and wants_table:
            raise InputError(faults[0])
        for manifest in manifests.values():
            listing = _with_groups_of(manifest, listing)
    unused = [f"a table is not used, nor any group in it; {fault.splitlines()[0]}" for fault in faults]
    return replace(listing, warnings=[*listing.warnings, *unused])


def _tables_give_labels(tree: Tree, manifests: list[Manifest], settings: DataSettings) -> bool:
    """Whether the labels come from the tables rather than from the folders' names."""
    labelled = [each for each in manifests if each.has_labels()]
    if settings.label_column or not labelled:
        return bool(labelled)
    # A table with labels for a few of the images, such as a model's mistakes, is not the dataset's.
    if 2 * sum(len(each.table.lines) for each in labelled) < len(tree.images):
        return False
    folders = {path.rpartition("/")[0] for path in tree.images}
    names = {next((name for name in folder.split("/") if not split_named(name)), "") for folder in folders}
    # `images`, or `part_1` and `part_2`, are not classes.
    stems = {re.sub(r"[\d_]", "", name).lower() for name in names}
    storage = len(stems) < 2 or any(re.search("image|img|mask|png|jpe?g|dicom", stem) for stem in stems)
    return storage or any(plain(each.label_columns[0]) in FIRST_CHOICES for each in labelled)


def _with_groups_of(manifest: Manifest, listing: Listing) -> Listing:
    """Folders give the classes, and a table beside them names the patients of some or all images."""
    paths = [listing.pixels.name(row) for row in range(len(listing.labels))]
    groups = dict(listing.groups)
    for column, by_path in manifest.groups_by_path().items():
        known = groups.get(column, [""] * len(paths))
        groups[column] = [by_path.get(path, other) for path, other in zip(paths, known, strict=True)]
    note = f"the classes are the folders' names; to take them from {manifest.path.name}, set label_column"
    return replace(
        listing,
        groups=groups,
        files=[*listing.files, manifest.path],
        skipped=[file for file in listing.skipped if file != str(manifest.path)],
        warnings=[*listing.warnings, note],
    )


def _manifests_in(tree: Tree, settings: DataSettings) -> tuple[dict[str, Manifest], list[str]]:
    """The tables at the top of the folder that list its images, and what is wrong with the others."""
    found, faults = {}, []
    for name in tree.others:
        if "/" not in name and name.lower().endswith((".csv", ".tsv")):
            try:
                found[name] = Manifest(tree.root / name, settings, tree)
            except InputError as error:
                faults.append(f"{name}: {error}")
    return found, faults


def _list_manifests(tree: Tree, manifests: dict[str, Manifest]) -> Listing:
    def read(name: str) -> Listing:
        try:
            return manifests[name].listing()
        except InputError as error:
            raise type(error)(f"{name}: {error}") from error

    splits = {name: split for name in manifests if (split := split_named(name))}
    labelled = [name for name, each in manifests.items() if each.has_labels()] or list(manifests)
    if "train" in splits.values() and len(set(splits.values())) == len(splits):
        listing = list_splits(splits, read)
    elif len(labelled) == 1:
        listing = read(labelled[0])
    else:
        raise InputError("several tables list its images; name the one to use:" + some(tree.full(labelled)))
    used = set(map(str, listing.files))
    warnings = list(listing.warnings)
    if unlisted := [path for path in tree.full(tree.images) if path not in used]:
        warnings.append(f"no labelled row lists {counted(len(unlisted), 'image')}: {a_few(unlisted)}")
    others = [path for path in tree.full(tree.others) if path not in used]
    return replace(listing, skipped=others + unlisted, warnings=warnings)


def _list_subfolders(tree: Tree, settings: DataSettings) -> Listing:
    loose = [path for path in tree.images if "/" not in path]
    filled = list(dict.fromkeys(path.partition("/")[0] for path in tree.images if "/" in path))
    splits = {name: split for name in filled if (split := split_named(name))}
    # A class may be called "train" too, but then it holds images and not classes.
    if len(splits) == len(filled) > 1 or any(
        split == "train" and len(splits) > 1 and tree.under(name).subfolders for name, split in splits.items()
    ):
        listing = list_splits(splits, lambda name: list_folder(tree.under(name), settings))
        outside = [path for path in tree.images + tree.others if path.partition("/")[0] not in splits]
        strays = [f'"{name}"' for name in filled if name not in splits]
        notes = [f"these folders are not splits, so they are not used: {a_few(strays)}"] if strays else []
        return replace(
            listing, skipped=[*listing.skipped, *tree.full(outside)], warnings=[*listing.warnings, *notes]
        )
    if loose:
        raise (InputError if len(filled) > 1 else Unlabelled)(
            "these images are in no class; move each into its class's subfolder, or list them in a manifest:"
            + some(tree.full(loose))
        )
    if len(filled) == 1:
        # Archives often unpack into one more folder of their own.
        inner = tree.under(filled[0])
        try:
            if len(set((listing := list_folder(inner, settings)).labels)) > 1:
                return listing
        except Unlabelled:
            if _manifests_in(inner, settings)[0]:
                raise
    return _list_classes(tree, filled)


def _list_classes(tree: Tree, classes: list[str]) -> Listing:
    paths = tree.full(tree.images)
    if unreadable := [path for path in paths if path.lower().endswith(UNREADABLE)]:
        raise InputError(
            "these images are in a format that is not read; convert them to PNG:" + some(unreadable)
        )
    folders = [path.rpartition("/")[0] for path in tree.images]
    parts = {folder: folder.split("/") for folder in set(folders)}
    owner = {folder: next(filter(is_group_folder, inner[1:]), "") for folder, inner in parts.items()}
    empty = [f'"{name}"' for name in tree.subfolders if name not in classes]
    return Listing(
        ImageFiles(paths),
        labels=[parts[folder][0] for folder in folders],
        files=paths,
        groups={"folder": [owner[folder] for folder in folders]} if any(owner.values()) else {},
        # Some publishers put the splits inside each class.
        splits=splits_in([(parts[folder][1:] or [""])[0] for folder in folders]),
        labelled_by=FOLDER_NAMES,
        skipped=tree.full(tree.others),
        warnings=[f"these folders hold no images, so they are not classes: {a_few(empty, 10)}"]
        if empty
        else [],
    )
