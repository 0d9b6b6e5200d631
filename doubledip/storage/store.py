"""The store: named blobs on a disk, NFS or S3, written atomically and checked when read."""

import contextlib
import errno
import json
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from doubledip.errors import InputError
from doubledip.storage import blobs, names
from doubledip.storage.files import Bucket, Folder

FORMAT = 1
STAMP = "format.json"
#: A read that overlaps a write looks damaged on S3 and raises ESTALE on NFS, so it is tried after each pause.
PAUSES = (0.0, 0.02, 0.1, 0.3)
T = TypeVar("T")


class Store:
    def __init__(self, location: str | Path) -> None:
        self.remote = "://" in str(location)
        self.location = str(location if self.remote else Path(location).expanduser().absolute())
        self.files = Bucket(self.location) if self.remote else Folder(self.location)
        self._damaged: list[str] = []

    def open(self, *, create: bool) -> None:
        """Refuse a store that is out of reach or of a later format; stamp a new one."""
        try:
            found = self.format()
            if found not in (None, FORMAT):
                raise InputError(
                    f"{self.location}: the store has format {found}, not {FORMAT}; upgrade doubledip"
                )
            if create and isinstance(self.files, Folder):
                self.files.make_private(names.FOLDERS)
            if create and found is None:
                self.files.put(STAMP, json.dumps({"format": FORMAT}).encode())
        except (OSError, ValueError) as error:
            raise self.unusable(error) from None

    def unusable(self, error: Exception) -> InputError:
        remedy = "check its free space, its permissions, and --store or --home"
        return InputError(f"{self.location}: the store cannot be used: {error}; {remedy}")

    def format(self) -> int | None:
        try:
            with self.files.open(STAMP) as file:
                return json.loads(file.read())["format"]
        except FileNotFoundError:
            return None
        except json.JSONDecodeError:
            self._damaged.append(STAMP)
            return None

    def take_reports(self) -> list[str]:
        """A line for each blob that has failed its check since the last call."""
        damaged, self._damaged = self._damaged, []
        return [f"{self.location}/{name} is truncated or damaged; it counts as not done" for name in damaged]

    def write(self, name: str, payload: bytes) -> str:
        """Returns the payload's digest."""
        return blobs.write(self.files, name, payload).hex()

    def read(self, name: str) -> bytes | None:
        """None if the blob is missing or damaged."""
        return self._get(name, whole=True)

    def require(self, name: str) -> bytes:
        if (payload := self.read(name)) is None:
            raise FileNotFoundError(
                f"{name} is missing or damaged in the store; `doubledip resume` makes it again"
            )
        return payload

    def digest(self, name: str) -> str | None:
        """The digest of a blob that has its full length, without reading it."""
        digest = self._get(name, whole=False)
        return digest.hex() if digest else None

    def write_json(self, name: str, value: object) -> None:
        self.write(name, json.dumps(value).encode())

    def read_json(self, name: str) -> Any:
        payload = self.read(name)
        return None if payload is None else json.loads(payload)

    def delete(self, name: str) -> None:
        blobs.delete(self.files, name)

    def delete_folder(self, folder: str) -> None:
        self.files.delete_folder(folder)

    def discard_damaged(self) -> None:
        """Delete the blobs that readers have found damaged, if they still are, so that they are made again.

        `digest` cannot see a changed byte, and would go on counting such a blob as done.
        """
        for note in self.names(names.DAMAGED):
            if (name := self.read_json(note)) and self.read(name) is None:
                self.delete(name)
            self.delete(note)

    def share(self, name: str, copy: Path) -> bool:
        """Keep only once what a blob has in common with a file, and return whether that was possible."""
        if isinstance(self.files, Folder) and (payload := self.read(name)):
            with contextlib.suppress(OSError):  # They are on two disks, or this one has no hard links.
                blobs.share(self.files, name, payload, copy)
                return True
        return False

    def unshared(self, name: str) -> bool:
        """Whether a blob on a disk has no file in common with a copy."""
        return not Path(self.location, name + blobs.SHARED).exists()

    def names(self, folder: str) -> set[str]:
        """The blobs in a folder. Files with a dot before their name are still being written."""
        found = self.files.sizes(folder, deep=False)
        return {name for name in found if "/." not in name and not name.endswith(blobs.SHARED)}

    def collect(self, folder: str, names: Iterable[str], get: Callable[[str], T | None]) -> dict[str, T]:
        """`get` for each of `names` that `folder` holds intact. Many names share one listing."""
        wanted = set(names)
        present = list(wanted & self.names(folder) if len(wanted) > 32 else wanted)
        with ThreadPoolExecutor(16) as pool:
            values = (pool.map if self.remote else map)(get, present)
            return {name: value for name, value in zip(present, values, strict=True) if value is not None}

    def read_folders(self, folders: Iterable[str]) -> dict[str, list[Any]]:
        """The JSON values in each folder, in the order of their names."""

        def read(folder: str) -> tuple[str, list[Any]]:
            return folder, [value for name in sorted(self.names(folder)) if (value := self.read_json(name))]

        with ThreadPoolExecutor(16) as pool:
            return dict((pool.map if self.remote else map)(read, folders))

    def _get(self, name: str, *, whole: bool) -> bytes | None:
        for pause in PAUSES:
            time.sleep(pause)
            try:
                if (found := blobs.read(self.files, name, whole=whole)) is not None:
                    return found
            except FileNotFoundError:
                return None
            except OSError as error:
                if error.errno != errno.ESTALE or pause == PAUSES[-1]:
                    raise
        self._damaged.append(name)
        if whole and not name.startswith((names.DAMAGED, names.LEASES)):
            with contextlib.suppress(OSError):  # The store may be read-only.
                self.write_json(names.damage_note(name), name)
        return None
