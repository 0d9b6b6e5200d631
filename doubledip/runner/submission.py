"""Hand a staged sweep to a cluster as a Ray job."""

import asyncio
import ipaddress
import os
import shlex
import sys
import uuid
from collections.abc import Callable
from urllib.parse import urlsplit

from doubledip.errors import InputError
from doubledip.storage.workspace import Workspace
from doubledip.sweep.locate import STORED


def check_destinations(workspace: Workspace, address: str | None, note: Callable[[str], None]) -> None:
    """A job's results must go where they last even if this machine or the cluster is shut down."""
    if not workspace.named_store:
        raise InputError(
            "--store: a job needs a store that outlives its nodes; give an NFS path or s3://BUCKET/PATH"
        )
    if workspace.tracking_uri.startswith("sqlite:"):
        raise InputError(
            "--tracking-uri: a job needs an MLflow server that the cluster reaches; give http://HOST:PORT"
        )
    if urlsplit(workspace.tracking_uri).password:
        raise InputError(
            "--tracking-uri: all who use the cluster could read its password; "
            "set MLFLOW_TRACKING_PASSWORD on the head"
        )
    if _is_loopback(workspace.tracking_uri):
        meaning = f"--tracking-uri: the job would look for {workspace.tracking_uri} on the cluster's head"
        if not _is_loopback(_dashboard(address)):
            raise InputError(f"{meaning}, not on this machine; give a name or address that the head reaches")
        # The head may be this machine, or lie at the far end of a tunnel.
        note(f"{meaning}; if that is not this machine, give a name or address that the head reaches")


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        number = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return number.is_loopback or number.is_unspecified


def _dashboard(address: str | None) -> str:
    address = address or os.environ.get("RAY_ADDRESS")
    if not address or not address.startswith(("http://", "https://")):
        raise InputError(
            "--address: give the address of the cluster's dashboard, such as http://127.0.0.1:8265"
        )
    return address


class Submitter:
    def __init__(self, address: str | None) -> None:
        address = _dashboard(address)
        from ray.exceptions import AuthenticationError
        from ray.job_submission import JobSubmissionClient

        from doubledip.runner.cluster import token_refused

        try:
            self.client = JobSubmissionClient(address)
        except AuthenticationError:
            raise token_refused(address) from None
        except (OSError, RuntimeError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"--address: {address} is not a Ray dashboard that answers: {cause}") from None

    def submit(self, name: str, workspace: Workspace) -> str:
        """No credentials are sent: a job's settings are open to all who can use the cluster."""
        job = f"doubledip-{uuid.uuid4().hex[:12]}"
        places = ["--store", workspace.store.location, "--tracking-uri", workspace.tracking_uri]
        command = ["python", "-m", "doubledip", "run", STORED + name, "--address", "auto", *places]
        # A head that was started behind a closed proxy passes that on to its jobs.
        direct = f'no_proxy="$no_proxy",{shlex.quote(urlsplit(workspace.tracking_uri).hostname or "")}'
        entrypoint = f'{direct} {shlex.join(command)} --home "$(mktemp -d)"'
        return self.client.submit_job(entrypoint=entrypoint, submission_id=job, metadata={"sweep": name})

    def follow(self, job: str) -> int:
        """Copy the job's log to stderr until it ends, and return its exit status."""

        async def copy() -> None:
            async for lines in self.client.tail_job_logs(job):
                sys.stderr.write(lines)

        while not (info := self.client.get_job_info(job)).status.is_terminal():
            asyncio.run(copy())
        return info.driver_exit_code if info.driver_exit_code in (os.EX_OK, 2) else 1
