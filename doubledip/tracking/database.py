"""The workspace's own SQLite file, read directly: importing MLflow takes seconds."""

import contextlib
import sqlite3
from pathlib import Path

from doubledip.storage.workspace import Workspace
from doubledip.tracking.entries import CONTENT, ROW, Run

#: Where MLflow keeps absolute paths.
PATHS = {"experiments": "artifact_location", "runs": "artifact_uri"}


def _query(workspace: Workspace, sql: str, *values: object) -> list[tuple]:
    if not workspace.database.is_file():
        return []
    with contextlib.closing(sqlite3.connect(workspace.database, timeout=30)) as connection, connection:
        try:
            return connection.execute(sql, values).fetchall()
        except sqlite3.OperationalError as error:
            if "no such" not in str(error):
                raise
            return []  # Another sweep is creating the schema.


def find_runs(workspace: Workspace, sweep: str) -> dict[str, Run]:
    found = _query(
        workspace,
        """SELECT r.value, runs.run_uuid, c.value, runs.status = 'RUNNING' FROM runs
        JOIN experiments e ON e.experiment_id = runs.experiment_id
        JOIN tags r ON r.run_uuid = runs.run_uuid AND r.key = ?
        LEFT JOIN tags c ON c.run_uuid = runs.run_uuid AND c.key = ?
        WHERE e.name = ? AND e.lifecycle_stage = 'active' AND runs.lifecycle_stage = 'active'""",
        ROW,
        CONTENT,
        sweep,
    )
    return {row: Run(*rest) for row, *rest in found}


def follow_move(workspace: Workspace) -> None:
    """Point the artifacts of a moved or copied workspace at where they now lie."""
    here = workspace.artifacts.as_uri()
    ours = "SELECT experiment_id FROM experiment_tags WHERE key = 'doubledip.embedded'"
    for (location,) in _query(
        workspace, f"SELECT artifact_location FROM experiments WHERE experiment_id IN ({ours})"
    ):
        if location != (moved := f"{here}/{Path(location).name}"):
            for table, column in reversed(PATHS.items()):
                update = f"UPDATE {table} SET {column} = replace({column}, ?, ?) WHERE instr({column}, ?) = 1"
                _query(workspace, update, location, moved, location)


def latest_experiment(workspace: Workspace) -> int | None:
    sql = "SELECT experiment_id FROM runs WHERE lifecycle_stage = 'active' ORDER BY start_time DESC LIMIT 1"
    return next((experiment for (experiment,) in _query(workspace, sql)), None)
