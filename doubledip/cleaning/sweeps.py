"""The sweeps that a store remembers, and the one that a user names for deletion."""

from collections.abc import Collection

from doubledip.errors import InputError, suggest
from doubledip.storage import names
from doubledip.storage.store import Store
from doubledip.sweep.locate import STORED, SweepLike, locate
from doubledip.sweep.manifest import Manifest


def stored_sweeps(store: Store) -> dict[str, Manifest]:
    """By the names of their blobs."""
    manifests = {}
    for blob in sorted(store.names(names.SWEEPS)):
        if not (manifest := Manifest.read(store, blob)):
            raise InputError(
                f"nothing was deleted, since {store.location}/{blob} is damaged; it says what a sweep needs, "
                "so run each of your sweeps again"
            )
        manifests[blob] = manifest
    return manifests


def sweep_to_delete(sweep: SweepLike, store: Store, manifests: Collection[Manifest]) -> str:
    """Its name. A file does not stand for the sweeps of other files that have the same `name`."""
    found, stored = locate(sweep, store)
    named = Manifest(found)
    same = [each for each in manifests if each.name == named.name]
    if not same:
        hint = suggest(named.name, {each.name for each in manifests}) if manifests else "check --home"
        raise InputError(f'sweep "{named.name}" was never started in {store.location}; {hint}')
    if not stored and (others := [str(each.file) for each in same if named.displaces(each)]):
        raise InputError(
            f'{", ".join(others)} uses the name "{named.name}" too; '
            f"to delete all that has this name, give {STORED}{named.name}"
        )
    return named.name
