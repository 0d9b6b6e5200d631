"""The command line: a thin layer on the public functions of `doubledip`."""

import atexit
import gc
import signal
import sys

from doubledip import InputError
from doubledip.cli import audit, datasets, models, protect, sweeps  # noqa: F401 (each adds its commands)
from doubledip.cli.options import app


def main() -> None:
    # Looking for garbage among the objects of torch and MLflow adds seconds to their import, and to exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The names of classes and files may hold characters that the terminal's encoding lacks.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="doubledip")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
