"""How one blob lies in a file: a header with its length and checksum, and then its payload.

The weights that MLflow gets end with the same bytes as their blob. So that a disk holds those bytes once,
the blob's file can stop before them. It then takes them from a hard link to MLflow's file.
"""

import contextlib
import hashlib
import os
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from doubledip.storage.files import Bucket, Folder, replacing

#: The payload's length, and the first half of its SHA-256.
HEADER = struct.Struct("<Q16s")
#: The hard link has the blob's name with this suffix.
SHARED = ".shared"


def write(files: Folder | Bucket, name: str, payload: bytes) -> bytes:
    """Returns the payload's digest."""
    digest = _digest(payload)
    files.put(name, HEADER.pack(len(payload), digest), payload)
    _unshare(files, name)
    return digest


def read(files: Folder | Bucket, name: str, *, whole: bool) -> bytes | None:
    """The payload, or without `whole` only its digest. None if the blob fails its check."""
    with contextlib.ExitStack() as stack:
        parts = [file := stack.enter_context(files.open(name))]
        if (size := _size(file)) < HEADER.size:
            return None
        length, digest = HEADER.unpack(file.read(HEADER.size).ljust(HEADER.size))
        if lacking := HEADER.size + length - size:
            try:
                parts.append(shared := stack.enter_context(files.open(name + SHARED)))
            except FileNotFoundError:
                return None
            if not 0 < lacking <= (shared_size := _size(shared)):
                return None
            shared.seek(shared_size - lacking)
        if not whole:
            return digest
        payload = b"".join([part.read() for part in parts])
    return payload if _digest(payload) == digest else None


def delete(files: Folder | Bucket, name: str) -> None:
    _unshare(files, name)
    files.delete(name)


def share(files: Folder, name: str, payload: bytes, copy: Path) -> None:
    """Let the blob, which holds `payload`, and the file `copy` keep their common end once."""
    content, shared = copy.read_bytes(), files.root / (name + SHARED)
    if not shared.exists():
        shared.hardlink_to(copy)
        own = payload[: len(payload) - _common_end(payload, content)]
        written = (files.root / name).stat().st_mtime_ns
        files.put(name, HEADER.pack(len(payload), _digest(payload)), own)
        os.utime(files.root / name, ns=(written, written))  # Its payload is as old as it was.
    elif shared.read_bytes() == content:
        with replacing(copy) as partial:
            partial.hardlink_to(shared)


def _unshare(files: Folder | Bucket, name: str) -> None:
    if isinstance(files, Folder):
        files.delete(name + SHARED)


def _digest(payload: bytes) -> bytes:
    return hashlib.sha256(payload).digest()[:16]


def _size(file: BinaryIO) -> int:
    """This leaves the file at its start."""
    file.seek(0, os.SEEK_END)
    size = file.tell()
    file.seek(0)
    return size


def _common_end(first: bytes, second: bytes) -> int:
    """How many bytes at their ends are the same."""
    count = min(len(first), len(second))
    differs = np.frombuffer(first, np.uint8)[::-1][:count] != np.frombuffer(second, np.uint8)[::-1][:count]
    return int(differs.argmax()) if differs.any() else count
