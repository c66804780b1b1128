"""Chooses where a model runs, and in what precision."""

import torch
from torch import Tensor

from stratype.errors import StratypeError


def choose_device(name: str | None) -> torch.device:
    """The named device, proven to work, or else the best at hand."""
    best = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device((name or best).lower())
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # Each backend has its own way of being absent.
        raise StratypeError(
            f"PyTorch cannot use the device {name or best!r} here. The best at hand is {best}."
        ) from error
    return device


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A plain copy to a CUDA device makes the host wait for all of its queued work. Only CUDA's can safely not wait."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def choose_dtype(name: str | None, device: torch.device) -> torch.dtype:
    """Half precision is emulated on most CPUs, and far slower there."""
    dtype: torch.dtype = getattr(torch, name or ("float32" if device.type == "cpu" else "float16"))
    return dtype


def hardware(device: torch.device, dtype: torch.dtype) -> str:
    return f"{str(dtype).removeprefix('torch.')} on {device.type}"
