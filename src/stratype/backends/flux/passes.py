"""Runs a Flux transformer with a `Routing`: to its output, or only as far as some blocks' attention."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from diffusers.hooks.group_offloading import _is_group_offload_enabled
from torch import Tensor, nn
from torch.nn.functional import pixel_shuffle, pixel_unshuffle
from torch.utils.checkpoint import checkpoint

from stratype.backends.borrowing import overridden
from stratype.backends.flux.attention import PASS_KEYWORD, AllCaptured, StreamPass, stream_processors
from stratype.backends.flux.streams import Routing, TokenLayout
from stratype.backends.step_hooks import Packing
from stratype.core.attention import AttentionByLayer, AttentionKind
from stratype.core.layers import POOLED, Grid, Layer

Kwargs = dict[str, Any]


class Patches(Packing):
    """Each 2 × 2 patch of the latents is one token. The tokens of any reference pictures come after."""

    def pack(self, latents: Tensor) -> Tensor:
        return pixel_unshuffle(latents, 2).flatten(2).mT.contiguous()

    def unpack(self, packed: Tensor, grid: Grid) -> Tensor:
        rows, columns = grid
        patches = packed[:, : rows * columns // 4].mT
        return pixel_shuffle(torch.unflatten(patches, 2, (rows // 2, columns // 2)), 2)


PATCHES = Patches()


def without_compiled_wrapper(transformer: Any) -> Any:
    return getattr(transformer, "_orig_mod", transformer)


@dataclass(frozen=True)
class Denoiser:
    """A Flux transformer. Its methods take the `kwargs` of a stock call, and the `grid` of the latents."""

    module: Any
    call: Callable[..., Any]
    """Calls the module, with whatever offloading and compilation it has."""

    def predict(self, kwargs: Kwargs, routing: Routing, grid: Grid) -> Tensor:
        """The packed output. With one stream, this is a stock call."""
        kwargs = _with_text(kwargs, routing, grid)
        if len(routing.streams) == 1:
            output: Tensor = self.call(**kwargs)[0]
            return output
        return self._run(kwargs, routing, StreamPass(_layout(kwargs, routing, grid), routing.readings))

    def read_attention(
        self, kwargs: Kwargs, routing: Routing, grid: Grid, layers: Collection[Layer], kind: AttentionKind
    ) -> AttentionByLayer:
        stream_pass = StreamPass(_layout(kwargs, routing, grid), routing.readings, set(layers), kind)
        with suppress(AllCaptured):
            self._run(_with_text(kwargs, routing, grid), routing, stream_pass)
        return {layer: stream_pass.captured[layer] for layer in layers}

    def _run(self, kwargs: Kwargs, routing: Routing, stream_pass: StreamPass) -> Tensor:
        attention_kwargs = {**kwargs["joint_attention_kwargs"], PASS_KEYWORD: stream_pass}
        with ExitStack() as stack:
            stack.enter_context(stream_processors(self.module, routing.readings))
            if torch.is_grad_enabled():
                has_scale = attention_kwargs.get("scale", 1) != 1
                stack.enter_context(self._sparing_memory(routing.readings, stream_pass.wanted, has_scale))
            output: Tensor = self.call(**kwargs | {"joint_attention_kwargs": attention_kwargs})[0]
        return output

    @contextmanager
    def _sparing_memory(
        self, layers: Collection[Layer], captured: Collection[Layer], has_scale: bool
    ) -> Iterator[None]:
        """A block's activations are larger than its weights at 1,024 pixels, so the backward pass recomputes them.

        That cannot be done where a block runs only in its offloading group's turn, or where a LoRA's scale lasts only
        for the call. They then wait on the CPU.
        """
        if has_scale or _is_group_offload_enabled(self.module):
            with overridden(self.module, gradient_checkpointing=False), torch.autograd.graph.save_on_cpu():
                yield
            return
        layer_of = {self.module.get_submodule(layer.path): layer for layer in layers}

        def run_block(block: nn.Module, *args: Any) -> Any:
            with stream_processors(self.module, [layer_of[block]]):
                return block(*args)

        def checkpointed(block: nn.Module, *args: Any) -> Any:
            if layer_of[block] in captured:
                return block(*args)
            return checkpoint(run_block, block, *args, use_reentrant=False, preserve_rng_state=False)

        with overridden(self.module, gradient_checkpointing=True, _gradient_checkpointing_func=checkpointed):
            yield


def _with_text(kwargs: Kwargs, routing: Routing, grid: Grid) -> Kwargs:
    latents = kwargs["hidden_states"]
    routed = kwargs | {
        "encoder_hidden_states": routing.text().to(latents),
        "txt_ids": _layout(kwargs, routing, grid).text_positions(kwargs["txt_ids"]),
        "joint_attention_kwargs": dict(kwargs.get("joint_attention_kwargs") or {}),  # The transformer changes it.
    }
    if routing.pooled_prompts:
        routed["pooled_projections"] = routing.encoded.at(POOLED, routing.pooled_prompts).to(latents)
    return routed


def _layout(kwargs: Kwargs, routing: Routing, grid: Grid) -> TokenLayout:
    rows, columns = next(iter(routing.readings)).grid(grid)
    reference_length = kwargs["hidden_states"].shape[1] - rows * columns
    return TokenLayout(routing.streams, routing.encoded.embeddings.shape[1], (rows, columns), reference_length)
