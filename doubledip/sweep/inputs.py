"""The datasets, weights, backbones and users' code that a sweep names, identified by what they hold."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

from doubledip.data import BUILT_IN, Catalog, Dataset, Source, largest_size, scan
from doubledip.errors import InputError, suggest
from doubledip.models import catalog as backbones
from doubledip.models.file_format import to_bytes
from doubledip.pipeline.settings import TrialSettings
from doubledip.spec import code
from doubledip.storage import names
from doubledip.storage.store import Store
from doubledip.storage.workspace import Workspace
from doubledip.sweep.grid import Location, SweepFile
from doubledip.sweep.manifest import Manifest


@dataclass(frozen=True)
class Data:
    """A dataset as far as it is known: only its published counts, until it is downloaded."""

    name: str
    catalog: Catalog | None
    #: None where the pixels are not on this machine.
    dataset: Dataset | None = None

    @property
    def fingerprint(self) -> str:
        return self.catalog.fingerprint if self.catalog else self.name

    @property
    def records(self) -> int:
        return len(self.catalog.labels) if self.catalog else BUILT_IN[self.name].records

    @property
    def classes(self) -> tuple[str, ...]:
        return self.catalog.classes if self.catalog else tuple(map(str, range(BUILT_IN[self.name].classes)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.catalog.shape if self.catalog else BUILT_IN[self.name].shape


def dataset_label(settings: TrialSettings) -> str:
    """How the manifest lists a trial's dataset."""
    return f"{settings.dataset} {settings.image_size}"


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


class Inputs:
    """`stored`: the sweep came from the store. `fetch`: it is about to run, so its files must be here."""

    def __init__(
        self,
        sweep: SweepFile,
        workspace: Workspace,
        *,
        stored: bool,
        fetch: bool,
        earlier: Manifest | None = None,
    ) -> None:
        self.sweep, self.workspace, self.stored, self.fetch = sweep, workspace, stored, fetch
        self.earlier = earlier or Manifest.load(workspace.store, sweep.settings.name) or Manifest(sweep)
        self.manifest = replace(
            self.earlier, sweep=sweep, datasets={}, weights={}, code={}, rows=dict(self.earlier.rows)
        )
        self.datasets: dict[str, Data] = {}
        self._largest: dict[tuple[str, bool], int] = {}
        self._facts: dict[str, backbones.Facts] = {}
        self._catalogs: dict[str, Catalog | None] = {}
        self._own_weights: dict[str, bytes] = {}

    def check_names(self, trials: list[TrialSettings]) -> None:
        """A location under a misspelt name would be ignored in silence."""
        known = {
            "datasets": {*BUILT_IN, *(settings.dataset for settings in trials)},
            "weights": {*backbones.BUILT_IN, *(settings.backbone for settings in trials)},
        }
        for section, valid in known.items():
            for name in getattr(self.sweep.settings, section).keys() - valid:
                raise self.sweep.error(
                    f"{section}.{name}", f"the grid has no such name; {suggest(name, valid)}"
                )

    def data(self, settings: TrialSettings) -> Data:
        label = dataset_label(settings)
        if label not in self.datasets:
            try:
                self.datasets[label] = data = self._find_data(settings, self.earlier.datasets.get(label))
            except InputError as error:
                raise self.sweep.error("dataset", error) from None
            self.manifest.datasets[label] = data.fingerprint
        return self.datasets[label]

    def source(self, name: str, image_size: int | None) -> Source:
        location = self.sweep.settings.datasets.get(name, Location())
        typed = location.path or (None if name in BUILT_IN else name)
        path = self.sweep.path(typed) if typed else None
        options = self.sweep.settings.for_reading() | location.for_reading()
        test = self.sweep.path(location.test) if location.test else None
        return Source(name=name, path=path, test=test, image_size=image_size, **options)

    def _find_data(self, settings: TrialSettings, staged: str | None) -> Data:
        name, source = settings.dataset, self.source(settings.dataset, settings.image_size)
        remembered = self.stored_catalog(staged) if staged else None
        if remembered and source.path and not source.path.exists() and (self.stored or not self.fetch):
            return Data(name, remembered)
        if self.fetch:
            self.workspace.create()
        with self.workspace.cache_or_scratch() as cache:
            dataset = scan(source, cache, download=self.fetch and not self.stored)
        # A stored sweep means the images that were staged, whatever this machine has at that path.
        if remembered and (not dataset or (self.stored and dataset.catalog.fingerprint != staged)):
            return Data(name, remembered)
        return Data(name, dataset.catalog if dataset else None, dataset)

    def stored_catalog(self, fingerprint: str) -> Catalog | None:
        if fingerprint not in self._catalogs:
            payload = self.workspace.store.read(names.catalog(fingerprint))
            self._catalogs[fingerprint] = Catalog.from_bytes(payload) if payload else None
        return self._catalogs[fingerprint]

    def largest_size(self, settings: TrialSettings) -> int:
        data, shadow = self.data(settings), settings.threshold == "shadow"
        if (data.fingerprint, shadow) not in self._largest:
            size = (
                largest_size(data.catalog, shadow=shadow)
                if data.catalog
                else data.records // (4 if shadow else 2)
            )
            self._largest[data.fingerprint, shadow] = size
        return self._largest[data.fingerprint, shadow]

    def pin(self, typed: str) -> str:
        """A user's `FILE.py:NAME` by its content, which is read from the store if the file is not here."""
        if typed not in self.manifest.code:
            staged, path = self.earlier.code.get(typed), self.sweep.path(code.file_of(typed))
            if staged and self._use_staged(path):
                code.register(read_code(self.workspace.store, code.file_of(staged)))
                self.manifest.code[typed] = staged
            else:
                self.manifest.code[typed] = code.pin(typed, Path(self.sweep.folder))
        return self.manifest.code[typed]

    def backbone(self, typed: str) -> str:
        """The name by which `models` knows a backbone."""
        try:
            if code.is_reference(typed):
                return self.pin(typed)
            backbones.hub_id(typed)  # Refuses a misspelt name.
        except InputError as error:
            raise self.sweep.error("backbone", error) from None
        return typed

    def weights_file(self, backbone: str) -> Path | None:
        typed = self.sweep.settings.weights.get(backbone)
        return self.sweep.path(typed) if typed else None

    def weights(self, backbone: str) -> str:
        """The store name of the backbone's pretrained weights."""
        if backbone not in self.manifest.weights:
            self.manifest.weights[backbone] = self._name_weights(backbone)
        return self.manifest.weights[backbone]

    def _name_weights(self, typed: str) -> str:
        name, file, staged = self.backbone(typed), self.weights_file(typed), self.earlier.weights.get(typed)
        if file is None and not code.is_reference(typed):
            return names.weights(name, backbones.hub_id(name))
        if staged and self._use_staged(file or self.sweep.path(code.file_of(typed))):
            return staged
        if file is None:  # A user's backbone has the weights that its function gives it.
            return names.weights(name, hashlib.sha256(self.read_weights(typed)).hexdigest())
        if not file.is_file():
            raise self.sweep.error(f"weights.{typed}", f"{file} is not a file; correct the path")
        return names.weights(name, file_digest(file))

    def read_weights(self, typed: str) -> bytes:
        """The backbone's pretrained weights as the store keeps them. This may download them."""
        if typed not in self._own_weights:
            from doubledip.models.weights import fetch_weights

            name, file = self.backbone(typed), self.weights_file(typed)
            try:
                payload = to_bytes(fetch_weights(name, file))
            except InputError as error:
                raise self.sweep.error(f"weights.{typed}" if file else "backbone", error) from None
            if not code.is_reference(typed):
                return payload
            self._own_weights[typed] = payload  # What is staged must be what was named.
        return self._own_weights[typed]

    def facts(self, settings: TrialSettings) -> backbones.Facts:
        """Those of a backbone that is not built in are kept in the store, since finding them takes torch."""
        name = self.backbone(settings.backbone)
        if name in backbones.BUILT_IN:
            return backbones.BUILT_IN[name]
        resolution = (
            settings.resolution or max(self.data(settings).shape) if code.is_reference(name) else None
        )
        if (stored := names.facts(name, resolution)) not in self._facts:
            if kept := self.workspace.store.read_json(stored):
                self._facts[stored] = backbones.Facts(**kept)
            else:
                self._facts[stored] = self._measure(name, resolution, stored)
        return self._facts[stored]

    def _measure(self, name: str, resolution: int | None, stored: str) -> backbones.Facts:
        from doubledip.models.measure import measure

        try:
            facts = measure(name, resolution)
        except InputError as error:
            raise self.sweep.error("backbone", error) from None
        if self.fetch:
            self.workspace.create()
            self.workspace.store.open(create=True)
            self.workspace.store.write_json(stored, facts.model_dump(mode="json"))
        return facts

    def _use_staged(self, path: Path) -> bool:
        """Whether the store's copy stands in for a file: in a stored sweep, or if the file is gone."""
        return self.stored or not (self.fetch or path.is_file())


def read_code(store: Store, file: str) -> code.UserFile:
    return code.UserFile(**json.loads(store.require(names.code(file))))
