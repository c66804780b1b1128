"""Estimates how many training samples fit in memory at once, and turns gradient checkpointing off for a while."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from diffusers import UNet2DConditionModel

from stratype.backends.clip.encoding import ClipEncoders
from stratype.core.spec import ModelSpec

# How many values a pass keeps for the backward pass. CUDA's counts are fitted to the peaks of the full-size SD 1.5
# and SDXL architectures, in bf16 on an H100.
_CUDA_PER_TRANSFORMER_FEATURE = 20
_CUDA_PER_CONVOLUTION_FEATURE = 120
_CUDA_PER_ENCODER_FEATURE = 18
_HOST_PER_TRANSFORMER_FEATURE = 60

_CUDA_USABLE_SHARE = 0.85
"""The rest of the free memory is left for workspaces and fragmentation."""
_HOST_BUDGET = 6 * 2**30


@contextmanager
def without_checkpointing(unet: UNet2DConditionModel) -> Iterator[None]:
    """For a pass with hooks of its own. Checkpointing would replay the blocks after those have gone."""
    with ExitStack() as undo:
        if unet.mid_block.gradient_checkpointing:
            unet.disable_gradient_checkpointing()
            undo.callback(unet.enable_gradient_checkpointing)
        yield


def samples_that_fit(unet: UNet2DConditionModel, clip: ClipEncoders, spec: ModelSpec, size: int) -> int:
    device = unet.device
    if device.type != "cuda":
        values = _transformer_features(unet, spec, size) * _HOST_PER_TRANSFORMER_FEATURE
        return _HOST_BUDGET // (values * int(unet.dtype.itemsize))
    free, _ = torch.cuda.mem_get_info(device)  # What every model part and every other process has left.
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return samples_within(int(_CUDA_USABLE_SHARE * (free + cached)), unet, clip, spec, size)


def samples_within(budget: int, unet: UNet2DConditionModel, clip: ClipEncoders, spec: ModelSpec, size: int) -> int:
    """How many samples fit in `budget` bytes of a CUDA device. Passes of several also keep the text encoders' graph."""
    convolution_features = (size // spec.vae_scale_factor) ** 2 * unet.config.block_out_channels[0]
    per_sample = convolution_features * _CUDA_PER_CONVOLUTION_FEATURE
    per_sample += _transformer_features(unet, spec, size) * _CUDA_PER_TRANSFORMER_FEATURE
    encoder_graph = _encoder_features(clip) * len(spec.layers.names) * _CUDA_PER_ENCODER_FEATURE

    values = budget // unet.dtype.itemsize
    if values < per_sample:
        return 0
    return int(max(1, (values - encoder_graph) // per_sample))


def _transformer_features(unet: UNet2DConditionModel, spec: ModelSpec, size: int) -> int:
    """The values that enter the U-Net's transformer layers, for one sample."""
    features = 0
    for layer in spec.layers.blocks:
        block = unet.get_submodule(layer.path)
        side = max(1, size // spec.vae_scale_factor // 2**layer.level)
        features += side**2 * block.inner_dim * len(block.transformer_blocks)
    return features


def _encoder_features(clip: ClipEncoders) -> int:
    """The values that enter the text encoders' layers, for one prompt."""
    features = 0
    for tokenizer, model in zip(clip.tokenizers, clip.models, strict=True):
        features += tokenizer.model_max_length * model.config.hidden_size * model.config.num_hidden_layers
    return features
