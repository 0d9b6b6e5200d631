"""The files of the store, the cache and the artifacts that are left over once it is known what stays."""

import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from doubledip.cleaning.withdrawal import images_of
from doubledip.data import BUILT_IN, Catalog
from doubledip.storage import blobs, names
from doubledip.storage.store import Store
from doubledip.storage.workspace import Workspace

#: How doubledip names what it writes. Other files in the same folders are left alone.
OURS = re.compile(r"\.?[0-9a-f]{32}")


class Contents:
    """What a store holds."""

    def __init__(self, store: Store) -> None:
        folders = (*names.INPUTS, *names.OUTPUTS)
        listed = (each for folder in folders for each in store.files.sizes(folder, deep=True).items())
        self.sizes = {name: size for name, size in listed if OURS.match(name.split("/")[1])}
        #: The digest of each model, and of the model that each row measured.
        self.digests = store.collect(names.MODELS, store.names(names.MODELS), store.digest)
        self.measured = store.collect(
            names.ROWS, store.names(names.ROWS), lambda row: (store.read_json(row) or {}).get("model")
        )

    def digests_kept(self, kept: Collection[str]) -> set[str]:
        """A kept row counts too: if its model is damaged, training gives the same one again."""
        return {digest for name, digest in (self.digests | self.measured).items() if name in kept}

    def leftovers(self, kept: Collection[str]) -> dict[str, int]:
        """The size of each file that is neither one of `kept` nor about one of its models."""
        digests = self.digests_kept(kept)

        def stays(name: str) -> bool:
            folder, entry, *_ = name.removesuffix(blobs.SHARED).split("/")
            match folder:
                case _ if "/." in name:  # A write that was interrupted.
                    return False
                case names.ROWS | names.SCORES:
                    return self.measured.get(f"{names.ROWS}/{entry}") in digests
                case names.ATTACKS | names.FINDINGS:
                    return names.attacked_digest(entry) in digests
                case names.FEATURES:
                    return names.catalog(entry.partition("-")[0]) in kept
                case names.CHECKPOINTS:
                    return f"{names.MODELS}/{entry}" in kept or names.attacked_digest(entry) in digests
            return f"{folder}/{entry}" in kept

        return {name: size for name, size in self.sizes.items() if not stays(name)}


def delete_from_store(store: Store, leftovers: Collection[str]) -> None:
    """Catalogs go last, so that after an interruption the next `clean` still sees what was withdrawn."""
    for name in sorted(leftovers, key=lambda name: name.startswith(names.CATALOGS)):
        store.delete(name)
    for folder in {name.rpartition("/")[0] for name in leftovers if name.count("/") > 1}:
        if not store.names(folder):
            store.delete_folder(folder)


def cached_leftovers(
    workspace: Workspace, catalogs: Collection[Catalog], labels: Collection[str]
) -> list[Path]:
    """The indexes with an image that is in none of `catalogs`, and the downloads that no label names."""
    images = frozenset[bytes]().union(*map(images_of, catalogs))
    found = []
    for file in workspace.cache.glob("*.catalog"):
        with suppress(ValueError):  # A zip archive may start with other bytes, as these do.
            if images_of(Catalog.from_bytes(file.read_bytes())) <= images:
                continue
        found.append(file)
    datasets = {label.rpartition(" ")[0] for label in labels}
    unused = [workspace.cache / name for name in BUILT_IN if name not in datasets]
    return found + [folder for folder in unused if folder.is_dir()]


def orphaned_artifacts(workspace: Workspace, experiments: Collection[str]) -> list[Path]:
    """The folders of experiments that MLflow no longer knows, as after its database was deleted."""
    folders = (each for each in workspace.artifacts.glob("*/") if OURS.fullmatch(each.name))
    return [folder for folder in folders if folder.name not in experiments]


def delete_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
