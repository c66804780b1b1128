"""Fits a training step into memory, and keeps the model out of the gradients while it runs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from stratype.errors import StratypeError
from stratype.model.model import Model

_SAVED_PER_FEATURE = 60
"""Values that a pass keeps for the backward pass, for each feature that enters a transformer layer."""
_HOST_BUDGET = 6 * 2**30


def check_resident(offloaded: bool) -> None:
    """Offloading moves weights away between the forward pass and the backward one."""
    if offloaded:
        raise StratypeError("Learning cannot use an offloaded model. Leave out --offload: batches are split to fit.")


def samples_that_fit(model: Model, size: int) -> int:
    """How many samples' activations fit at once. It goes by the device's capacity, so a resumed run splits alike."""
    features = 0
    for layer in model.layers.blocks:
        block = model.unet.get_submodule(layer.path)
        features += (size // model.cell >> layer.level) ** 2 * block.inner_dim * len(block.transformer_blocks)
    budget = _HOST_BUDGET
    if model.device.type == "cuda":
        weights = sum(parameter.nbytes for part in _parts(model) for parameter in part.parameters())
        budget = int(0.7 * (torch.cuda.get_device_properties(model.device).total_memory - weights))
    return max(0, budget // (features * _SAVED_PER_FEATURE * int(model.unet.dtype.itemsize)))


@contextmanager
def frozen(model: Model, recompute: bool) -> Iterator[None]:
    """Freeze every weight. With `recompute`, the U-Net also trades time for memory by gradient checkpointing."""
    with ExitStack() as stack:
        for parameter in (parameter for part in _parts(model) for parameter in part.parameters()):
            if parameter.requires_grad:
                stack.callback(parameter.requires_grad_, True)
                parameter.requires_grad_(False)
        if recompute and not model.unet.is_gradient_checkpointing:
            stack.callback(model.unet.disable_gradient_checkpointing)
            model.unet.enable_gradient_checkpointing()
        yield


def _parts(model: Model) -> list[torch.nn.Module]:
    return [model.unet, *(encoder for _, encoder in model.encoders)]
