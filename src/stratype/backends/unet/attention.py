"""Captures the queries and keys of chosen attention layers, and runs the U-Net no further than the last of them.

The hooks project each attention module's input for themselves. So any attention processor may be in use, fused or not,
and no attention map exists unless the caller builds one.
"""

import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import torch
from diffusers import UNet2DConditionModel
from torch import Tensor, nn

from stratype.backends.unet.memory import without_checkpointing
from stratype.core.attention import Attention, AttentionByLayer, AttentionKind
from stratype.core.layers import Grid, Layer

_MODULE_NAMES = {"self": "attn1", "cross": "attn2"}


class _AllCaptured(Exception):
    """Abandons the U-Net's pass."""


def capture_attention(
    unet: UNet2DConditionModel, run: Callable[[], object], grid: Grid, layers: Collection[Layer], kind: AttentionKind
) -> AttentionByLayer:
    """The attention of `layers` while `run` calls the U-Net on latents of the size `grid`."""
    modules = {layer: _attention_modules(unet, layer, kind) for layer in layers}
    module_count = sum(map(len, modules.values()))
    queries: dict[nn.Module, Tensor] = {}
    keys: dict[nn.Module, Tensor] = {}
    masks: dict[nn.Module, Tensor | None] = {}
    thread = threading.get_ident()

    def capture(module: Any, args: tuple[Tensor, ...], kwargs: dict[str, Any]) -> None:
        if threading.get_ident() != thread:
            return
        hidden_states = args[0]
        context = kwargs.get("encoder_hidden_states")
        if isinstance(context, tuple):  # An IP-Adapter pairs the text with pictures.
            context = context[0]
        # Fusing QKV leaves these two projections in place, and a LoRA has its scale only while the pass lasts.
        queries[module] = _split_heads(module.to_q(hidden_states), module.heads)
        keys[module] = _split_heads(module.to_k(hidden_states if context is None else context), module.heads)
        masks[module] = None if context is None else kwargs.get("attention_mask")
        if len(keys) == module_count:
            raise _AllCaptured

    with ExitStack() as undo, suppress(_AllCaptured):
        undo.enter_context(torch.compiler.set_stance("force_eager"))  # Compiled blocks would not notice new hooks.
        undo.enter_context(without_checkpointing(unet))
        for layer_modules in modules.values():
            for module in layer_modules:
                undo.enter_context(module.register_forward_pre_hook(capture, with_kwargs=True))
        run()

    attention = {}
    for layer, layer_modules in modules.items():
        layer_queries = torch.cat([queries[module] for module in layer_modules], dim=1)
        layer_keys = torch.cat([keys[module] for module in layer_modules], dim=1)
        attention[layer] = list(map(Attention, layer_queries.unflatten(2, layer.grid(grid)), layer_keys))
        if (mask := masks[layer_modules[0]]) is not None:
            biases = mask.expand(-1, layer_queries.shape[2], -1).unflatten(1, layer.grid(grid))
            attention[layer] = [replace(one, bias=bias) for one, bias in zip(attention[layer], biases, strict=True)]
    return attention


def _attention_modules(unet: UNet2DConditionModel, layer: Layer, kind: AttentionKind) -> list[nn.Module]:
    blocks = unet.get_submodule(layer.path).transformer_blocks
    return [getattr(block, _MODULE_NAMES[kind]) for block in blocks]


def _split_heads(states: Tensor, heads: int) -> Tensor:
    """From `[batch, tokens, heads * width]` to `[batch, heads, tokens, width]`, in float32."""
    return torch.unflatten(states.float(), -1, (heads, -1)).transpose(1, 2)
