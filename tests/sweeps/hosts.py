"""Test hosts on this machine: network namespaces on one bridge, with no route to anything else."""

import contextlib
import shlex
import subprocess
import uuid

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


def _ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)
