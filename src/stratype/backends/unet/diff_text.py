"""Diff-Text's two additions, as hooks on the U-Net and the ControlNet of a stock ControlNet pipeline.

They leave the attention processors alone, and act only on the calls of the thread that attached them.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from diffusers.models.attention import BasicTransformerBlock
from PIL import Image
from torch import Tensor, nn

from stratype.backends.protocols import Pipeline, PromptBatch
from stratype.backends.unet.routing import Kwargs
from stratype.core.backbone import Backbone
from stratype.core.layers import Grid
from stratype.core.prompts import Prompt
from stratype.core.step import progress_at
from stratype.lettering.diff_text import (
    attention_factors,
    carrier_words,
    contrastive_predictions,
    localised_attention_change,
)
from stratype.lettering.edges import EdgeControl

Args = tuple[Any, ...]


@contextmanager
def localised_attention(backbone: Backbone, pipe: Pipeline, batch: PromptBatch, control: EdgeControl) -> Iterator[None]:
    """Confine the attention to words such as "sign" to the texts' frames, in every cross-attention layer."""
    localiser = _Localiser(backbone, batch, control)
    blocks: list[tuple[str | None, nn.Module]] = [(None, pipe.controlnet)]
    blocks += [(layer.name, pipe.unet.get_submodule(layer.path)) for layer in backbone.spec.layers.blocks]

    with ExitStack() as hooks:
        if control.config.attention_end > 0:
            hooks.enter_context(torch.compiler.set_stance("force_eager"))  # Compiled blocks would not notice new hooks.
            hooks.enter_context(_before(pipe.controlnet, localiser.begin_step))
            for layer, block in blocks:
                for attention in _cross_attention_modules(block):
                    hooks.enter_context(_before(attention, functools.partial(localiser.before_attention, layer)))
                    hooks.enter_context(_before(attention.to_out[0], localiser.before_projection))
        yield


@contextmanager
def contrastive_prompts(pipe: Pipeline, control: EdgeControl) -> Iterator[None]:
    """Give each guided step a second pass, whose negative half has no edges and whose positive half has frames."""
    controlnet_call: Callable[..., Any] | None = None
    contrast_maps = _contrast_maps(control)

    def remember_call(controlnet: nn.Module, args: Args, kwargs: Kwargs) -> None:
        nonlocal controlnet_call, contrast_maps
        contrast_maps = contrast_maps.to(kwargs["controlnet_cond"])
        # Calling `forward` skips this hook, and the one below.
        controlnet_call = functools.partial(controlnet.forward, *args, **kwargs)

    def add_contrast(unet: nn.Module, args: Args, kwargs: Kwargs, output: tuple[Tensor]) -> tuple[Tensor] | None:
        if controlnet_call is None or not pipe.do_classifier_free_guidance:
            return None
        down_residuals, mid_residual = controlnet_call(controlnet_cond=contrast_maps)
        residuals = {"down_block_additional_residuals": down_residuals, "mid_block_additional_residual": mid_residual}
        [with_contrast] = unet.forward(*args, **kwargs | residuals)
        return (contrastive_predictions(output[0], with_contrast, control.config),)

    with ExitStack() as hooks:
        if control.config.is_contrastive:
            hooks.enter_context(_before(pipe.controlnet, remember_call))
            hooks.enter_context(pipe.unet.register_forward_hook(_in_this_thread(add_contrast), with_kwargs=True))
        yield


class _Localiser:
    """Works out each layer's change from the attention's input, and adds it on the way into the output projection."""

    def __init__(self, backbone: Backbone, batch: PromptBatch, control: EdgeControl) -> None:
        self._backbone = backbone
        self._batch = batch
        self._config = control.config
        self._masks = torch.from_numpy(np.stack([maps.mask for maps in control.maps])).to(backbone.device).float()
        self._positions: dict[Prompt, list[int]] = {}
        self._progress = 1.0
        self._latent_grid: Grid = (0, 0)
        self._change: Tensor | None = None

    def begin_step(self, _controlnet: nn.Module, args: Args, _kwargs: Kwargs) -> None:
        latents, timestep = args
        self._latent_grid = latents.shape[2:]
        self._progress = progress_at(self._backbone, timestep)

    def before_attention(self, layer: str | None, attention: Any, args: Args, kwargs: Kwargs) -> None:
        """The positive prompts' rows are the last of the batch. A `layer` of `None` is one of the ControlNet's."""
        self._change = None
        if self._progress >= self._config.attention_end:
            return
        positions = [self._carrier_positions(prompt) for prompt in self._prompts_read_by(layer)]
        if not any(positions):
            return

        positive = slice(-len(positions), None)
        context = kwargs["encoder_hidden_states"]
        split_heads = functools.partial(attention.head_to_batch_dim, out_dim=4)
        # The whole batch is projected, since a tuned concept's weights have a gate for each of its rows.
        queries = split_heads(attention.to_q(args[0])[positive]).float()
        keys = split_heads(attention.to_k(context)[positive]).float()
        values = split_heads(attention.to_v(context)[positive]).float()
        scores = attention.scale * queries @ keys.mT
        if kwargs.get("attention_mask") is not None:  # It hides the prompts of other regions.
            scores = scores + kwargs["attention_mask"][positive, None]

        is_carrier = values.new_zeros(len(positions), context.shape[1])
        for row, picture_positions in enumerate(positions):
            is_carrier[row, picture_positions] = 1
        factors = attention_factors(self._masks, self._grid_with(cells=queries.shape[2]), self._config.attention_gain)
        change = localised_attention_change(scores.softmax(-1), values, is_carrier, factors)
        self._change = change.transpose(1, 2).flatten(2)

    def before_projection(self, _projection: nn.Module, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs] | None:
        if self._change is None:
            return None
        states = args[0].clone()
        states[-len(self._change) :] += self._change.to(states.dtype)
        return (states,), kwargs

    def _prompts_read_by(self, layer: str | None) -> list[Prompt]:
        if layer is None:
            return [prompt.base for prompt in self._batch.prompts]
        return [prompt.by_layer(self._backbone.spec.layers, self._progress)[layer] for prompt in self._batch.prompts]

    def _carrier_positions(self, prompt: Prompt) -> list[int]:
        """In a prompt with edits, only a token that belongs to a carrier word throughout counts."""
        if prompt not in self._positions:
            readings = [prompt, *(version for _, version in prompt.versions)]
            self._positions[prompt] = sorted(set.intersection(*map(self._find_carriers, readings)))
        return self._positions[prompt]

    def _find_carriers(self, prompt: Prompt) -> set[int]:
        positions = set()
        for word, preceded_by in carrier_words(prompt):
            positions.update(self._backbone.token_positions(prompt, self._batch.vectors, word, preceded_by))
        return positions

    def _grid_with(self, cells: int) -> Grid:
        """Each level of the U-Net halves the sides, rounding up."""
        rows, columns = self._latent_grid
        while rows * columns > cells:
            rows = math.ceil(rows / 2)
            columns = math.ceil(columns / 2)
        return rows, columns


def _contrast_maps(control: EdgeControl) -> Tensor:
    """A blank map for each picture, and then its framed one, as a ControlNet takes them."""
    framed = _as_tensor([maps.framed_edges for maps in control.maps])
    return torch.cat([torch.zeros_like(framed), framed])


def _as_tensor(pictures: Sequence[Image.Image]) -> Tensor:
    return torch.from_numpy(np.stack([np.asarray(picture) for picture in pictures])).permute(0, 3, 1, 2) / 255


def _cross_attention_modules(model: nn.Module) -> list[Any]:
    return [module.attn2 for module in model.modules() if isinstance(module, BasicTransformerBlock)]


def _before(module: nn.Module, hook: Callable[..., Any]) -> torch.utils.hooks.RemovableHandle:
    return module.register_forward_pre_hook(_in_this_thread(hook), with_kwargs=True)


def _in_this_thread(hook: Callable[..., Any]) -> Callable[..., Any]:
    thread = threading.get_ident()
    return lambda *arguments: hook(*arguments) if threading.get_ident() == thread else None
