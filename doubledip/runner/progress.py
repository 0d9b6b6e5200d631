"""Progress on stderr: a live bar on a terminal, and plain lines in a log."""

import time
from types import TracebackType

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from doubledip.pipeline.cost import clock

LOG_SECONDS = 30


class Progress:
    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.live = Live(console=self.console, transient=True, refresh_per_second=2, redirect_stdout=False)
        self.began = self.logged = time.monotonic()
        self._noted: set[str] = set()

    def __enter__(self) -> "Progress":
        if self.console.is_terminal:
            self.live.start()
        self.began = self.logged = time.monotonic()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.live.stop()

    def say(self, line: str, style: str | None = None) -> None:
        self.console.print(line, style=style)
        self.logged = time.monotonic()

    def note(self, line: str) -> None:
        """Something that the user should know, once."""
        if line not in self._noted:
            self._noted.add(line)
            self.say(line, "yellow")

    def time_left(self, done: float, total: float, cores: float) -> str:
        """The cost model's estimate at first, and then the rate that this sweep has shown."""
        prior = min(30.0, total / cores)
        rate = (done + prior * cores) / (time.monotonic() - self.began + prior)
        return f"about {clock((total - done) / rate)} left"

    def show(self, summary: str, fraction: float, running: list[str]) -> None:
        if self.console.is_terminal:
            lines = [Text(f"  {line}", "dim", no_wrap=True, overflow="ellipsis") for line in running[:8]]
            self.live.update(Group(ProgressBar(1, fraction, width=50), Text(""), Text(summary), *lines))
        elif time.monotonic() - self.logged > LOG_SECONDS:
            self.say(summary)
