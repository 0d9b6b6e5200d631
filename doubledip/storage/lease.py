"""One driver at a time for each sweep, on any store, with no lock that can outlive its holder.

A contender writes a claim of its own and then lists the claims. Of two that overlap, at least one sees
the other, so both cannot go on.
"""

import contextlib
import getpass
import os
import random
import socket
import sys
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from doubledip.errors import InputError
from doubledip.storage import names
from doubledip.storage.store import Store

RENEW_SECONDS = 3
EXPIRY_SECONDS = 60
#: `clean` holds the lease of this name, which no sweep can have.
CLEANING = ""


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
    def elsewhere(self) -> bool:
        """Whether its process is out of sight, on another host or in another container."""
        return self.table != _process_table()

    @property
    def alive(self) -> bool:
        if self.elsewhere:
            return time.time() - self.renewed < EXPIRY_SECONDS
        try:
            process = psutil.Process(self.pid)
            return abs(process.create_time() - self.born) < 2 and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    @property
    def owner(self) -> str:
        return f"{self.user} on {self.host}, process {self.pid}"

    def refusal(self, sweep: str) -> InputError:
        if sweep == CLEANING:
            return InputError(f"`doubledip clean` is at work on this store ({self.owner}); wait for it")
        return InputError(
            f'sweep "{sweep}" is already running: {self.user} holds it on {self.host}, process {self.pid}; '
            "follow it with `doubledip status`, or stop that process"
        )

    def check(self) -> None:
        """Raise if the lease has been lost. Its holder calls this between two steps of its work."""
        if not self.held:
            raise InputError(
                "this process has lost its claim on the store, and another may have taken over its work; "
                "look with `doubledip status`, and run the command again if none has"
            )


def _claims(store: Store, listed: Iterable[str]) -> dict[str, Claim | None]:
    """None for a claim that cannot be read."""
    return {name: Claim(**claim) if (claim := store.read_json(name)) else None for name in listed}


def _first_holder(store: Store, listed: Iterable[str]) -> Claim | None:
    return next((each for each in _claims(store, listed).values() if each and each.held and each.alive), None)


def holder(store: Store, sweep: str) -> Claim | None:
    return _first_holder(store, store.names(names.leases(sweep)))


def any_driver(store: Store) -> Claim | None:
    """The holder of some sweep's lease."""
    listed = store.files.sizes(names.LEASES, deep=True)
    cleaning = names.leases(CLEANING)
    return _first_holder(store, [n for n in listed if "/." not in n and not n.startswith(cleaning)])


class _Lease:
    def __init__(self, store: Store, sweep: str) -> None:
        self.store, self.sweep, self.folder = store, sweep, names.leases(sweep)
        self.name, self.claim = f"{self.folder}/{uuid.uuid4().hex}", Claim()
        self.released = threading.Event()

    def write(self) -> None:
        now = time.time()
        self.store.write_json(self.name, asdict(self.claim) | {"renewed": now})
        self.claim.renewed = now

    def withdraw(self) -> None:
        with contextlib.suppress(OSError):  # A claim that stays behind lapses.
            self.store.delete(self.name)

    def others(self) -> dict[str, Claim | None]:
        return _claims(self.store, self.store.names(self.folder) - {self.name})

    def acquire(self) -> None:
        """Refuse if the holder is at work, and wait out the claim of one that has fallen silent."""
        # A claim that cannot be read is taken as renewed just now, by a process that is out of sight.
        unreadable = Claim(user="someone", host="some host", table="", pid=0, held=True)
        first_seen: dict[str, float] = {}
        while True:
            self.write()
            others = {name: claim or unreadable for name, claim in self.others().items()}
            if not (rivals := {name: claim for name, claim in others.items() if claim.alive}):
                break
            self.store.delete(self.name)
            for name, rival in rivals.items():
                if not rival.held:
                    continue
                if not rival.elsewhere or rival.renewed > first_seen.get(name, rival.renewed):
                    raise rival.refusal(self.sweep)
                if name not in first_seen:
                    first_seen[name], left = rival.renewed, rival.renewed + EXPIRY_SECONDS - time.time()
                    print(f"Waiting up to {left:.0f} s for the claim of {rival.owner}", file=sys.stderr)
            time.sleep(random.uniform(0.05, 0.5))
        for dead in others:
            self.store.delete(dead)
        self.claim.held = True
        self.write()

    def renew(self) -> None:
        """Whoever takes over deletes the claim that it has waited out, and that is how its holder knows."""
        while self.claim.held and not self.released.wait(RENEW_SECONDS):
            with contextlib.suppress(OSError):  # The trials report a store that fails.
                before = self.claim.renewed
                if self.name not in self.store.names(self.folder):
                    self.claim.held = False
                    return
                self.write()
                # After a long silence, the takeover may have come between the listing and the write.
                if time.time() - before > EXPIRY_SECONDS:
                    self.claim.held = not any(each and each.alive for each in self.others().values())


@contextlib.contextmanager
def lease(store: Store, sweep: str) -> Iterator[Claim]:
    mine = _Lease(store, sweep)
    with contextlib.ExitStack() as stack:
        stack.callback(mine.withdraw)
        try:
            mine.acquire()
        except OSError as error:
            raise store.unusable(error) from None
        (renewer := threading.Thread(target=mine.renew, daemon=True)).start()
        stack.callback(renewer.join)
        stack.callback(mine.released.set)
        if sweep != CLEANING and (cleaner := holder(store, CLEANING)):
            raise cleaner.refusal(CLEANING)
        yield mine.claim
