"""What the store remembers of a sweep from the times that it was started."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from doubledip.storage import names
from doubledip.storage.store import Store
from doubledip.sweep.grid import SweepFile
from doubledip.sweep.provenance import Provenance


@dataclass(frozen=True)
class Manifest:
    #: The sweep as it was last started, `--set` included.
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
    #: The sweep without `--set`. Format 1 did not keep it.
    written: SweepFile | None = None
    #: Each version of a dataset that the sweep has ever been started on, by its fingerprint.
    provenance: dict[str, Provenance] = field(default_factory=dict)
    #: The tracking servers that it has been started with.
    servers: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, store: Store, name: str) -> "Manifest | None":
        return cls.read(store, names.sweep(name))

    @classmethod
    def read(cls, store: Store, blob: str) -> "Manifest | None":
        if not (stored := store.read_json(blob)):
            return None
        stored.setdefault("format1_datasets", stored["datasets"])
        stored["written"] = SweepFile(**written) if (written := stored.get("written")) else None
        stored["provenance"] = {key: Provenance(**each) for key, each in stored.get("provenance", {}).items()}
        return cls(SweepFile(**stored.pop("sweep")), **stored)

    @property
    def name(self) -> str:
        return self.sweep.settings.name

    @property
    def file(self) -> Path | None:
        """The user's file that the sweep came from, if it is on this machine."""
        path = Path(self.sweep.folder, Path(self.sweep.file).name)
        return path.resolve() if path.is_file() else None

    def displaces(self, earlier: "Manifest") -> bool:
        """Whether `earlier` came from another file, which has the same name and is still there."""
        return earlier.file not in (None, self.file)

    def save(self, store: Store, earlier: "Manifest") -> None:
        """What `earlier` knew stays known, since a sweep is often started with only a part of its grid."""
        if self.displaces(earlier):
            store.write_json(names.displaced_sweep(self.name, str(earlier.file)), asdict(earlier))
        merged, own = self, names.displaced_sweep(self.name, str(self.file))
        for before in filter(None, (Manifest.read(store, own), earlier)):
            merged = replace(
                merged,
                datasets=before.datasets | merged.datasets,
                weights=before.weights | merged.weights,
                code=before.code | merged.code,
            )
        store.write_json(names.sweep(self.name), asdict(merged))
        store.delete(own)
