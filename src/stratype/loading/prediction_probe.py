"""Runs a U-Net to see whether it predicts noise or velocity. The weights look alike, and a wrong guess draws noise."""

import torch

from stratype.backends.protocols import Pipeline
from stratype.backends.unet.backbone import UNetBackbone
from stratype.core.conditioning import Conditioning
from stratype.core.prompts import EMPTY_PROMPT
from stratype.errors import StratypeError, option
from stratype.loading.prediction_metadata import EPSILON, VELOCITY

_MAX_LATENT_SIDE = 32


def check_prediction(pipe: Pipeline, name: str) -> None:
    """Refuse a U-Net whose behaviour contradicts the prediction type of its scheduler."""
    backbone = UNetBackbone(pipe)
    observed = _observed_prediction(backbone)
    pipe.maybe_free_model_hooks()  # With offloading, the U-Net would otherwise stay on the GPU.
    assumed = backbone.spec.prediction_type
    if observed and observed != assumed:
        raise StratypeError(
            f"{name} was taken for {assumed}, but behaves as {observed}, so it would draw noise. "
            f"Pass {option('prediction', observed)}."
        )


def _observed_prediction(backbone: UNetBackbone) -> str | None:
    """Given pure noise at the last timestep, an epsilon model returns that noise, and a velocity model does not.

    At a low timestep both return much of it. A U-Net that never does is untrained, and gives `None`.
    """
    timesteps = backbone.spec.num_train_timesteps
    if _slope_on_noise(backbone, timesteps - 1) > 0.5:
        return EPSILON
    if _slope_on_noise(backbone, timesteps // 4) > 0.3:
        return VELOCITY
    return None


@torch.no_grad()
def _slope_on_noise(backbone: UNetBackbone, timestep: int) -> float:
    """The least-squares slope of the U-Net's output against an input of pure noise, with an empty prompt."""
    config = backbone.unet.config
    side = min(config.sample_size, _MAX_LATENT_SIDE)
    noise = torch.randn(1, config.in_channels, side, side, generator=torch.Generator().manual_seed(0))
    noise = noise.to(backbone.device)
    encoded = backbone.encode_prompts([EMPTY_PROMPT], {})
    conditioning = Conditioning.uniform(encoded, [EMPTY_PROMPT], backbone.spec.layers)
    output = backbone.predict(noise, torch.tensor([timestep], device=backbone.device), conditioning)
    return float((output * noise).sum() / noise.square().sum())
