"""Gives an isolated region its own statistics in each of the U-Net's group norms.

A group norm takes them over the whole picture, so a strong subject scales down a weak one until that is not drawn.
A norm's call carries no keyword arguments, so the regions of the current call are kept in a context variable.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from torch import Tensor, nn

from stratype.core.regions import Region

_regions: ContextVar[Sequence[Region]] = ContextVar("isolated_regions", default=())


@contextmanager
def isolation(unet: nn.Module) -> Iterator[None]:
    with ExitStack() as hooks:
        for module in unet.modules():
            if isinstance(module, nn.GroupNorm):
                hooks.enter_context(module.register_forward_hook(_normalise_regions))
        yield


def isolate(regions: Sequence[Region]) -> None:
    """Set the regions of this thread's next U-Net call. Under `isolation`, every call must be preceded by this."""
    _regions.set(regions)


def _normalise_regions(norm: nn.Module, args: tuple[Tensor, ...], output: Tensor) -> Tensor:
    for region in _regions.get():
        rows, columns = region.cells((output.shape[2], output.shape[3]))
        part = args[0][:, :, rows, columns]
        if part.shape[2] * part.shape[3] > 1:  # One cell has no spread to measure.
            output[:, :, rows, columns] = norm.forward(part)
    return output
