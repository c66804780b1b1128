"""Recovers from running out of memory."""

from __future__ import annotations

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from stratype.errors import StratypeError, explain, option

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)


def check_not_offloaded(offload: bool) -> None:
    """Offloading moves weights away between the forward pass and the backward one."""
    if offload:
        raise StratypeError(
            f"This needs gradients, which an offloaded model cannot give. Leave out {option('offload')}."
        )


def release_memory(device: torch.device) -> None:
    """Call this outside the `except` block, whose traceback still holds the tensors of the work that failed."""
    import torch

    gc.collect()
    if device.type in ("cuda", "mps", "xpu"):
        getattr(torch, device.type).empty_cache()


@contextmanager
def optional_preview(step: int) -> Iterator[None]:
    """A preview may need more memory than learning does. Whatever stops it, the run is worth more."""
    try:
        yield
    except Exception as error:
        logger.warning("There is no preview of step %d, and learning goes on. %s", step, explain(error) or repr(error))
