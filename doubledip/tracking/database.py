"""Keeping the workspace's own MLflow database usable after the workspace has moved.

MLflow records absolute artifact paths and its client cannot change them, so this is done in SQL.
"""

import contextlib
import sqlite3
from pathlib import Path

from doubledip.storage.workspace import Workspace

#: The tag of experiments whose artifacts lie in the workspace.
EMBEDDED = "doubledip.embedded"
#: Where MLflow keeps those paths. Experiments come last, so that an interrupted move is noticed again.
PATHS = {"runs": "artifact_uri", "experiments": "artifact_location"}


def follow_move(workspace: Workspace) -> None:
    """Point the artifacts of a moved or copied workspace at where they now lie."""
    if not (workspace.embedded and workspace.database.is_file()):
        return
    ours = (
        "SELECT artifact_location FROM experiments JOIN experiment_tags USING (experiment_id) WHERE key = ?"
    )
    with contextlib.closing(sqlite3.connect(workspace.database, timeout=30)) as database, database:
        try:
            locations = database.execute(ours, (EMBEDDED,)).fetchall()
        except sqlite3.OperationalError as error:
            if "no such" not in str(error):
                raise
            return  # Another sweep is creating the schema.
        for (location,) in locations:
            if location != (moved := f"{workspace.artifacts.as_uri()}/{Path(location).name}"):
                for table, column in PATHS.items():
                    update = (
                        f"UPDATE {table} SET {column} = replace({column}, ?, ?) WHERE instr({column}, ?) = 1"
                    )
                    database.execute(update, (location, moved, location))
