"""The store: named blobs on a disk, NFS or S3, written atomically and checked when read."""

import contextlib
import hashlib
import json
import os
import shutil
import struct
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from doubledip.errors import InputError

FORMAT = 1
STAMP = "format.json"
#: Before each blob: its length and the first half of its SHA-256.
HEADER = struct.Struct("<Q16s")
T = TypeVar("T")


class Store:
    def __init__(self, location: str | Path) -> None:
        self.remote = "://" in str(location)
        self.location = str(location if self.remote else Path(location).expanduser().absolute())
        self._damaged: list[str] = []

    @cached_property
    def _root(self) -> tuple[Any, str]:
        from pyarrow import fs

        return fs.FileSystem.from_uri(self.location) if self.remote else (fs.LocalFileSystem(), self.location)

    def open(self, *, create: bool) -> None:
        """Refuse a store that is out of reach or of a later format; stamp a new one."""
        try:
            if create and not self.remote:
                Path(self.location).mkdir(mode=0o700, parents=True, exist_ok=True)
            found = self.format()
            if found is None and create:
                self._put(STAMP, json.dumps({"format": FORMAT}).encode())
        except (OSError, ValueError) as error:
            raise self.unusable(error) from None
        if found not in (None, FORMAT):
            raise InputError(
                f"{self.location}: the store has format {found}, not {FORMAT}; upgrade doubledip"
            )

    def unusable(self, error: Exception) -> InputError:
        remedy = "check its free space, its permissions, and --store or --home"
        return InputError(f"{self.location}: the store cannot be used: {error}; {remedy}")

    def format(self) -> int | None:
        files, root = self._root
        try:
            with files.open_input_stream(f"{root}/{STAMP}") as stream:
                return json.loads(stream.read())["format"]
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
        digest = hashlib.sha256(payload).digest()[:16]
        self._put(name, HEADER.pack(len(payload), digest), payload)
        return digest.hex()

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
        files, root = self._root
        with contextlib.suppress(FileNotFoundError):
            files.delete_file(f"{root}/{name}")

    def delete_folder(self, folder: str) -> None:
        for name in self.names(folder):
            self.delete(name)
        if not self.remote:
            shutil.rmtree(Path(self.location, folder), ignore_errors=True)

    def names(self, folder: str) -> set[str]:
        from pyarrow import fs

        files, root = self._root
        found = files.get_file_info(fs.FileSelector(f"{root}/{folder}", allow_not_found=True))
        return {f"{folder}/{info.base_name}" for info in found if info.is_file and info.base_name[0] != "."}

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
        files, root = self._root
        try:
            with files.open_input_file(f"{root}/{name}") as file:
                length, digest = HEADER.unpack(file.read(HEADER.size).ljust(HEADER.size, b"\xff"))
                if file.size() == HEADER.size + length:
                    if not whole:
                        return digest
                    payload = file.read(length)
                    if hashlib.sha256(payload).digest()[:16] == digest:
                        return payload
                    # A check of the length alone would go on trusting it.
                    self.delete(name)
        except FileNotFoundError:
            return None
        self._damaged.append(name)
        return None

    def _put(self, name: str, *parts: bytes) -> None:
        if self.remote:
            files, root = self._root
            with files.open_output_stream(f"{root}/{name}", compression=None) as stream:
                stream.writelines(parts)
            return
        path = Path(self.location, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4().hex}")
        try:
            with partial.open("wb") as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
