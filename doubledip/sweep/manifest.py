"""What the store remembers of a sweep from the last time that it was started."""

from dataclasses import asdict, dataclass, field
from typing import Any

from doubledip.storage import names
from doubledip.storage.store import Store
from doubledip.sweep.grid import SweepFile


@dataclass(frozen=True)
class Manifest:
    sweep: SweepFile
    #: What the sweep's paths held, for machines that lack those files: fingerprints, store names of weights,
    #: and pinned references to users' code.
    datasets: dict[str, str] = field(default_factory=dict)
    weights: dict[str, str] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)
    #: Where each of its rows was stored; see `history`.
    rows: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    #: `datasets`, as it was when a release that wrote format 1 last started the sweep; see `format1`.
    format1_datasets: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, store: Store, name: str) -> "Manifest | None":
        if not (stored := store.read_json(names.sweep(name))):
            return None
        stored.setdefault("format1_datasets", stored["datasets"])
        return cls(SweepFile(**stored.pop("sweep")), **stored)

    def save(self, store: Store) -> None:
        store.write_json(names.sweep(self.sweep.settings.name), asdict(self))
