"""Where a user's work lies: the workspace folder, the store and the tracking server."""

import os
from pathlib import Path

from doubledip.errors import InputError
from doubledip.storage.store import Store

PathLike = str | os.PathLike[str]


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
        own = f"sqlite:///{self.database}"
        self.tracking_uri = tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or own
        #: Whether MLflow's database is this workspace's own.
        self.embedded = self.tracking_uri.startswith("sqlite:///") and self.database == (
            Path(self.tracking_uri.removeprefix("sqlite:///")).resolve()
        )
        if "://" not in self.tracking_uri.replace("databricks", "://") or self.tracking_uri.startswith(
            "file:"
        ):
            raise InputError(
                f"--tracking-uri: {self.tracking_uri} is not a server or a database; "
                "use http://HOST:PORT or sqlite:///FILE"
            )

    def create(self) -> None:
        """The workspace is as sensitive as the data: only its owner may read it, and git ignores it."""
        if self.home.is_dir():
            return
        try:
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.home / ".gitignore").write_text("*\n")
        except OSError as error:
            raise InputError(
                f"--home: {self.home} cannot be made: {error.strerror}; choose another"
            ) from None
