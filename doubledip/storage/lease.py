"""One driver at a time for each sweep, on any store, with no lock that can outlive its holder.

A contender writes a claim of its own and then lists the claims. Of two that overlap, at least one sees
the other, so both cannot go on.
"""

import contextlib
import getpass
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from doubledip.errors import InputError
from doubledip.storage import names
from doubledip.storage.store import Store

RENEW_SECONDS = 3
EXPIRY_SECONDS = 60


def _process_table() -> str:
    """A process id means the same only within one host and, on Linux, one namespace."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink() if namespace.exists() else ''}"


@dataclass
class Claim:
    user: str = field(default_factory=getpass.getuser)
    host: str = field(default_factory=socket.gethostname)
    table: str = field(default_factory=_process_table)
    pid: int = field(default_factory=os.getpid)
    born: float = field(default_factory=lambda: psutil.Process().create_time())
    renewed: float = field(default_factory=time.time)
    held: bool = False
    #: What each running model is doing, by its key.
    running: dict[str, str] = field(default_factory=dict)

    @property
    def alive(self) -> bool:
        if self.table != _process_table():
            return time.time() - self.renewed < EXPIRY_SECONDS
        try:
            process = psutil.Process(self.pid)
            return abs(process.create_time() - self.born) < 2 and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    def refusal(self, sweep: str) -> InputError:
        return InputError(
            f'sweep "{sweep}" is already running: {self.user} holds it on {self.host}, process {self.pid}; '
            "follow it with `doubledip status`, or stop that process"
        )


def _claims(store: Store, sweep: str) -> dict[str, Claim]:
    found = {name: store.read_json(name) for name in store.names(names.leases(sweep))}
    return {name: Claim(**claim) for name, claim in found.items() if claim}


def holder(store: Store, sweep: str) -> Claim | None:
    return next((claim for claim in _claims(store, sweep).values() if claim.held and claim.alive), None)


@contextlib.contextmanager
def lease(store: Store, sweep: str) -> Iterator[Claim]:
    name, mine = f"{names.leases(sweep)}/{uuid.uuid4().hex}", Claim()
    released = threading.Event()

    def write() -> None:
        mine.renewed = time.time()
        store.write_json(name, asdict(mine))

    def renew() -> None:
        while not released.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError):  # The trials report a store that fails.
                write()

    while not mine.held:
        try:
            write()
        except OSError as error:
            raise store.unusable(error) from None
        others = {other: claim for other, claim in _claims(store, sweep).items() if other != name}
        if rivals := [claim for claim in others.values() if claim.alive]:
            store.delete(name)
            for rival in rivals:
                if rival.held:
                    raise rival.refusal(sweep)
            time.sleep(random.uniform(0.05, 0.5))
        else:
            for dead in others:
                store.delete(dead)
            mine.held = True
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        write()
        yield mine
    finally:
        released.set()
        renewer.join()
        store.delete(name)
