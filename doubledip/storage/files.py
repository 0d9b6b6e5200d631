"""The two kinds of place that a store can be: a folder on a disk or NFS, and a bucket on S3."""

import contextlib
import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO


class Folder:
    """An NFS client remembers for a minute that a file was missing, so a miss is checked before it counts."""

    def __init__(self, root: str) -> None:
        self.root = Path(root)

    @property
    def _team(self) -> bool:
        """The set-group-ID bit is how a folder is marked as belonging to a team."""
        return bool(self.root.stat().st_mode & stat.S_ISGID)

    def make_private(self, folders: Iterable[str]) -> None:
        """The root may be a mount point that others use too, so it is the folders in it that are closed."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in folders:
            close_to_others(self.root / folder, keep_group=self._team)

    def open(self, name: str) -> BinaryIO:
        try:
            return (self.root / name).open("rb")
        except FileNotFoundError:
            self._refresh(name)
            return (self.root / name).open("rb")

    def sizes(self, folder: str, *, deep: bool) -> dict[str, int]:
        """The size of each file in the folder, and with `deep` in its subfolders too."""
        found: dict[str, int] = {}
        self._refresh(folder)
        with _unless_gone(), os.scandir(self.root / folder) as entries:
            for entry in entries:
                name = f"{folder}/{entry.name}"
                if entry.is_dir():
                    found |= self.sizes(name, deep=True) if deep else {}
                    continue
                found[name] = 0  # A file that is being replaced has no size to ask for, but is there.
                with _unless_gone():
                    found[name] = entry.stat().st_size
        return found

    def put(self, name: str, *parts: bytes) -> None:
        path = self.root / name
        if not path.parent.is_dir():
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.root / Path(name).parts[0]).mkdir(mode=0o770 if self._team else 0o700, exist_ok=True)
            path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial, partial.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())

    def delete(self, name: str) -> None:
        with _unless_gone():
            (self.root / name).unlink()

    def delete_folder(self, folder: str) -> None:
        shutil.rmtree(self.root / folder, ignore_errors=True)

    def _refresh(self, name: str) -> None:
        """Opening a folder makes the NFS client ask the server whether its entries have changed."""
        with _unless_gone():
            for folder in reversed(Path(name).parents):
                os.scandir(self.root / folder).close()


class Bucket:
    def __init__(self, uri: str) -> None:
        self.uri = uri

    @cached_property
    def _root(self) -> tuple[Any, str]:
        from pyarrow import fs

        return fs.FileSystem.from_uri(self.uri)

    def open(self, name: str) -> BinaryIO:
        files, root = self._root
        return files.open_input_file(f"{root}/{name}")

    def sizes(self, folder: str, *, deep: bool) -> dict[str, int]:
        from pyarrow import fs

        files, root = self._root
        found = files.get_file_info(fs.FileSelector(f"{root}/{folder}", allow_not_found=True, recursive=deep))
        return {info.path.removeprefix(root).lstrip("/"): info.size for info in found if info.is_file}

    def put(self, name: str, *parts: bytes) -> None:
        files, root = self._root
        with files.open_output_stream(f"{root}/{name}", compression=None) as stream:
            stream.writelines(parts)

    def delete(self, name: str) -> None:
        files, root = self._root
        with contextlib.suppress(FileNotFoundError):
            files.delete_file(f"{root}/{name}")

    def delete_folder(self, folder: str) -> None:
        for name in self.sizes(folder, deep=True):
            self.delete(name)


def close_to_others(path: Path, *, keep_group: bool = False) -> None:
    """Take away other users' permissions on a file or folder, if it is this user's."""
    with contextlib.suppress(PermissionError, FileNotFoundError):
        path.chmod(path.stat().st_mode & ~(0o007 if keep_group else 0o077))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name beside `path`. What is made under it takes the place of `path` in one step."""
    partial = path.with_name(f".{uuid.uuid4().hex}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    """NFS says ESTALE for a file or folder that another machine has removed."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise
