"""Builds the stock pipeline that a job needs, around the weights of the one that was loaded."""

import inspect
from typing import Any

import diffusers

from stratype.errors import StratypeError
from stratype.generation.settings import SchedulerName
from stratype.model.families import SDXL
from stratype.model.model import Model, Pipeline

_SCHEDULERS: dict[SchedulerName, tuple[str, dict[str, Any]]] = {
    "ddim": ("DDIMScheduler", {"clip_sample": False}),
    "pndm": ("PNDMScheduler", {"skip_prk_steps": True}),
    "euler": ("EulerDiscreteScheduler", {"use_karras_sigmas": False}),
    "euler-a": ("EulerAncestralDiscreteScheduler", {}),
    "dpm++": ("DPMSolverMultistepScheduler", {"algorithm_type": "dpmsolver++", "use_karras_sigmas": False}),
    "dpm++-karras": ("DPMSolverMultistepScheduler", {"algorithm_type": "dpmsolver++", "use_karras_sigmas": True}),
    "unipc": ("UniPCMultistepScheduler", {"use_karras_sigmas": False}),
}


def make_scheduler(model: Model, name: SchedulerName | None) -> Any:
    own = model.pipe.scheduler
    kind, options = _SCHEDULERS[name] if name else (type(own).__name__, {})
    made = getattr(diffusers, kind).from_config(own.config, **options)
    if own.config.get("rescale_betas_zero_snr") and made.alphas_cumprod[-1] > 1e-4:
        raise StratypeError(f"This model has zero terminal SNR, which {name} lacks. Try --scheduler euler.")
    return made


def make_pipeline(model: Model, task: str, scheduler: Any, controlnet: Any = None) -> Pipeline:
    """A pipeline for `task`: `""`, `"Img2Img"` or `"Inpaint"`. The caller's own pipeline stays as it is."""
    pipe, xl = model.pipe, model.family is SDXL
    kind = getattr(diffusers, f"StableDiffusion{'XL' * xl}{'ControlNet' * (controlnet is not None)}{task}Pipeline")
    parts = {
        **pipe.config,
        **pipe.components,
        "scheduler": scheduler,
        "controlnet": controlnet,
        "requires_safety_checker": False,  # This only warns where there is none. One that is there still runs.
        "add_watermarker": getattr(pipe, "watermark", None) is not None,
    }
    made = kind(**{name: parts[name] for name in inspect.signature(kind).parameters if name in parts})
    made.set_progress_bar_config(**{"leave": False, **getattr(pipe, "_progress_bar_config", {})})
    return made
