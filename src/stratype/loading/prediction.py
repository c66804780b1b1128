"""Whether a U-Net predicts noise or velocity. The weights have the same shapes, and a wrong guess draws noise."""

import re
from pathlib import Path
from typing import Any

import diffusers
import torch

from stratype.backends.unet.backbone import UNetBackbone
from stratype.core.families import SDXL
from stratype.errors import StratypeError
from stratype.loading.weights import Header
from stratype.textfiles import read_text

EPSILON, VELOCITY = "epsilon", "v_prediction"

_SPELLINGS = {"eps": EPSILON, "epsilon": EPSILON, "v": VELOCITY, "v_prediction": VELOCITY}


def declared_prediction(path: Path, header: Header) -> str | None:
    """What a checkpoint says of itself. Tools write `epsilon` by default, so any sign of velocity outweighs it."""
    claims = [header.metadata.get(key) for key in ("modelspec.prediction_type", "modelspec.predict_key")]
    if header.shapes.keys() & {"v_pred", "ztsnr"} or header.metadata.get("modelspec.architecture", "").endswith(
        "768-v"
    ):
        claims.append("v")
    if (yaml := path.with_suffix(".yaml")).is_file():
        match = re.search(r"^[ \t]*parameterization:[ \t\"']*(\w+)", read_text(yaml), re.MULTILINE)
        claims.append(match[1] if match else "eps")
    kinds = {_SPELLINGS.get(claim.lower(), claim) for claim in claims if claim}
    if unknown := kinds - {EPSILON, VELOCITY}:
        raise StratypeError(f"{path} predicts {min(unknown)!r}. Stratype works with epsilon and v-prediction.")
    return VELOCITY if VELOCITY in kinds else EPSILON if kinds else None


def with_prediction(scheduler: Any, prediction: str) -> Any:
    return type(scheduler).from_config(scheduler.config, prediction_type=prediction)


def with_zero_terminal_snr(scheduler: Any) -> Any:
    """Zero terminal SNR (Lin et al. 2023): the last timestep is pure noise, and sampling starts there."""
    return diffusers.EulerDiscreteScheduler.from_config(
        scheduler.config, rescale_betas_zero_snr=True, timestep_spacing="trailing"
    )


@torch.no_grad()
def measure_echo(model: UNetBackbone, timestep: int) -> float:
    """The slope of the U-Net's output against an input of pure noise."""
    unet, side = model.unet, min(model.unet.config.sample_size, 32)
    noise = torch.randn(1, unet.config.in_channels, side, side, generator=torch.Generator().manual_seed(0))
    inputs = noise.to(model.device, unet.dtype)
    conditions = {"text_embeds": inputs.new_zeros(1, model.spec.widths[-1]), "time_ids": inputs.new_zeros(1, 6)}
    output = unet(
        inputs,
        timestep,
        inputs.new_zeros(1, 1, sum(model.spec.widths)),
        added_cond_kwargs=conditions if model.spec.family is SDXL else None,
    ).sample
    model.pipe.maybe_free_model_hooks()  # With offloading, the U-Net would otherwise stay on the GPU.
    return float((output.float().cpu() * noise).sum() / noise.square().sum())


def check_prediction(model: UNetBackbone, name: str) -> None:
    """Refuse a U-Net that behaves as the other kind than it was taken for.

    At the last timestep, one that predicts noise hands its input back, and one that predicts velocity answers with
    minus a picture. At a low timestep both hand it back, which tells them from an untrained U-Net.
    """
    config = model.pipe.scheduler.config
    if measure_echo(model, config.num_train_timesteps - 1) > 0.5:
        seen = EPSILON
    elif measure_echo(model, config.num_train_timesteps // 4) > 0.3:
        seen = VELOCITY
    else:
        return
    if seen != config.prediction_type:
        raise StratypeError(
            f"{name} was taken for {config.prediction_type}, but behaves as {seen}, so it would draw noise. "
            f"Pass --prediction {seen}."
        )
