"""What the rows of the speed benchmark share."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from typing import NamedTuple

import torch

from doubledip.models.device import exact_device


class Comparison(NamedTuple):
    work: str
    against: str
    their_seconds: float | None
    our_seconds: float
    quality: str
    #: Whether the result is our time in units of theirs, which is then one pass.
    in_passes: bool = False

    def line(self):
        if self.their_seconds is None:
            return f"| {self.work} | | | {self.our_seconds:,.1f} s | | {self.quality} |"
        ratio = self.our_seconds / self.their_seconds
        result = f"{ratio:.2f} passes" if self.in_passes else f"{1 / ratio:.2f}×"
        times = f"{self.their_seconds:,.1f} s | {self.our_seconds:,.1f} s"
        return f"| {self.work} | {self.against} | {times} | **{result}** | {self.quality} |"


@contextmanager
def torch_defaults():
    """A plain script leaves a GPU its faster, inexact and unrepeatable kernels."""
    torch.use_deterministic_algorithms(False)
    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = True, False
    torch.backends.cuda.enable_mem_efficient_sdp(True)
    yield
    exact_device()


def timed(work, *arguments, **options):
    """Work must end on the CPU, so that a GPU has finished it."""
    began = time.perf_counter()
    result = work(*arguments, **options)
    return result, time.perf_counter() - began


def python_output(*command):
    """The output of a new Python process, which may download nothing."""
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    return subprocess.run([sys.executable, *command], check=True, stdout=subprocess.PIPE, env=offline).stdout


def run_python(*command):
    return timed(python_output, *command)[1]
