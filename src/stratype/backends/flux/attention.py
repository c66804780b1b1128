"""An attention processor for every kind of Flux block, which keeps the streams apart and can hand over its maps.

It attends once for each stream, with no mask. A mask would rule out flash attention, and would still pay for the scores
that it hides. The projections are the block's own modules, so LoRAs, quantisation and offloading act as they always do.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from diffusers.models.attention_dispatch import dispatch_attention_fn
from diffusers.models.embeddings import apply_rotary_emb
from torch import Tensor, nn

from stratype.backends.borrowing import overridden
from stratype.backends.flux.streams import Group, Reading, TokenLayout
from stratype.core.attention import Attention, AttentionByLayer, AttentionKind
from stratype.core.layers import Layer
from stratype.errors import StratypeError

PASS_KEYWORD = "stream_pass"
"""The key in `joint_attention_kwargs` under which a `StreamPass` travels with its call."""

_STOCK_PROCESSORS = ("FluxAttnProcessor", "Flux2AttnProcessor", "Flux2ParallelSelfAttnProcessor")


class AllCaptured(Exception):
    """Abandons the transformer's pass."""


class StreamPass:
    """One call of the transformer. It ends at the last of the `wanted` layers, if there are any."""

    def __init__(
        self,
        layout: TokenLayout,
        readings: Mapping[Layer, Reading],
        wanted: Collection[Layer] = (),
        kind: AttentionKind = "cross",
    ) -> None:
        self.wanted = wanted
        self.captured: AttentionByLayer = {}
        self._layout = layout
        self._readings = readings
        self._kind = kind
        self._groups: dict[Reading, list[Group]] = {}

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor, backend: object) -> Tensor:
        """Each tensor is `[batch, tokens, heads, width]`."""
        if layer in self.wanted:
            self.captured[layer] = self._picture_attention(layer, query, key)
            if len(self.captured) == len(self.wanted):
                raise AllCaptured
        output: Tensor
        if len(self._layout.streams) == 1:
            output = dispatch_attention_fn(query, key, value, backend=backend)
            return output.to(query.dtype)

        outputs: dict[int, Tensor] = {}
        for queries, keys in self._groups_of(layer):
            attended = dispatch_attention_fn(
                _taken(query, queries), _taken(key, keys), _taken(value, keys), backend=backend
            )
            pieces = attended.split([run.stop - run.start for run in queries], dim=1)
            outputs.update(zip([run.start for run in queries], pieces, strict=True))
        return torch.cat([outputs[start] for start in sorted(outputs)], dim=1).to(query.dtype)

    def _groups_of(self, layer: Layer) -> list[Group]:
        reading = self._readings[layer]
        if reading not in self._groups:
            self._groups[reading] = self._layout.groups(reading)
        return self._groups[reading]

    def _picture_attention(self, layer: Layer, query: Tensor, key: Tensor) -> list[Attention]:
        """The text's keys are those of the layer's prompt, and then of each of its regions' prompts."""
        layout = self._layout
        streams = dict.fromkeys(stream for _, stream in self._readings[layer])
        text = torch.cat([layout.tokens_of(stream) for stream in streams]).to(key.device)
        positions = torch.arange(key.shape[1], device=key.device)
        picture = positions[layout.picture_tokens]
        references = positions[layout.picture_tokens.stop :]
        asked, others = (text, picture) if self._kind == "cross" else (picture, text)
        order = torch.cat([asked, others, references])

        bias = None
        if len(streams) > 1:
            bias = torch.full((key.shape[1], key.shape[1]), -math.inf, device=key.device)
            for queries, keys in self._groups_of(layer):
                bias[_taken(positions[None], queries).T, _taken(positions[None], keys)] = 0
            bias = bias[layout.picture_tokens, order].view(*layout.grid, -1)

        picture_queries = query[:, layout.picture_tokens].transpose(1, 2).unflatten(2, layout.grid).float()
        ordered_keys = key.index_select(1, order).transpose(1, 2).float()
        attention = []
        for queries, keys in zip(picture_queries, ordered_keys, strict=True):
            attention.append(Attention(queries, keys[:, : len(asked)], keys[:, len(asked) :], bias))
        return attention


def _taken(states: Tensor, runs: Sequence[slice]) -> Tensor:
    """Those tokens of `[batch, tokens, ...]`. A single run needs no copy."""
    pieces = [states[:, run] for run in runs]
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim=1)


@contextmanager
def stream_processors(transformer: nn.Module, layers: Collection[Layer]) -> Iterator[None]:
    """Within the block these layers obey a call's `StreamPass`. Compiled code would not notice, so all is eager."""
    with ExitStack() as undo:
        undo.enter_context(torch.compiler.set_stance("force_eager"))
        for layer in layers:
            module = transformer.get_submodule(f"{layer.path}.attn")
            if not isinstance(module.processor, _StreamProcessor):
                undo.enter_context(overridden(module, processor=_StreamProcessor(layer, module.processor)))
        yield


class _StreamProcessor:
    """A call without a `StreamPass`, such as another thread's, goes to the block's own processor."""

    def __init__(self, layer: Layer, stock: Any) -> None:
        if type(stock).__name__ not in _STOCK_PROCESSORS or stock._parallel_config is not None:
            raise StratypeError(
                "Layer prompts and lettering need Flux's stock attention on one device, and this model's is changed "
                f"({type(stock).__name__}). Unload any IP-Adapter, and turn off parallelism."
            )
        self._layer = layer
        self._stock = stock

    def __call__(
        self,
        attn: Any,
        hidden_states: Tensor,
        *args: Any,
        stream_pass: StreamPass | None = None,
    ) -> Any:
        """diffusers passes any text, then the mask and the rotation, by position."""
        if stream_pass is None:
            return self._stock(attn, hidden_states, *args)
        *text, mask, rotation = args
        if mask is not None:
            raise StratypeError("Layer prompts and lettering cannot be combined with an attention_mask. Leave it out.")

        def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
            query = apply_rotary_emb(query, rotation, sequence_dim=1)
            key = apply_rotary_emb(key, rotation, sequence_dim=1)
            return stream_pass.attend(self._layer, query, key, value, self._stock._attention_backend).flatten(2)

        if hasattr(attn, "to_qkv_mlp_proj"):  # klein's single-stream blocks keep their MLP inside the attention.
            qkv, mlp = attn.to_qkv_mlp_proj(hidden_states).tensor_split([3 * attn.inner_dim], dim=-1)
            attended = attend(*_normalised_heads(qkv.chunk(3, dim=-1), attn.norm_q, attn.norm_k, attn.head_dim))
            return attn.to_out(torch.cat([attended, attn.mlp_act_fn(mlp)], dim=-1))

        picture_heads = _picture_heads(attn, hidden_states)
        [text_states] = text
        if text_states is None:  # FLUX.1's single-stream blocks have joined the text to the picture already.
            return attend(*picture_heads)
        pairs = zip(_text_heads(attn, text_states), picture_heads, strict=True)
        attended = attend(*(torch.cat(pair, dim=1) for pair in pairs))
        text_output, picture_output = attended.tensor_split([text_states.shape[1]], dim=1)
        return attn.to_out[0](picture_output.contiguous()), attn.to_add_out(text_output.contiguous())


def _picture_heads(attn: Any, states: Tensor) -> list[Tensor]:
    if attn.fused_projections:
        projected = attn.to_qkv(states).chunk(3, dim=-1)
    else:
        projected = attn.to_q(states), attn.to_k(states), attn.to_v(states)
    return _normalised_heads(projected, attn.norm_q, attn.norm_k, attn.head_dim)


def _text_heads(attn: Any, states: Tensor) -> list[Tensor]:
    if attn.fused_projections:
        projected = attn.to_added_qkv(states).chunk(3, dim=-1)
    else:
        projected = attn.add_q_proj(states), attn.add_k_proj(states), attn.add_v_proj(states)
    return _normalised_heads(projected, attn.norm_added_q, attn.norm_added_k, attn.head_dim)


def _normalised_heads(projected: Collection[Tensor], query_norm: Any, key_norm: Any, width: int) -> list[Tensor]:
    """The queries, keys and values, each as `[batch, tokens, heads, width]`."""
    query, key, value = (torch.unflatten(states, -1, (-1, width)) for states in projected)
    return [query_norm(query), key_norm(key), value]
