"""Takes a few values of every tensor of a pipeline, by which a checkpoint recognises the model that it began on."""

import re
from typing import Any

import torch
from torch import Tensor

from stratype.backends.clip.encoding import ClipEncoders
from stratype.backends.protocols import Pipeline
from stratype.core.backbone import NOISE_SCHEDULE

_SAMPLES_PER_TENSOR = 32
_ATTACHED = "attached LoRAs"
_PASSED_OVER = re.compile(r"\.lora_[AB]\.|\.to_q?kv\.|^(decoder|post_quant_conv)\.")
"""LoRA matrices count through the weights that they change. Fused projections are copies. Learning never decodes."""


@torch.no_grad()
def sample_weights(pipe: Pipeline, clip: ClipEncoders) -> dict[str, Tensor]:
    """For each part that learning runs, `[tensors, samples]` in fp32. An attached LoRA counts as if it were fused."""
    parts = {"U-Net": pipe.unet, "VAE": pipe.vae}
    tables = {}
    labels = ("text encoder", "second text encoder")
    for label, tokenizer, encoder in zip(labels, clip.tokenizers, clip.models, strict=False):
        parts[label] = encoder
        table = encoder.get_input_embeddings().weight
        tables[id(table)] = table[: tokenizer.vocab_size]  # Loading a textual inversion adds rows that we never read.

    samples = {NOISE_SCHEDULE: pipe.scheduler.alphas_cumprod.to("cpu", torch.float32, copy=True)}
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
