"""Gives each cross-attention layer a text context of its own: `U(x | t, p_1, ..., p_n)` in section 3.1 of P+.

The contexts travel with the call, inside `cross_attention_kwargs`, and a hook on each transformer block takes its own
out. So the hooks keep no state, and a call that brings no contexts passes untouched. They sit outside gradient
checkpointing and regional compilation, and leave the attention processors, with any LoRA or IP-Adapter, alone.
"""

import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor

from stratype.errors import StratypeError
from stratype.model.layers import POOLED
from stratype.model.model import Model

_CONTEXTS = "stratype_contexts"
_locks: weakref.WeakKeyDictionary[Any, threading.RLock] = weakref.WeakKeyDictionary()
_routed: weakref.WeakSet[Any] = weakref.WeakSet()

Arguments = dict[str, Any]


def with_contexts(arguments: Arguments, contexts: Mapping[str, Tensor]) -> Arguments:
    """A U-Net call's keyword arguments, with a context for each named layer. The call must be made under `routing`."""
    routed = {**arguments, "cross_attention_kwargs": {**(arguments.get("cross_attention_kwargs") or {})}}
    routed["cross_attention_kwargs"][_CONTEXTS] = dict(contexts)
    if POOLED in contexts:
        routed["added_cond_kwargs"] = {**arguments["added_cond_kwargs"], "text_embeds": contexts[POOLED]}
    return routed


@contextmanager
def routing(model: Model) -> Iterator[None]:
    """Hook the model's layers, and have the model to ourselves: other threads wait for their turn."""
    with _locks.setdefault(model.unet, threading.RLock()), ExitStack() as stack:
        if model.unet in _routed:
            raise StratypeError("This model is already being steered. Leave that `with` block before opening another.")
        _routed.add(model.unet)
        stack.callback(_routed.remove, model.unet)
        for layer in model.layers.blocks:
            block = model.unet.get_submodule(layer.path)
            stack.enter_context(block.register_forward_pre_hook(partial(_take_context, layer.name), with_kwargs=True))
        yield


def _take_context(name: str, _block: Any, args: tuple[Any, ...], kwargs: Arguments) -> tuple[Any, Arguments] | None:
    options = dict(kwargs.get("cross_attention_kwargs") or {})
    if (contexts := options.pop(_CONTEXTS, None)) is None:
        return None
    context = kwargs["encoder_hidden_states"]
    if name in contexts:  # With an IP-Adapter, the text is the first item of a pair.
        context = (contexts[name], *context[1:]) if isinstance(context, tuple) else contexts[name]
    return args, {**kwargs, "encoder_hidden_states": context, "cross_attention_kwargs": options or None}
