"""The U-Nets' noise schedule, and the scheduler of a run: the named sampler, with timesteps that suit its steps."""

import logging
from typing import Any

import diffusers
import torch
from diffusers import SchedulerMixin
from torch import Tensor

from stratype.core.devices import send
from stratype.core.noise import NoiseLevel
from stratype.core.schedulers import FEW_STEPS, SchedulerName, TimestepSpacing, check_lcm_steps
from stratype.errors import StratypeError, option

logger = logging.getLogger(__name__)

_MULTISTEP = "DPMSolverMultistepScheduler"
_SINGLESTEP = "DPMSolverSinglestepScheduler"
_ODE = {"algorithm_type": "dpmsolver++"}
_SDE = {"algorithm_type": "sde-dpmsolver++"}
_SINGLESTEP_SDE = _SDE | {"lower_order_final": True}

_SCHEDULERS: dict[SchedulerName, tuple[str, dict[str, Any]]] = {
    "ddim": ("DDIMScheduler", {"clip_sample": False}),
    "pndm": ("PNDMScheduler", {"skip_prk_steps": True}),
    "euler": ("EulerDiscreteScheduler", {}),
    "euler-a": ("EulerAncestralDiscreteScheduler", {}),
    "dpm++": (_MULTISTEP, _ODE),
    "dpm++-karras": (_MULTISTEP, _ODE),
    "dpm++-sde": (_SINGLESTEP, _SINGLESTEP_SDE),
    "dpm++-sde-karras": (_SINGLESTEP, _SINGLESTEP_SDE),
    "dpm++-2m-sde": (_MULTISTEP, _SDE),
    "dpm++-2m-sde-karras": (_MULTISTEP, _SDE),
    "unipc": ("UniPCMultistepScheduler", {}),
    "lcm": ("LCMScheduler", {"clip_sample": False}),
}


def make_scheduler(
    default: SchedulerMixin, name: SchedulerName | None, steps: int, spacing: TimestepSpacing | None = None
) -> SchedulerMixin:
    """A new scheduler for the noise schedule of `default`, the model's own.

    Stable Diffusion's configs space timesteps so that four steps begin at 751, and one step at 1. Turbo, Lightning and
    LCM models are distilled to begin at 999, so a run of few steps takes trailing timesteps (Lin et al. 2023).
    """
    few_steps = spacing is None and steps <= FEW_STEPS
    if few_steps and name is None and isinstance(default, diffusers.PNDMScheduler):
        logger.info("Sampling with euler: the model's own scheduler, pndm, needs more than %d steps.", FEW_STEPS)
        name = "euler"

    kind = type(default).__name__
    options: dict[str, Any] = {}
    if name:
        kind, options = _SCHEDULERS[name]
        options = options | {"use_karras_sigmas": name.endswith("karras")}
    if few_steps or spacing == "trailing":
        options = options | {"timestep_spacing": "trailing"}
    scheduler = getattr(diffusers, kind).from_config(default.config, **options)

    if default.config.get("rescale_betas_zero_snr") and scheduler.alphas_cumprod[-1] > 1e-4:
        raise StratypeError(
            f"This model has zero terminal SNR, which {name} lacks. Try {option('scheduler', 'euler')}."
        )
    if isinstance(scheduler, diffusers.LCMScheduler):
        check_lcm_steps(steps, scheduler.config.original_inference_steps)
    return scheduler


def noise_level(scheduler: SchedulerMixin, timesteps: Tensor) -> NoiseLevel:
    """Fractional timesteps are interpolated."""
    prediction_type = scheduler.config.prediction_type
    if prediction_type not in ("epsilon", "v_prediction"):
        raise StratypeError(f"The model predicts {prediction_type!r}. Stratype works with epsilon and v-prediction.")
    table = send(scheduler.alphas_cumprod.float(), timesteps.device)
    t = timesteps.float().reshape(-1, 1, 1, 1)
    alpha_bar = torch.lerp(table[t.floor().long()], table[t.ceil().long()], t.frac())
    return NoiseLevel(alpha_bar.sqrt(), (1 - alpha_bar).sqrt(), prediction_type)
