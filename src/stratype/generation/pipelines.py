"""Builds the stock pipeline that a job needs, around the weights of the one that was loaded."""

import inspect
from typing import Any

import diffusers

from stratype.model.families import SDXL
from stratype.model.model import Model, Pipeline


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
