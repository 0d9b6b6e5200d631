import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import simulated_gpu

# These tests share their trials with the script for real GPUs, and their sweeps with the tests of sweeps.
sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("benchmarks", "sweeps")]


@pytest.fixture(scope="session")
def simulated():
    """Calls a function of a test module in a process that has the simulated GPU."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), simulated_gpu.install) as process:
        yield lambda *call: process.submit(simulated_gpu.call, *call).result()
