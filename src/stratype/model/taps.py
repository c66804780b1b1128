"""Reads the queries and keys of chosen attention layers, and runs the U-Net no further than the last of them.

The hooks project each attention module's input for themselves. So any attention processor may be in use, fused or not,
and no attention map exists unless the caller builds one.
"""

import math
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from torch import Tensor

from stratype.model.editing import Grid, Step
from stratype.model.layers import Layer


@dataclass(frozen=True)
class Attention:
    """One picture's attention in one layer. Where a layer is several blocks deep, as in SDXL, they add to its heads."""

    queries: Tensor
    """`[heads, rows, columns, width]`"""
    keys: Tensor
    """`[heads, keys, width]`"""

    @property
    def grid(self) -> Grid:
        return self.queries.shape[1], self.queries.shape[2]

    def within(self, rows: slice, columns: slice) -> Self:
        """The attention paid by a part of the picture, to all of the keys."""
        return type(self)(self.queries[:, rows, columns], self.keys)

    def maps(self) -> Tensor:
        """`[rows, columns, keys]`: the mean over heads of `softmax(QKᵀ/√d)`."""
        return (self.queries @ self.keys[:, None].mT / math.sqrt(self.keys.shape[2])).softmax(-1).mean(0)


def grid_of(layer: Layer, latent: Grid) -> Grid:
    """The size of a layer's maps. Halving an odd side rounds up."""
    return -(-latent[0] >> layer.level), -(-latent[1] >> layer.level)


def up_layers(step: Step, side: float) -> list[Layer]:
    """The up layers of the coarsest level whose maps are about `side` across or more, or else of the finest."""
    layers = [layer for layer in step.model.layers.blocks if layer.path.startswith("up_blocks")]
    large = [layer for layer in layers if math.prod(grid_of(layer, step.grid)) > side**2 / 2]
    level = (large[0] if large else layers[-1]).level
    return [layer for layer in layers if layer.level == level]


class _Finished(Exception):
    """Abandons the U-Net's pass."""


def read_attention(
    step: Step, layers: Collection[Layer], kind: Literal["self", "cross"]
) -> dict[Layer, list[Attention]]:
    """The fp32 attention of each of the step's pictures in each of `layers`. It has gradients if the inputs do."""
    unet, name = step.model.unet, "attn1" if kind == "self" else "attn2"
    stacks = {
        layer: [getattr(block, name) for block in unet.get_submodule(layer.path).transformer_blocks] for layer in layers
    }
    modules = [module for stack in stacks.values() for module in stack]
    queries: dict[Any, Tensor] = {}
    keys: dict[Any, Tensor] = {}

    def note(module: Any, args: tuple[Tensor, ...], kwargs: dict[str, Any]) -> None:
        context = kwargs.get("encoder_hidden_states")
        context = context[0] if isinstance(context, tuple) else context  # An IP-Adapter pairs the text with pictures.
        # Fusing QKV leaves these two projections in place, and a LoRA has its scale only while the pass lasts.
        queries[module] = _split_heads(module.to_q(args[0]), module.heads)
        keys[module] = _split_heads(module.to_k(args[0] if context is None else context), module.heads)
        if len(keys) == len(modules):
            raise _Finished

    with ExitStack() as undo, suppress(_Finished):
        undo.enter_context(torch.compiler.set_stance("force_eager"))  # Compiled blocks would not notice new hooks.
        if unet.mid_block.gradient_checkpointing:  # It would replay the blocks after the hooks have gone.
            unet.disable_gradient_checkpointing()
            undo.callback(unet.enable_gradient_checkpointing)
        for module in modules:
            undo.enter_context(module.register_forward_pre_hook(note, with_kwargs=True))
        step.predict()

    def pictures(layer: Layer) -> list[Attention]:
        q, k = (torch.cat([found[module] for module in stacks[layer]], dim=1) for found in (queries, keys))
        return list(map(Attention, q.unflatten(2, grid_of(layer, step.grid)), k))

    return {layer: pictures(layer) for layer in layers}


def _split_heads(states: Tensor, heads: int) -> Tensor:
    return torch.unflatten(states.float(), -1, (heads, -1)).transpose(1, 2)
