"""The tests run in several processes at once."""

import os
from importlib import import_module


def pytest_xdist_setupnodes():
    os.environ["OMP_NUM_THREADS"] = "1"  # The processes take a core each.
    import_module("art")  # Its first import writes a settings file, which the others could read half-written.
