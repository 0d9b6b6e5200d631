"""The command line: a thin layer on `doubledip.api`, which each command imports only when it runs."""

import signal
import sys

from doubledip.cli import models, sweeps  # noqa: F401 (they register their commands, in this order)
from doubledip.cli.options import app
from doubledip.errors import InputError


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="doubledip")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
