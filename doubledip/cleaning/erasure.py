"""What is to be deleted from MLflow, in a form that can wait in the store until its server is named."""

from dataclasses import dataclass, field, fields

from doubledip.storage import names
from doubledip.storage.store import Store


@dataclass(frozen=True)
class Erasure:
    #: The sweeps in whose experiments to look, and those of them that are deleted whole.
    sweeps: set[str] = field(default_factory=set)
    whole: set[str] = field(default_factory=set)
    #: The digests of the models that are deleted from the store.
    unneeded: set[str] = field(default_factory=set)
    #: The digests of models and fingerprints of data whose runs go even if they are in the registry.
    withdrawn: set[str] = field(default_factory=set)
    #: The ids of runs that belong to no sweep.
    runs: set[str] = field(default_factory=set)

    def __or__(self, other: "Erasure") -> "Erasure":
        return Erasure(*(getattr(self, each.name) | getattr(other, each.name) for each in fields(self)))

    def __bool__(self) -> bool:
        return bool(self.whole or self.unneeded or self.withdrawn or self.runs)

    def save(self, store: Store, server: str) -> None:
        store.write_json(names.erasure(server), [server, *(sorted(each) for each in vars(self).values())])


def waiting_erasures(store: Store) -> dict[str, Erasure]:
    """By their server."""
    (stored,) = store.read_folders([names.ERASURES]).values()
    return {server: Erasure(*map(set, parts)) for server, *parts in stored}
