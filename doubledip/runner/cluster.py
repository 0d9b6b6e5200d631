"""Start a private Ray, or join the user's."""

import contextlib
import logging
import os
import signal
import socket
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import ray
from ray._common.utils import get_default_system_temp_dir
from ray._private import ray_constants
from ray._raylet import GcsClient  # type: ignore[attr-defined]

from doubledip.environment import handling, variables
from doubledip.errors import InputError

#: Ray's head asks cloud metadata addresses what it runs on, and has no switch for that.
#: These send the requests to a closed local port.
CLOSED_PROXY = {
    name: value
    for lower, value in {
        "http_proxy": "http://127.0.0.1:9",
        "https_proxy": "http://127.0.0.1:9",
        "no_proxy": "127.0.0.1,localhost",
    }.items()
    for name in (lower, lower.upper())
}
LONGEST_TEMP_DIR = 35
QUIET: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}


@contextlib.contextmanager
def connect(address: str | None) -> Iterator[bool]:
    """Yields whether Ray is private. A connection that the caller has made is used, and left open."""
    if ray.is_initialized():
        yield False
        return
    with contextlib.ExitStack() as stack:
        stack.callback(ray.shutdown)
        with handling({signal.SIGTERM: signal.getsignal(signal.SIGTERM)}):  # Ray installs its own.
            if address is None:
                stack.enter_context(_loopback_only())
                _start()
            else:
                _join(address)
        yield address is None


@contextlib.contextmanager
def _loopback_only() -> Iterator[None]:
    """Ray's processes read the variable; this one read it when it imported Ray."""
    before, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        with variables({ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = before


def _start() -> None:
    own_proxy = {name: os.environ.get(name, "") for name in CLOSED_PROXY}
    # Ray makes sockets in the temporary folder, and the system limits the length of a socket's path.
    too_long = len(os.fsencode(get_default_system_temp_dir())) > LONGEST_TEMP_DIR
    with variables(CLOSED_PROXY | ({"RAY_TMPDIR": "/tmp"} if too_long else {})):
        ray.init(
            address="local",
            include_dashboard=False,
            # Trials read the store, not Ray's shared memory.
            object_store_memory=100 * 2**20,
            runtime_env={"env_vars": own_proxy} if any(own_proxy.values()) else None,
            **QUIET,
        )


def _join(address: str) -> None:
    if "://" in address:
        raise InputError(
            f"--address: `run` takes the head's HOST:6379, or auto; for {address} use `doubledip submit`"
        )
    try:
        if address != "auto":
            address = _reach(address)
        ray.init(address=address, **QUIET)
    except ray.exceptions.AuthenticationError:
        raise token_refused(address) from None
    except (OSError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"--address: no Ray cluster answers at {address}: {cause}; check the head") from None


def _reach(address: str) -> str:
    """Ray itself would retry a silent head for minutes, and abort on a machine outside the cluster."""
    head = urlsplit(f"//{address}")
    address = address if head.port else f"{address}:6379"
    socket.create_connection((head.hostname, head.port or 6379), timeout=10).close()
    nodes = GcsClient(address=address).get_all_node_info().values()
    if not any(os.access(node.raylet_socket_name, os.F_OK) for node in nodes):
        raise InputError(
            f"--address: this machine is not a node of {address}; run there, or use `doubledip submit`"
        )
    return address


def token_refused(address: str) -> InputError:
    return InputError(
        f"--address: the cluster at {address} did not accept a token; "
        "put the cluster's token in RAY_AUTH_TOKEN, or its file in RAY_AUTH_TOKEN_PATH"
    )
