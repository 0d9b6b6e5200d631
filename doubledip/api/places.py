"""The options that tell every verb where the user's work lies."""

from typing import TypedDict

from doubledip.storage.workspace import PathLike, Workspace
from doubledip.tracking.database import follow_move


class Places(TypedDict, total=False):
    #: The workspace folder. Default: `DOUBLEDIP_HOME`, or `./doubledip-runs`.
    home: PathLike | None
    #: A store on NFS or S3. Default: `DOUBLEDIP_STORE`, or the workspace's own.
    store: PathLike | None
    #: An MLflow server. Default: `MLFLOW_TRACKING_URI`, or the workspace's own database.
    tracking_uri: str | None


def open_workspace(places: Places) -> Workspace:
    workspace = Workspace(**places)
    if workspace.exists and not workspace.read_only:
        workspace.create()  # A copy of a workspace may have lost its permissions.
    follow_move(workspace)
    return workspace
