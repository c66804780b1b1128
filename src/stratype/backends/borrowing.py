"""Borrows a caller's model for the length of a block, and gives it back as it was."""

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from stratype.errors import StratypeError

_locks: weakref.WeakKeyDictionary[nn.Module, threading.RLock] = weakref.WeakKeyDictionary()
_in_use: weakref.WeakSet[nn.Module] = weakref.WeakSet()


@contextmanager
def exclusive(denoiser: nn.Module) -> Iterator[None]:
    """Have the model to ourselves: other threads wait for their turn."""
    with _locks.setdefault(denoiser, threading.RLock()):
        if denoiser in _in_use:
            raise StratypeError("This model is already being steered. Leave that `with` block before opening another.")
        _in_use.add(denoiser)
        try:
            yield
        finally:
            _in_use.remove(denoiser)


@contextmanager
def overridden(module: nn.Module, **attributes: Any) -> Iterator[None]:
    """Set attributes on this instance alone, for the length of the block."""
    previous = {name: value for name, value in vars(module).items() if name in attributes}
    vars(module).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del vars(module)[name]
        vars(module).update(previous)
