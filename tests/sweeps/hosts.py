"""Test hosts on this machine, in namespaces that have no route to anything else."""

import contextlib
import os
import secrets
import shlex
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import psutil
import pytest
from harness import Launched, cli

ADDRESSES = {
    "head": "10.77.0.1",
    "first": "10.77.0.2",
    "second": "10.77.0.3",
    "servers": "10.77.0.4",
    "desk": "10.77.0.5",
}


class Hosts:
    def __init__(self):
        self.tag = f"dd{uuid.uuid4().hex[:6]}"

    @contextlib.contextmanager
    def network(self):
        switch = f"{self.tag}-switch"
        with contextlib.ExitStack() as stack:
            for space in [switch, *(f"{self.tag}-{host}" for host in ADDRESSES)]:
                _ip(f"netns add {space}")
                stack.callback(_ip, f"netns delete {space}")
            _ip(f"-n {switch} link add bridge0 up type bridge")
            for host, address in ADDRESSES.items():
                space = f"{self.tag}-{host}"
                _ip(f"-n {switch} link add name {host} type veth peer name eth0 netns {space}")
                _ip(f"-n {switch} link set dev {host} master bridge0 up")
                _ip(f"-n {space} address add {address}/24 dev eth0")
                _ip(f"-n {space} link set eth0 up")
                _ip(f"-n {space} link set lo up")
            yield self

    def on(self, host):
        return ["ip", "netns", "exec", f"{self.tag}-{host}"]

    def machine(self, host, private):
        """A host with its own name and processes, which sees the folders `private` empty."""
        mounts = [f"mount -t tmpfs tmpfs {shlex.quote(str(folder))}" for folder in (*private, "/dev/shm")]
        script = " && ".join([*mounts, f"hostname {host}", 'exec "$@"'])
        isolate = ["unshare", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
        return [*self.on(host), *isolate, "sh", "-c", script, "sh"]


class Island:
    """One host with loopback as its only network. Every process on it ends when it does."""

    def __init__(self, stack, logs):
        if os.geteuid() != 0:
            pytest.skip("needs root, for namespaces")
        self.stack, self.logs = stack, logs
        self.scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        # Slurm's look-ups find no IPv4 address, not even 127.0.0.1, on a host that has only that one.
        setup = "ip link set lo up && ip address add 127.0.0.2/8 dev lo"
        setup += " && hostname localhost && mount -t tmpfs tmpfs /dev/shm && echo ready"
        isolate = ["unshare", "--net", "--pid", "--mount", "--uts", "--fork", "--mount-proc", "--kill-child"]
        self.host = stack.enter_context(
            Launched([*isolate, "bash", "-c", f"{setup}; sleep infinity & wait"], logs / "host.log")
        )
        self.host.until(lambda: "ready" in self.host.log.read_text())
        (first,) = self.host.process.children()
        self.enter = [
            "nsenter",
            "--net",
            "--pid",
            "--mount",
            "--uts",
            f"--target={first.pid}",
            f"--wd={logs}",
        ]
        self.namespace = Path(f"/proc/{first.pid}/ns/pid").readlink()
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin",
            "HOME": str(self.scratch),
            "RAY_TMPDIR": str(self.scratch),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            # Otherwise Ray looks for an address other than loopback.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }

    def start(self, name, *command, **variables):
        started = Launched(
            [*self.enter, *command], self.logs / f"{name}.log", env=self.environment | variables
        )
        return self.stack.enter_context(started)

    def run(self, *command, **variables):
        """What the command prints."""
        command = [*self.enter, *map(str, command)]
        done = subprocess.run(command, env=self.environment | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def cli(self, *arguments, status=0, **variables):
        return cli(*arguments, status=status, prefix=self.enter, env=self.environment | variables)

    def processes(self):
        """Those of this host, each with its command line."""
        found = {}
        for process in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if Path(f"/proc/{process.pid}/ns/pid").readlink() == self.namespace:
                    found[process] = " ".join(process.cmdline())
        return found


def _ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)
