"""Chooses where a model runs, and in what precision."""

import torch
from torch import Tensor

from stratype.errors import StratypeError


def choose_device(name: str | None) -> torch.device:
    """The named device, once a tensor has been made on it, or else the best one available."""
    best = _best_device()
    name = name or best
    try:
        device = torch.device(name.lower())
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # Each missing backend raises a different error.
        raise StratypeError(f"PyTorch cannot use the device {name!r} here. The best available is {best}.") from error
    return device


def _best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    return "cpu"


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to `device` without waiting for its queued work, which is safe only on CUDA."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def choose_dtype(name: str | None, device: torch.device) -> torch.dtype:
    """The default is float16, except on a CPU, where half precision is usually emulated and far slower."""
    default = "float32" if device.type == "cpu" else "float16"
    dtype: torch.dtype = getattr(torch, name or default)
    return dtype


def hardware(device: torch.device, dtype: torch.dtype) -> str:
    """Such as `float16 on cuda`."""
    return f"{str(dtype).removeprefix('torch.')} on {device.type}"
