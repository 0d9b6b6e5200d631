"""Sweeps whose processes, servers and disks fail under them."""

import contextlib
import http.client
import http.server
import os
import signal
import subprocess
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from harness import (
    COMMAND,
    Launched,
    assert_tracked,
    cli,
    free_port,
    listening,
    mlflow_server,
    numbers,
    run_bare,
    runs,
    stages,
    wait_for,
    write_sweep,
)

import doubledip

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def calm(tmp_path_factory, inputs):
    """A quick trial beside one that is slow enough to be hit in each stage, and their undisturbed results."""
    folder = tmp_path_factory.mktemp("calm")
    file = write_sweep(
        folder,
        inputs,
        grid={"frozen": [0, "head"]},
        attacks=[{"hsj": {"queries": 300}}],
        training={"epochs": 120},
        resources={"checkpoint_seconds": 0.2, "cpu": 1, "batch": 64},
    )
    return SimpleNamespace(file=file, results=run_bare(file, folder / "home"))


def checkpoint(home, *, attack):
    return [file for file in home.glob("store/checkpoints/*/[!.]*") if (file.name == "chunks") == attack]


def workers(run):
    return [each for each in run.family() if "".join(each.cmdline()).startswith("ray::Worker")]


def assert_undisturbed(calm, home, before, tracking=None):
    results = doubledip.results(calm.file, home=home)
    assert numbers(results) == numbers(calm.results)
    assert_tracked(runs(tracking or home), results)
    assert before.items() <= stages(home).items()


def test_workers_killed_in_training_and_in_an_attack_are_replaced(calm, tmp_path):
    home, before = tmp_path / "home", {}
    with Launched([*COMMAND, "run", calm.file, "--home", home], tmp_path / "log") as run:
        for attack in (False, True):
            run.until(lambda attack=attack: checkpoint(home, attack=attack))
            for worker in workers(run):
                worker.kill()
            before = stages(home) | before
        assert run.wait() == 0 and run.log.read_text().count("was lost") >= 2
    assert_undisturbed(calm, home, before)


def test_a_driver_that_is_killed_or_stopped_leaves_nothing_and_resumes(calm, tmp_path):
    home, before = tmp_path / "home", {}

    def running():
        return "running" in set(doubledip.status(calm.file, home=home)["status"])

    moments = {
        signal.SIGINT: running,
        signal.SIGKILL: lambda: len(stages(home)) > len(before),
        signal.SIGTERM: lambda: checkpoint(home, attack=True) and running(),
    }
    for number, moment in moments.items():
        command = [*COMMAND, "run", calm.file, "--home", home]
        with Launched(command, tmp_path / "log", start_new_session=True) as run:
            if number == signal.SIGINT:
                run.until(lambda: "Starting Ray" in run.log.read_text())
                assert f"process {run.process.pid}" in cli("run", calm.file, "--home", home, status=2).stderr
            run.until(moment)
            # A terminal sends Ctrl-C to the whole process group.
            (os.killpg if number == signal.SIGINT else os.kill)(run.process.pid, number)
            assert run.wait() == (-number if number == signal.SIGKILL else 130)
            # After SIGKILL, two idle agents of Ray's take a while to notice.
            wait_for(lambda n=number: not (workers(run) if n == signal.SIGKILL else run.family()), 30)
            assert "Traceback" not in run.log.read_text()
        before = stages(home) | before
    assert "RUNNING" not in {each.info.status for each in runs(home)}
    cli("resume", calm.file, "--home", home)
    assert_undisturbed(calm, home, before)


@contextlib.contextmanager
def gateway(port, upstream, fails):
    """Passes requests on to the server, and answers 500 instead when `fails(path)`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", upstream)) as server:
                server.request(self.command, self.path, body, dict(self.headers))
                answer = server.getresponse()
                status, payload = (500, b"") if fails(self.path) else (answer.status, answer.read())
            self.send_response(status)
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)

        do_GET = do_POST = do_PATCH = do_PUT = relay

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


def test_trials_outlast_a_tracking_server_that_is_down_or_failing(calm, inputs, tmp_path):
    from mlflow import MlflowClient

    home, port, upstream = tmp_path / "home", free_port(), free_port()
    uri, direct, seen = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{upstream}", set()

    def fails_once(path):
        """The server has done the work, but the client does not hear of it."""
        kind = path.partition("?")[0].rpartition("/")[2]
        first = kind in ("create", "log-batch", "MLmodel") and path not in seen and len(seen) < 4
        seen.update([path] * first)
        return first

    command = [*COMMAND, "run", calm.file, "--home", home, "--tracking-uri", uri]
    with mlflow_server(tmp_path / "server", upstream) as server, Launched(command, tmp_path / "log") as run:
        server.until(lambda: listening(upstream))
        run.until(lambda: "[1/2] finished" in run.log.read_text())
        with gateway(port, upstream, fails_once):
            assert run.wait() == 0 and "cannot be written to" in run.log.read_text() and len(seen) == 4
        assert_undisturbed(calm, home, before := stages(home), direct)

        client = MlflowClient(direct)
        client.delete_experiment(client.get_experiment_by_name("sweep").experiment_id)
        client_side = doubledip.run(calm.file, home=home, tracking_uri=direct)
        assert_undisturbed(calm, home, before, direct)
        uri = doubledip.model_uris(calm.file, home=home, tracking_uri=direct)["model"][0]
        data = np.load(inputs / "digits.npz")
        labels = doubledip.predict(uri, data["images"], tracking_uri=direct)
        accuracy = 100 * (labels == data["classes"][data["labels"]]).mean()
        assert accuracy == pytest.approx(client_side["acc"][0], abs=20)


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
def test_a_full_disk_fails_trials_by_name_and_resume_completes_them(calm, tmp_path):
    home = tmp_path / "home"
    (store := home / "store").mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2500k", "tmpfs", store], check=True)
    try:
        assert "No space left on device" in cli("run", calm.file, "--home", home, status=1).stderr
        assert not list(store.rglob(".*"))
        before = stages(home)
        subprocess.run(["mount", "-o", "remount,size=100m", store], check=True)
        cli("resume", calm.file, "--home", home)
        assert_undisturbed(calm, home, before)
    finally:
        subprocess.run(["umount", "--lazy", store], check=True)


def test_a_node_out_of_memory_is_retried_with_smaller_batches_and_then_named(inputs, tmp_path):
    file = write_sweep(tmp_path, inputs, resources={"batch": 16})
    # Ray's own monitor kills every worker, as it would on a node that is full.
    full = os.environ | {"RAY_memory_usage_threshold": "0.001", "RAY_min_memory_free_bytes": "-1"}
    log = cli("run", file, "--home", tmp_path, status=1, env=full).stderr
    assert "batches of 4" in log and "batches of 1" in log and "Traceback" not in log
    assert list(doubledip.status(file, home=tmp_path)["cause"]) == ["its node ran out of memory"]


def test_two_sweeps_start_at_once_in_one_new_workspace(inputs, tmp_path):
    home = tmp_path / "home"
    files = [write_sweep(tmp_path, inputs, name, {"seed": seed}) for seed, name in enumerate("ab")]
    with contextlib.ExitStack() as stack:
        started = [
            Launched([*COMMAND, "run", file, "--home", home], file.with_suffix(".log")) for file in files
        ]
        assert [run.wait() for run in list(map(stack.enter_context, started))] == [0, 0]
    for file in files:
        results = doubledip.results(file, home=home)
        assert numbers(results) == numbers(run_bare(file, tmp_path / "calm"))
        assert_tracked(runs(home, file.stem), results)
