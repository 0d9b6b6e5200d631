"""Keeping the workspace's own MLflow database usable after the workspace has moved.

MLflow records absolute artifact paths and its client cannot change them, so this is done in SQL.
"""

import contextlib
import sqlite3
from pathlib import Path

from doubledip.errors import InputError
from doubledip.storage.workspace import Workspace

#: The tag of experiments whose artifacts lie in the workspace.
EMBEDDED = "doubledip.embedded"
#: Where MLflow keeps those paths. Experiments come last, so that an interrupted move is noticed again.
PATHS = [
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("experiments", "artifact_location"),
]


def artifact_folder(workspace: Workspace, location: str) -> Path | None:
    """The path of an artifact location that lies in the workspace; None for any other."""
    inside = location.removeprefix(f"{workspace.artifacts.as_uri()}/")
    return None if inside == location else workspace.artifacts / inside


def follow_move(workspace: Workspace) -> None:
    """Point the artifacts of a moved or copied workspace at where they now lie. Refuse a damaged database."""
    if not (workspace.embedded and workspace.database.is_file()):
        return
    try:
        with contextlib.closing(sqlite3.connect(workspace.database, timeout=30)) as database, database:
            _move_paths(database, workspace)
    except sqlite3.DatabaseError as error:
        if "no such table" in str(error):
            return  # Another sweep is creating the schema.
        damaged = error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        remedy = (
            "it is damaged, so delete it, and `doubledip run` makes each sweep's runs again from the store"
            if damaged
            else "check its permissions and the free space on its disk"
        )
        raise InputError(f"{workspace.database}: {error}; {remedy}") from None


def _move_paths(database: sqlite3.Connection, workspace: Workspace) -> None:
    ours = (
        "SELECT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id) WHERE key = ?"
    )
    for (location,) in database.execute(ours, (EMBEDDED,)).fetchall():
        moved = f"{workspace.artifacts.as_uri()}/{Path(location).name}"
        if location != moved and not workspace.read_only:
            for table, column in PATHS:
                update = f"UPDATE {table} SET {column} = replace({column}, ?, ?) WHERE instr({column}, ?) = 1"
                database.execute(update, (location, moved, location))
