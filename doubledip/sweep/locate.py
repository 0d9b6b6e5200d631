"""Find the sweep that a user names: a file, a dict, a shipped sweep, or one that the store remembers."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from doubledip.errors import InputError, suggest
from doubledip.spec.document import plain
from doubledip.storage.store import Store
from doubledip.storage.workspace import PathLike
from doubledip.sweep.grid import SweepFile, shipped_sweeps
from doubledip.sweep.manifest import Manifest

#: Before a name, this means the stored sweep even if a file has that name.
STORED = "stored:"
SweepLike = PathLike | Mapping[str, Any]


def locate(sweep: SweepLike, store: Store) -> tuple[SweepFile, bool]:
    """The sweep, and whether it came from the store."""
    if isinstance(sweep, Mapping):
        return SweepFile.of(plain(sweep), name="sweep", shown_as="sweep", folder=Path.cwd()), False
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
