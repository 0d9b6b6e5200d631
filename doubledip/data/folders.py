"""A folder of classes, of splits, or of images with their manifest."""

from contextlib import suppress
from dataclasses import replace

from doubledip.data.decoding import FORMAT_NAMES, ImageFiles
from doubledip.data.joining import list_splits
from doubledip.data.manifests import Manifest
from doubledip.data.names import is_group_folder, split_named, splits_in
from doubledip.data.source import DataSettings, Listing, Unlabelled, a_few, counted, some
from doubledip.data.tree import UNREADABLE, Tree
from doubledip.errors import InputError

FOLDER_NAMES = "folder names"


def list_folder(tree: Tree, settings: DataSettings) -> Listing:
    if not tree.images:
        raise Unlabelled(f"it holds no images ({FORMAT_NAMES}); give it one subfolder of them per class")
    manifests, faults = _manifests_in(tree, settings)
    # A table with labels for a few of the images, such as a model's mistakes, is not the dataset's.
    labelled_rows = sum(len(each.table.lines) for each in manifests.values() if each.has_labels())
    if labelled_rows and (settings.label_column or 2 * labelled_rows >= len(tree.images)):
        return _list_manifests(tree, manifests)
    try:
        listing = _list_subfolders(tree, settings)
    except Unlabelled:
        if not manifests and not faults:
            raise
        listing = None
    if (
        listing is None
        or len(set(listing.labels)) < 2
        or (settings.label_column and listing.labelled_by == FOLDER_NAMES)
    ):
        if manifests:
            return _list_manifests(tree, manifests)
        if faults and (listing is None or settings.label_column):
            raise Unlabelled(faults[0])
    assert listing is not None, "without one there is a manifest or a fault"
    for manifest in manifests.values():
        listing = _with_groups_of(manifest, listing)
    unused = [f"a table is not used, nor any group in it; {fault.splitlines()[0]}" for fault in faults]
    return replace(listing, warnings=[*listing.warnings, *unused])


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
        with suppress(Unlabelled):
            if len(set((inner := list_folder(tree.under(filled[0]), settings)).labels)) > 1:
                return inner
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
