"""Folds linear updates of the layers' contexts into a LoRA of their key and value projections, with kohya's keys."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from stratype.concepts.lora_fit import ContextUpdate
from stratype.core.layers import LayerMap


@torch.no_grad()
def context_lora(unet: Any, layers: LayerMap, updates: Mapping[str, ContextUpdate]) -> dict[str, Tensor]:
    """The keys spell diffusers' paths, which A1111, ComfyUI and diffusers all read, for SDXL too."""
    entries = {}
    for layer in layers.blocks:
        update = updates[layer.name]
        for path, projection in unet.get_submodule(layer.path).named_modules(prefix=layer.path):
            if not path.endswith((".attn2.to_k", ".attn2.to_v")):
                continue
            # Calling the projection, rather than reading its weight, takes in any adapter that is attached to it.
            up = projection(update.up.T.to(projection.weight)).T
            key = "lora_unet_" + path.replace(".", "_")
            entries[f"{key}.lora_down.weight"] = _for_saving(update.down)
            entries[f"{key}.lora_up.weight"] = _for_saving(up)
            entries[f"{key}.alpha"] = _for_saving(torch.tensor(len(update.down)))
    return entries


def _for_saving(tensor: Tensor) -> Tensor:
    return tensor.to("cpu", torch.float16, copy=True).contiguous()
