"""Makes the scheduler of a run: the sampler that was named, and timesteps that suit the number of steps."""

import logging
from typing import Any

import diffusers

from stratype.errors import StratypeError
from stratype.generation.settings import FEW_STEPS, SchedulerName, TimestepSpacing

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


def make_scheduler(default: Any, name: SchedulerName | None, steps: int, spacing: TimestepSpacing | None = None) -> Any:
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
        raise StratypeError(f"This model has zero terminal SNR, which {name} lacks. Try --scheduler euler.")
    if isinstance(scheduler, diffusers.LCMScheduler):
        check_lcm_steps(steps, scheduler.config.original_inference_steps)
    return scheduler


def check_lcm_steps(steps: int, most: int = 50) -> None:
    if steps > most:
        raise StratypeError(f"The lcm scheduler takes at most {most} steps, not {steps}. It is made for 2 to 8.")
