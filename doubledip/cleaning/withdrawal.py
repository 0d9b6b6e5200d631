"""Finding the stored versions of a dataset that hold images which have since left it."""

from dataclasses import dataclass

from doubledip.data import Catalog, Dataset, Source, scan
from doubledip.data.scanning import VERSION as READER_VERSION
from doubledip.errors import InputError
from doubledip.storage import names
from doubledip.storage.workspace import Workspace
from doubledip.sweep.inputs import Inputs
from doubledip.sweep.manifest import Manifest
from doubledip.sweep.provenance import Provenance


@dataclass(frozen=True)
class Comparison:
    """A stored version of a dataset, beside what lies at its path today."""

    fingerprint: str
    #: Where it was read from.
    place: str
    #: The digests of the images that it had.
    images: frozenset[bytes]
    #: Those of them that have left; None if the data is not here to compare with.
    gone: frozenset[bytes] | None


def images_of(catalog: Catalog) -> frozenset[bytes]:
    return frozenset(bytes(digest) for each in (catalog, catalog.test) if each for digest in each.digests)


class Withdrawals:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        #: Each dataset that has been compared, as it is today.
        self.today: dict[Source, Dataset | None] = {}

    def of_sweep(self, manifest: Manifest) -> list[Comparison]:
        """Each version of its datasets that is still in the store."""
        inputs = Inputs(manifest.sweep, self.workspace, stored=True, fetch=False, earlier=manifest)
        versions = {}
        for label, fingerprint in manifest.format1_datasets.items():
            name, _, side = label.rpartition(" ")
            source = inputs.source(name, int(side) if side.isdigit() else None)
            versions[fingerprint] = Provenance(source.model_dump(mode="json"), reader_version=1)
        compared = (self.compare(*each) for each in (versions | manifest.provenance).items())
        return [each for each in compared if each]

    def compare(self, fingerprint: str, provenance: Provenance) -> Comparison | None:
        """None if the store no longer has that version."""
        if not (payload := self.workspace.store.read(names.catalog(fingerprint))):
            return None
        images = images_of(stored := Catalog.from_bytes(payload))
        if provenance.source is None:
            return Comparison(fingerprint, "arrays", images, None)
        source = Source(**provenance.source | {"image_size": None})
        if source.path is None:  # A published dataset that doubledip downloads.
            return Comparison(fingerprint, source.name, images, frozenset())
        if not (today := self._today(source)):
            return Comparison(fingerprint, str(source.path), images, None)
        gone = images - images_of(today.catalog)
        if gone and today.catalog.splits and not source.test:
            # An image that is merely in another split now, or left out as a copy of one, is still there.
            today = self._today(source.model_copy(update={"split": "all"})) or today
            gone -= images_of(today.catalog)
        if gone and provenance.reader_version != READER_VERSION:
            gone = gone.difference(today.format1_rows(stored.shape))
            if gone == images:  # They are decoded in another way now, so no digest can match.
                return Comparison(fingerprint, str(source.path), images, None)
        return Comparison(fingerprint, str(source.path), images, gone)

    def _today(self, source: Source) -> Dataset | None:
        if source not in self.today and all(path.exists() for path in (source.path, source.test) if path):
            try:
                with self.workspace.cache_or_scratch() as folder:
                    self.today[source] = scan(source, folder, download=False, single_class_ok=True)
            except InputError as error:
                raise InputError(f"nothing was deleted, since a dataset cannot be checked: {error}") from None
        return self.today.get(source)
