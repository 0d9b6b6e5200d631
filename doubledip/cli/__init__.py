"""The command line: a thin layer on the public functions of `doubledip`."""

import signal
import sys

from doubledip import InputError
from doubledip.cli import audit, datasets, models, sweeps  # noqa: F401 (they register their commands, in this order)
from doubledip.cli.options import app


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="doubledip")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
