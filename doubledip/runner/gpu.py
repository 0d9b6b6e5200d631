"""A job's share of a GPU, on the worker that runs it."""

import os
import socket

import torch

from doubledip.models.device import exact_device
from doubledip.pipeline.memory import CUDA_BYTES

#: Set to 1 on nodes whose GPUs exist only in Ray's books, to rehearse a cluster. Their trials use the CPU.
LOGICAL_GPUS = "DOUBLEDIP_LOGICAL_GPUS"


class UnusableGpu(RuntimeError):
    """Ray gave the job a GPU that torch cannot use."""


def claim(share: float) -> tuple[torch.device, float]:
    """The job's device, and the bytes of a GPU's memory to which it is now limited, CUDA's own included."""
    if not share or os.environ.get(LOGICAL_GPUS) == "1":
        return torch.device("cpu"), 0
    device = exact_device()
    if device.type == "cpu":
        raise UnusableGpu(
            f"node {socket.gethostname()} offers a GPU that torch {torch.__version__} cannot use; check its "
            "driver and that its container is given the GPU, or set resources.gpu=0 to use CPUs"
        )
    # Ray only counts shares. Without a limit, one trial could take the memory of the others on its GPU.
    whole = torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(max(share / 2, share - CUDA_BYTES / whole))
    return device, share * whole
