"""Find the sweep that a user names: a file, a shipped sweep, or one that the store remembers."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from doubledip.errors import InputError, suggest
from doubledip.keys import key
from doubledip.storage.store import Store
from doubledip.storage.workspace import PathLike
from doubledip.sweep.grid import SweepFile, shipped_sweeps

STORED = "stored:"


@dataclass(frozen=True)
class Manifest:
    """A sweep as it was last started, with what its paths held, for machines that lack those files."""

    sweep: SweepFile
    datasets: dict[str, str] = field(default_factory=dict)
    weights: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, store: Store, name: str) -> "Manifest | None":
        stored: dict[str, Any] | None = store.read_json(f"sweeps/{key(name)}")
        return cls(SweepFile(**stored["sweep"]), stored["datasets"], stored["weights"]) if stored else None

    def save(self, store: Store) -> None:
        store.write_json(f"sweeps/{key(self.sweep.settings.name)}", asdict(self))


def locate(sweep: PathLike, store: Store) -> tuple[SweepFile, bool]:
    """The sweep, and whether it came from the store."""
    typed, shipped = os.fspath(sweep), shipped_sweeps()
    path = Path(typed).expanduser()
    if path.is_file():
        return SweepFile.read(path, shown_as=typed, folder=path.absolute().parent), False
    if file := shipped.get(typed.removesuffix(".yaml")):
        return SweepFile.read(file, shown_as=typed, folder=Path.cwd()), False
    if manifest := Manifest.load(store, typed.removeprefix(STORED)):
        return manifest.sweep, True
    nearby = [str(file) for file in path.parent.glob("*.y*ml")]
    raise InputError(f"{typed}: there is no such sweep file or sweep; {suggest(typed, [*shipped, *nearby])}")
