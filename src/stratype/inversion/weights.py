"""Tells whether two loaded models have the same weights, whoever loaded them and in whatever precision.

A hash would change with the precision. So a few values of every tensor are kept, and compared to within rounding.
"""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from stratype.model.model import Model

_SAMPLES_PER_TENSOR = 32
_ATTACHED = "attached LoRAs"
_SCHEDULE = "noise schedule"
_PASSED_OVER = re.compile(r"\.lora_[AB]\.|\.to_q?kv\.|^(decoder|post_quant_conv)\.")
"""LoRA matrices count through the weights that they change. Fused projections are copies. Learning never decodes."""
_FLOAT32_ROUNDING = 1e-5


@torch.no_grad()
def sample_weights(model: Model) -> dict[str, Tensor]:
    """For each part that learning runs, `[tensors, samples]` in fp32. An attached LoRA counts as if it were fused."""
    parts = {"U-Net": model.unet, "VAE": model.pipe.vae}
    tables = {}
    for label, (tokenizer, encoder) in zip(("text encoder", "second text encoder"), model.encoders, strict=False):
        parts[label] = encoder
        table = encoder.get_input_embeddings().weight
        tables[id(table)] = table[: tokenizer.vocab_size]  # Loading a textual inversion adds rows that we never read.

    samples = {_SCHEDULE: model.pipe.scheduler.alphas_cumprod.to("cpu", torch.float32, copy=True)}
    updates: list[Tensor] = []
    for label, part in parts.items():
        lora_updates = _sample_lora_updates(part)
        updates += lora_updates.values()
        rows = {}
        for name, parameter in part.named_parameters():
            if _PASSED_OVER.search(name):
                continue
            row = _sample(tables.get(id(parameter), parameter))
            if id(parameter) in lora_updates:
                row = row + lora_updates[id(parameter)]
            rows[name.replace(".base_layer", "")] = row.float()
        samples[label] = torch.stack([rows[name] for name in sorted(rows)]).cpu()
    if updates:  # In half precision a small update is lost in the sum above, though the model still applies it.
        samples[_ATTACHED] = torch.stack([update.float() for update in updates]).cpu()
    return samples


def changed_parts(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> list[str]:
    """The parts that both have samples of, and that differ by more than rounding."""
    changed = []
    for label in sorted(before.keys() & after.keys()):
        if before[label].shape != after[label].shape:
            same = False
        elif label == _SCHEDULE:
            same = torch.allclose(before[label], after[label], atol=_FLOAT32_ROUNDING)
        else:
            same = _same_but_for_rounding(before[label], after[label])
        if not same:
            changed.append(label)
    return changed


def _sample(weight: Tensor) -> Tensor:
    places = torch.arange(_SAMPLES_PER_TENSOR) * (weight.numel() - 1) // (_SAMPLES_PER_TENSOR - 1)
    return weight.flatten()[places.to(weight.device)]


def _sample_lora_updates(part: Any) -> dict[int, Tensor]:
    """Samples of what PEFT's active, unfused adapters add to each weight, by the weight's `id`."""
    updates: dict[int, Tensor] = {}
    for layer in part.modules():
        if not hasattr(layer, "lora_A") or layer.disable_adapters or layer.merged:
            continue
        weight = layer.get_base_layer().weight
        for adapter in layer.active_adapters:
            if adapter in layer.lora_A:
                update = _sample(layer.get_delta_weight(adapter)).to(weight.dtype)
                updates[id(weight)] = updates.get(id(weight), 0) + update
    return updates


def _same_but_for_rounding(before: Tensor, after: Tensor) -> bool:
    """No value may move by more than a few roundings. At equal precision, most of each tensor may not move at all."""
    rounding_before = _rounding(before)
    rounding_after = _rounding(after)
    magnitude = before.abs() + before.abs().mean(1, keepdim=True)
    distance = (before - after).abs() - torch.finfo(torch.float16).smallest_normal * torch.finfo(torch.float16).eps
    if (distance > 2 * torch.maximum(rounding_before, rounding_after) * magnitude).any():
        return False
    moved = (distance > _FLOAT32_ROUNDING * magnitude).float().mean(1, keepdim=True)
    return not ((rounding_before == rounding_after) & (moved > 0.5)).any()


def _rounding(samples: Tensor) -> Tensor:
    """Each row's relative precision. It is read from the values, since a model in fp32 may come from an fp16 file."""
    rounding = torch.full((len(samples), 1), _FLOAT32_ROUNDING)
    for dtype in (torch.float16, torch.bfloat16):
        exact = (samples.to(dtype).float() == samples).all(1, keepdim=True)
        rounding[exact] = torch.finfo(dtype).eps
    return rounding
