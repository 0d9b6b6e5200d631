"""The MLflow UI on a workspace, on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import time

import psutil

from doubledip.errors import InputError
from doubledip.storage.workspace import Workspace
from doubledip.tracking.experiment import open_client
from doubledip.tracking.view import VIEW_TAG, runs_link, view_link

OPEN_TO_OTHERS = (
    "The UI has no password: while it runs, every user of this machine can open it, download the models' "
    "weights, and change or delete runs."
)


def serve(workspace: Workspace, port: int) -> None:
    """Run the server until interrupted."""
    if not workspace.embedded and workspace.tracking_uri.startswith("http"):
        print(f"The runs are on the tracking server: {workspace.tracking_uri}")
        return
    if workspace.embedded and not workspace.database.is_file():
        raise InputError(
            f"--home: {workspace.home} has no runs yet; run a sweep first, or name its workspace"
        )
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"--port: {port} cannot be used: {error}; choose another") from None
    options = ["--backend-store-uri", workspace.tracking_uri, "--no-serve-artifacts", "--workers", "1"]
    options += [
        "--default-artifact-root",
        str(workspace.artifacts),
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    workspace.create()
    print(OPEN_TO_OTHERS, file=sys.stderr)
    with (workspace.home / "ui.log").open("w") as log:
        server = psutil.Popen(
            [sys.executable, "-m", "mlflow", "server", *options],
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=log,
            stderr=subprocess.STDOUT,
        )
    try:
        while server.poll() is None and not _listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            print(f"http://127.0.0.1:{port}/{_latest_page(workspace)}", flush=True)
        if server.wait():
            raise InputError(f"the MLflow server stopped; see {log.name}")
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes = [*server.children(recursive=True), server]
            for process in processes:
                process.terminate()
            psutil.wait_procs(processes, timeout=10)


def _latest_page(workspace: Workspace) -> str:
    """The runs of the latest experiment, in its saved view if it has one."""
    client = open_client(workspace)
    experiments = {each.experiment_id: each for each in client.search_experiments()}
    if not (runs := client.search_runs(list(experiments), max_results=1, order_by=["start_time DESC"])):
        return ""
    latest = runs[0].info.experiment_id
    return view_link(latest) if VIEW_TAG in experiments[latest].tags else runs_link(latest)


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
