"""Writes a concept as one LoRA with kohya's keys: its tuned weights, and linear updates of the layers' contexts."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from stratype.backends.unet.tuning import READS_CONTEXT, modules_of, ungated
from stratype.concepts.lora_fit import ContextUpdate
from stratype.core.layers import LayerMap
from stratype.core.lora import LowRank, TunedWeights


@torch.no_grad()
def kohya_lora(
    unet: Any, layers: LayerMap, updates: Mapping[str, ContextUpdate], weights: TunedWeights
) -> dict[str, Tensor]:
    """The keys spell diffusers' paths, which A1111, ComfyUI and diffusers all read, for SDXL too."""
    weights = {path: LowRank(down.to(unet.device), up.to(unet.device)) for path, (down, up) in weights.items()}
    with ungated(unet, layers, weights):
        folded = _folded_into_projections(unet, layers, updates)

    joined = {}
    for path in sorted(weights.keys() | folded.keys()):
        parts = [source[path] for source in (weights, folded) if path in source]
        down = torch.cat([_for_saving(part.down) for part in parts])  # The sum of two updates has both their ranks.
        joined[path] = LowRank(down, torch.cat([_for_saving(part.up) for part in parts], dim=1))

    # diffusers scales a file wrongly if its ranks differ, so all are padded to the highest.
    rank = max(len(down) for down, _ in joined.values())
    entries = {}
    for path, (down, up) in joined.items():
        missing = rank - len(down)
        up = pad(up, (0, missing))
        key = "lora_unet_" + path.replace(".", "_")
        entries[f"{key}.lora_down.weight"] = torch.cat([down, down.new_zeros(missing, *down.shape[1:])])
        entries[f"{key}.lora_up.weight"] = up if down.ndim == 2 else up[:, :, None, None]
        entries[f"{key}.alpha"] = _for_saving(torch.tensor(rank))
    return entries


def _folded_into_projections(unet: Any, layers: LayerMap, updates: Mapping[str, ContextUpdate]) -> TunedWeights:
    """An update of a layer's context, as one of its key and value projections."""
    folded = {}
    for layer in layers.blocks:
        for path, projection in modules_of(unet, layer).items():
            if layer.name in updates and path.endswith(READS_CONTEXT):
                down, up = updates[layer.name]
                # Calling the projection, rather than reading its weight, takes in tuned weights and any adapter.
                folded[path] = LowRank(down, projection(up.T.to(unet.device, unet.dtype)).T)
    return folded


def _for_saving(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", torch.float16, copy=True).contiguous()
