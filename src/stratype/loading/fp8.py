"""Reads the fp8 files of ComfyUI and Black Forest Labs, and refuses other kinds of quantisation. Imports no torch."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stratype.errors import StratypeError
from stratype.headers import Header

if TYPE_CHECKING:
    import torch

QUANTISED_ADVICE = "Use its 16-bit .safetensors version, or load it with diffusers and use stratype.steer."

_WEIGHT_SCALES = ("weight_scale", "scale_weight")
"""The present and the earlier name of the number that a layer's stored weights are to be multiplied by."""
_ONLY_FOR_FP8_KERNELS = ("input_scale", "scale_input", "scaled_fp8", "comfy_quant")
_OTHER_SCALES = ("weight_scale_2", "pre_quant_scale")


def check_not_quantised(path: Path, header: Header) -> None:
    """NF4, NVFP4 and int8 keep their weights as integers, and MXFP8 has a scale for each block of a weight."""
    for key, shape in header.shapes.items():
        name = key.rpartition(".")[2]
        is_packed = name == "weight" and header.dtypes[key] in ("U8", "I8")
        has_block_scales = name in _WEIGHT_SCALES and math.prod(shape) != 1
        if is_packed or has_block_scales or name in _OTHER_SCALES:
            raise StratypeError(
                f"{path} is quantised in a way that Stratype does not read, such as NF4, FP4 or int8. "
                f"{QUANTISED_ADVICE}"
            )


def read_widened(file: Any, keys: list[str], dtype: "torch.dtype") -> dict[str, "torch.Tensor"]:
    """These tensors of an open safetensors file in `dtype`, with any scale multiplied into its weight."""
    scales = {}
    for key in keys:
        layer, _, name = key.rpartition(".")
        if name in _WEIGHT_SCALES:
            scales[f"{layer}.weight"] = file.get_tensor(key).item()
    tensors = {}
    for key in keys:
        if key.rpartition(".")[2] in _WEIGHT_SCALES + _ONLY_FOR_FP8_KERNELS:
            continue
        tensor = file.get_tensor(key)
        if key in scales:
            tensor = tensor.float() * scales[key]
        tensors[key] = tensor.to(dtype) if tensor.is_floating_point() else tensor
    return tensors
