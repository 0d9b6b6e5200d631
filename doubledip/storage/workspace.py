"""Where a user's work lies: the workspace folder, the store and the tracking server."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from doubledip.errors import InputError
from doubledip.storage.files import close_to_others
from doubledip.storage.store import STAMP, Store

PathLike = str | os.PathLike[str]

#: All that doubledip puts into a workspace.
ENTRIES = ("store", "cache", "artifacts", "mlflow.db", "mlflow.db-journal", "ui.log", ".mlflow.lock")


class Workspace:
    def __init__(
        self, home: PathLike | None = None, store: PathLike | None = None, tracking_uri: str | None = None
    ) -> None:
        self.home = Path(home or os.environ.get("DOUBLEDIP_HOME") or "doubledip-runs").expanduser().resolve()
        self.named_store = store or os.environ.get("DOUBLEDIP_STORE")
        self.store = Store(os.fspath(self.named_store or self.home / "store"))
        self.cache = self.home / "cache"
        self.database = self.home / "mlflow.db"
        self.artifacts = self.home / "artifacts"
        #: The URI of the workspace's own database. Two characters of a path would mean something else in it.
        self.own_uri = "sqlite:///" + str(self.database).replace("%", "%25").replace("?", "%3F")
        self.tracking_uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or self.own_uri
        #: Whether MLflow's database is this workspace's own.
        self.embedded = self.tracking_uri.startswith("sqlite:///") and self.database == (
            Path(unquote(self.tracking_uri.removeprefix("sqlite:///"))).resolve()
        )
        if "://" not in self.tracking_uri.replace("databricks", "://") or self.tracking_uri.startswith(
            "file:"
        ):
            raise InputError(
                f"--tracking-uri: {self.tracking_uri} is not a server or a database; "
                "use http://HOST:PORT or sqlite:///FILE"
            )

    @property
    def server(self) -> str | None:
        """The tracking URI without its password; None for the workspace's own database."""
        return None if self.embedded else re.sub(r"//[^/]*@", "//", self.tracking_uri)

    @property
    def exists(self) -> bool:
        return self.database.is_file() or (self.home / "store" / STAMP).is_file()

    @property
    def read_only(self) -> bool:
        return self.home.is_dir() and not os.access(self.home, os.W_OK)

    def create(self) -> None:
        """The workspace is as sensitive as the data: only its owner may read it, and git ignores it."""
        if self.read_only:
            raise InputError(f"--home: {self.home} is read-only; make it writable, or work on a copy")
        try:
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            for folder in (self.cache, self.artifacts, *([] if self.named_store else [self.home / "store"])):
                folder.mkdir(mode=0o700, exist_ok=True)
            found = {entry.name for entry in self.home.iterdir()} - {".gitignore"}
            for name in found & set(ENTRIES):
                close_to_others(self.home / name)
            # A folder with other files in it, such as a project's own, stays open and in git.
            if alone := found <= set(ENTRIES):
                close_to_others(self.home)
            if not (ignore := self.home / ".gitignore").exists():
                ignore.write_text("*\n" if alone else "".join(f"/{name}\n" for name in ENTRIES))
        except OSError as error:
            raise InputError(
                f"--home: {self.home} cannot be made: {error.strerror}; choose another"
            ) from None

    @contextlib.contextmanager
    def cache_or_scratch(self) -> Iterator[Path]:
        """The cache, if there is one. Only looking at data or at a sweep makes no workspace."""
        with tempfile.TemporaryDirectory() as scratch:
            yield self.cache if self.cache.is_dir() else Path(scratch)
