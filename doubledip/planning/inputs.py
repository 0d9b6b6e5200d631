"""The datasets, weights and backbones that a sweep names, identified by what they hold."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from doubledip.data import BUILT_IN, Catalog, Dataset, Source, largest_size, scan
from doubledip.errors import InputError, suggest
from doubledip.keys import key
from doubledip.models import catalog as backbones
from doubledip.planning.locate import Manifest
from doubledip.storage.workspace import Workspace
from doubledip.sweep.grid import SweepFile
from doubledip.sweep.spec import Cell, Location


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


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


class Inputs:
    """`stored`: the sweep came from the store. `fetch`: it is about to run, so its files must be here."""

    def __init__(self, sweep: SweepFile, workspace: Workspace, *, stored: bool, fetch: bool) -> None:
        self.sweep, self.workspace, self.stored, self.fetch = sweep, workspace, stored, fetch
        self.earlier = Manifest.load(workspace.store, sweep.settings.name) or Manifest(sweep)
        self.manifest = Manifest(sweep)
        self.datasets: dict[str, Data] = {}
        self._largest: dict[tuple[str, bool], int] = {}
        self._facts: dict[str, backbones.Facts] = {}

    def check_names(self, cells: list[Cell]) -> None:
        """A location under a misspelt name would be ignored in silence."""
        known = {
            "datasets": {*BUILT_IN, *(cell.dataset for cell in cells)},
            "weights": {*backbones.BUILT_IN, *(cell.backbone for cell in cells)},
        }
        for section, names in known.items():
            for name in getattr(self.sweep.settings, section).keys() - names:
                raise self.sweep.error(
                    f"{section}.{name}", f"the grid has no such name; {suggest(name, names)}"
                )

    def data(self, cell: Cell) -> Data:
        label = f"{cell.dataset} {cell.image_size}"
        if label not in self.datasets:
            try:
                self.datasets[label] = data = self._find_data(cell, self.earlier.datasets.get(label))
            except InputError as error:
                raise self.sweep.error("dataset", error) from None
            self.manifest.datasets[label] = data.fingerprint
        return self.datasets[label]

    def _find_data(self, cell: Cell, staged: str | None) -> Data:
        name = cell.dataset
        location = self.sweep.settings.datasets.get(name, Location())
        typed = location.path or (None if name in BUILT_IN else name)
        path = self.sweep.path(typed) if typed else None
        payload = self.workspace.store.read(f"catalogs/{staged}") if staged else None
        remembered = Catalog.from_bytes(payload) if payload else None
        if remembered and path and not path.exists() and (self.stored or not self.fetch):
            return Data(name, remembered)
        options = location.model_dump(exclude={"path"}, exclude_none=True)
        source = Source(name=name, path=path, image_size=cell.image_size, **options)
        self.workspace.create()
        dataset = scan(source, self.workspace.cache, download=self.fetch and not self.stored)
        # A stored sweep means the images that were staged, whatever this machine has at that path.
        if remembered and (not dataset or (self.stored and dataset.catalog.fingerprint != staged)):
            return Data(name, remembered)
        return Data(name, dataset.catalog if dataset else None, dataset)

    def largest_size(self, cell: Cell) -> int:
        data, shadow = self.data(cell), cell.threshold == "shadow"
        if (data.fingerprint, shadow) not in self._largest:
            size = (
                largest_size(data.catalog, shadow=shadow)
                if data.catalog
                else data.records // (4 if shadow else 2)
            )
            self._largest[data.fingerprint, shadow] = size
        return self._largest[data.fingerprint, shadow]

    def weights_file(self, backbone: str) -> Path | None:
        typed = self.sweep.settings.weights.get(backbone)
        return self.sweep.path(typed) if typed else None

    def weights(self, backbone: str) -> str:
        """The store name of the backbone's pretrained weights."""
        if backbone not in self.manifest.weights:
            file, staged = self.weights_file(backbone), self.earlier.weights.get(backbone)
            if file is None:
                name = f"weights/{key(backbone, backbones.hub_id(backbone))}"
            elif staged and (self.stored or not (self.fetch or file.is_file())):
                name = staged
            elif file.is_file():
                name = f"weights/{key(backbone, file_digest(file))}"
            else:
                raise self.sweep.error(f"weights.{backbone}", f"{file} is not a file; correct the path")
            self.manifest.weights[backbone] = name
        return self.manifest.weights[backbone]

    def facts(self, backbone: str) -> backbones.Facts:
        """Kept on disk for `timm/` names, since working them out imports torch."""
        if backbone not in self._facts:
            name = f"facts/{key(backbone)}"
            kept = self.workspace.store.read_json(name) if backbone not in backbones.BUILT_IN else None
            try:
                self._facts[backbone] = backbones.Facts(**kept) if kept else backbones.facts(backbone)
            except InputError as error:
                raise self.sweep.error("backbone", error) from None
            if self.fetch and not kept and backbone not in backbones.BUILT_IN:
                self.workspace.create()
                self.workspace.store.write_json(name, self._facts[backbone].model_dump(mode="json"))
        return self._facts[backbone]
