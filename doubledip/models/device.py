"""The device that models run on, set up so that a GPU computes as exactly and repeatably as it can."""

import torch

#: The kind of device that counts as a GPU.
GPU = "cuda"


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 on a CPU that has instructions for it, and otherwise float32."""
    native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.bfloat16 if native else torch.float32


def computing_in(dtype: torch.dtype) -> torch.autocast:
    """Within it, this thread's convolutions and matrix products on the CPU round their inputs to `dtype`."""
    return torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16)


def dtype_in_use() -> torch.dtype:
    """What `computing_in` has set."""
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32


def exact_device(*, gpu: bool = True) -> torch.device:
    """The GPU, if there is one and it is wanted, and otherwise the CPU. The settings hold for the process."""
    if not (gpu and torch.get_device_module(GPU).is_available()):
        return torch.device("cpu")
    # TF32 rounds inputs to 10 bits, which moves the distances that attacks measure.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    # Algorithms are picked by rule, among those that add their terms in a fixed order.
    torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = False, True
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    # A user's backbone may have a layer with no such algorithm. It then runs, with torch's warning.
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    return torch.device(GPU)
