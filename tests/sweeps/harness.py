"""Real processes for the tests: the command line, MLflow servers, and what they leave behind."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

import doubledip
from doubledip.storage.workspace import Workspace
from doubledip.sweep.staging import stage
from doubledip.sweep.sweep import Sweep

TINY = "timm/test_resnet"
COMMAND = [sys.executable, "-m", "doubledip"]


def write_sweep(folder, inputs, name="sweep", grid=None, **settings):
    sweep = {
        "name": name,
        "grid": {"backbone": TINY, "dataset": str(inputs / "digits.npz"), "size": 40} | (grid or {}),
        "weights": {TINY: str(inputs / "tiny.safetensors")},
        "attacks": ["gap", "entropy"],
        "resolution": 32,
        "training": {"epochs": 3},
    } | settings
    (folder / f"{name}.yaml").write_text(json.dumps(sweep))
    return folder / f"{name}.yaml"


def run_bare(file, home, overrides=(), device="cpu", **context):
    """Every trial in this process, without Ray or MLflow."""
    import torch

    from doubledip.pipeline.context import Context
    from doubledip.pipeline.run_trial import run_trial
    from doubledip.storage.store import Store

    sweep = Sweep(file, Workspace(home), overrides, fetch=True)
    sweep.store.open(create=True)
    stage(sweep.inputs, sweep.state)
    for trial in sweep.trials:
        run_trial(Context(torch.device(device), Store(sweep.store.location), **context), trial)
    return doubledip.results(file, home=home, overrides=overrides)


def run_here(file, home, overrides=(), **places):
    """The trials run in this process, and `run` then only has to fill MLflow."""
    run_bare(file, home, overrides)
    return doubledip.run(file, home=home, overrides=overrides, **places)


def cli(*arguments, status=0, prefix=(), **options):
    command = [*prefix, *COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stderr
    return done


class Launched:
    """A command in the background, with every process that it starts."""

    def __init__(self, command, log, **options):
        self.log = Path(log)
        with self.log.open("w") as file:
            self.process = psutil.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
        self.seen = {self.process}

    def family(self):
        if self.process.poll() is None:
            self.seen |= set(self.process.children(recursive=True))
        return [each for each in self.seen if _alive(each)]

    def until(self, condition, seconds=240):
        def check():
            self.family()
            found = condition()
            assert found or self.process.poll() is None, self.log.read_text()
            return found

        return wait_for(check, seconds, self.log)

    def wait(self):
        self.until(lambda: self.process.poll() is not None)
        return self.process.returncode

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self.family():
            if _alive(each):
                each.kill()
        self.process.wait()


def _alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for(condition, seconds=120, log=None):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, log.read_text() if log else "it never happened"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def mlflow_server(folder, port, host="127.0.0.1", prefix=()):
    folder.mkdir(exist_ok=True)
    options = [
        "--backend-store-uri",
        f"sqlite:///{folder}/server.db",
        "--artifacts-destination",
        folder / "files",
    ]
    options += ["--host", host, "--port", port, "--workers", 1, "--allowed-hosts", "*"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    return Launched(
        [*prefix, sys.executable, "-m", "mlflow", "server", *options], folder / "log", env=environment
    )


def runs(where, name="sweep"):
    from mlflow import MlflowClient

    client = MlflowClient(where if isinstance(where, str) else f"sqlite:///{where}/mlflow.db")
    return client.search_runs([client.get_experiment_by_name(name).experiment_id])


def stages(home):
    """When each finished stage was written."""
    folders = [home / "store" / kind for kind in ("models", "attacks", "rows")]
    files = [file for folder in folders for file in folder.glob("[!.]*") if file.suffix != ".shared"]
    return {file: file.stat().st_mtime_ns for file in files}


def numbers(results):
    return results.drop(columns=[name for name in results if name.startswith("seconds_")]).to_csv()


def assert_tracked(found, results):
    """Exactly one finished run per row, with that row's figures."""
    assert [run.info.status for run in found] == ["FINISHED"] * len(results)
    columns = ("frozen", "seed", "sigma")
    shown = {tuple(run.data.params[name] for name in columns): run.data.metrics["asr"] for run in found}
    assert shown == {
        tuple(str(row[name]) for name in columns): round(row["asr"], 2) for row in results.to_dict("records")
    }
