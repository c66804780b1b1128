"""Chooses where a model runs, and in what precision."""

import torch
from torch import Tensor

from stratype.core.families import FLUX1, FLUX2_KLEIN
from stratype.core.spec import ModelSpec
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


def choose_dtype(name: str | None, device: torch.device, spec: ModelSpec | None = None) -> torch.dtype:
    """The named precision, or else the default for this model on this device."""
    if name:
        dtype: torch.dtype = getattr(torch, name)
        return dtype
    if device.type != "cpu":
        overflows_float16 = spec is not None and spec.family in (FLUX1, FLUX2_KLEIN)
        return torch.bfloat16 if overflows_float16 else torch.float16
    # A miniature is too small to gain from bfloat16, and emulated bfloat16 is far slower than float32.
    is_full_size = spec is not None and sum(spec.widths) >= sum(spec.family.widths)
    return torch.bfloat16 if is_full_size and cpu_has_bfloat16() else torch.float32


def cpu_has_bfloat16() -> bool:
    """Whether it multiplies bfloat16 natively. Every CPU with AMX has these instructions too."""
    return torch.backends.mkldnn.is_available() and bool(torch.cpu._is_avx512_bf16_supported())


def hardware(device: torch.device, dtype: torch.dtype) -> str:
    """Such as `float16 on cuda`."""
    return f"{str(dtype).removeprefix('torch.')} on {device.type}"
