"""Gives each cross-attention layer a text context of its own: `U(x | t, p_1, ..., p_n)` in section 3.1 of P+.

The contexts travel with the call, inside `cross_attention_kwargs`, and a hook on each transformer block takes its own
out. So the hooks keep no state, and a call that brings no contexts passes untouched. They sit outside gradient
checkpointing and regional compilation, and leave the attention processors, with any LoRA or IP-Adapter, alone.

In a layer with regions, the context is several prompts end to end, and an attention mask shows each cell just one.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from stratype.core.layers import POOLED, LayerMap
from stratype.core.regions import WHOLE_PICTURE, Region
from stratype.errors import StratypeError

_CONTEXTS = "stratype_contexts"
_REGIONS = "stratype_regions"
_HIDDEN = -10_000.0  # As in diffusers' own masks.

Kwargs = dict[str, Any]


def with_contexts(kwargs: Kwargs, contexts: Mapping[str, Tensor]) -> Kwargs:
    """A U-Net call's keyword arguments, with a context for each named layer. The call must be made under `routing`."""
    attention_kwargs = {**(kwargs.get("cross_attention_kwargs") or {}), _CONTEXTS: dict(contexts)}
    routed = {**kwargs, "cross_attention_kwargs": attention_kwargs}
    if POOLED in contexts:
        routed["added_cond_kwargs"] = {**kwargs["added_cond_kwargs"], "text_embeds": contexts[POOLED]}
    return routed


def with_regions(kwargs: Kwargs, regions: Mapping[str, Sequence[Region]]) -> Kwargs:
    """The arguments from `with_contexts`, in which these layers' contexts go on with a prompt for each region."""
    if regions and kwargs.get("encoder_attention_mask") is not None:
        raise StratypeError("Regions need the U-Net's encoder_attention_mask for themselves. Leave it out.")
    return {**kwargs, "cross_attention_kwargs": {**kwargs["cross_attention_kwargs"], _REGIONS: dict(regions)}}


def has_contexts(kwargs: Kwargs) -> bool:
    return _CONTEXTS in (kwargs.get("cross_attention_kwargs") or {})


@contextmanager
def routing(unet: nn.Module, layers: LayerMap) -> Iterator[None]:
    with ExitStack() as hooks:
        for layer in layers.blocks:
            block = unet.get_submodule(layer.path)
            hooks.enter_context(block.register_forward_pre_hook(partial(_take_context, layer.name), with_kwargs=True))
        yield


def _take_context(layer: str, _block: nn.Module, args: tuple[Any, ...], kwargs: Kwargs) -> tuple[Any, Kwargs] | None:
    attention_kwargs = dict(kwargs.get("cross_attention_kwargs") or {})
    contexts = attention_kwargs.pop(_CONTEXTS, None)
    if contexts is None:
        return None
    context = kwargs["encoder_hidden_states"]
    if regions := attention_kwargs.pop(_REGIONS, {}).get(layer):
        base_prompt = context[0] if isinstance(context, tuple) else context
        mask = _region_mask(regions, args[0], contexts[layer], base_prompt.shape[1])
        kwargs = {**kwargs, "encoder_attention_mask": mask}
    if layer in contexts and isinstance(context, tuple):  # With an IP-Adapter, the text is the first item of a pair.
        context = (contexts[layer], *context[1:])
    elif layer in contexts:
        context = contexts[layer]
    return args, {**kwargs, "encoder_hidden_states": context, "cross_attention_kwargs": attention_kwargs or None}


def _region_mask(regions: Sequence[Region], hidden_states: Tensor, context: Tensor, prompt_length: int) -> Tensor:
    """A `[batch, cells, tokens]` bias that shows each cell the prompt of the last region that holds it."""
    batch, _, rows, columns = hidden_states.shape
    mask = context.new_empty(rows, columns, context.shape[1])
    for index, region in enumerate([WHOLE_PICTURE, *regions]):
        cells = mask[region.cells((rows, columns))]
        cells.fill_(_HIDDEN)
        cells.narrow(-1, index * prompt_length, prompt_length).zero_()
    return mask.flatten(0, 1).expand(batch, -1, -1)
