"""Fits a training step into memory, and keeps the model out of the gradients while it runs."""

import gc
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from stratype.errors import StratypeError, explain
from stratype.model.model import Model

logger = logging.getLogger(__name__)

# How many values a pass keeps for the backward pass. CUDA's counts are fitted to the peaks of the full-size SD 1.5
# and SDXL architectures, in bf16 on an H100.
_CUDA_PER_TRANSFORMER_FEATURE = 20
_CUDA_PER_CONVOLUTION_FEATURE = 120
_CUDA_PER_ENCODER_FEATURE = 18
_HOST_PER_TRANSFORMER_FEATURE = 60

_CUDA_USABLE_SHARE = 0.85
"""The rest of the free memory is left for workspaces and fragmentation."""
_HOST_BUDGET = 6 * 2**30


def check_resident(offloaded: bool) -> None:
    """Offloading moves weights away between the forward pass and the backward one."""
    if offloaded:
        raise StratypeError("Learning cannot use an offloaded model. Leave out --offload: batches are split to fit.")


def samples_that_fit(model: Model, size: int) -> int:
    """An estimate of how many samples' activations fit at once. 0 calls for gradient checkpointing."""
    if model.device.type != "cuda":
        values = _transformer_features(model, size) * _HOST_PER_TRANSFORMER_FEATURE
        return _HOST_BUDGET // (values * int(model.unet.dtype.itemsize))
    free, _ = torch.cuda.mem_get_info(model.device)  # What every model part and every other process has left.
    cached = torch.cuda.memory_reserved(model.device) - torch.cuda.memory_allocated(model.device)
    return samples_within(int(_CUDA_USABLE_SHARE * (free + cached)), model, size)


def samples_within(budget: int, model: Model, size: int) -> int:
    """How many samples fit in `budget` bytes of a CUDA device. Passes of several also keep the text encoders' graph."""
    convolution_features = (size // model.cell) ** 2 * model.unet.config.block_out_channels[0]
    per_sample = convolution_features * _CUDA_PER_CONVOLUTION_FEATURE
    per_sample += _transformer_features(model, size) * _CUDA_PER_TRANSFORMER_FEATURE
    encoder_graph = _encoder_features(model) * _CUDA_PER_ENCODER_FEATURE

    values = budget // model.unet.dtype.itemsize
    if values < per_sample:
        return 0
    return int(max(1, (values - encoder_graph) // per_sample))


def release_memory(device: torch.device) -> None:
    """Call this outside the `except` block, whose traceback still holds the tensors of the work that failed."""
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


@contextmanager
def frozen(model: Model, recompute: bool) -> Iterator[None]:
    """Freeze every weight. With `recompute`, the U-Net also trades time for memory by gradient checkpointing."""
    parts = [model.unet, *(encoder for _, encoder in model.encoders)]
    with ExitStack() as stack:
        for part in parts:
            for parameter in part.parameters():
                if parameter.requires_grad:
                    stack.callback(parameter.requires_grad_, True)
                    parameter.requires_grad_(False)
        if recompute and not model.unet.is_gradient_checkpointing:
            stack.callback(model.unet.disable_gradient_checkpointing)
            model.unet.enable_gradient_checkpointing()
        yield


def _transformer_features(model: Model, size: int) -> int:
    """The values that enter the U-Net's transformer layers, for one sample."""
    features = 0
    for layer in model.layers.blocks:
        block = model.unet.get_submodule(layer.path)
        side = max(1, size // model.cell >> layer.level)
        features += side**2 * block.inner_dim * len(block.transformer_blocks)
    return features


def _encoder_features(model: Model) -> int:
    """The values that enter the text encoders' layers, for one caption with a row for each U-Net layer."""
    features = 0
    for tokenizer, encoder in model.encoders:
        features += tokenizer.model_max_length * encoder.config.hidden_size * encoder.config.num_hidden_layers
    return features * len(model.layers.names)
