"""The samplers that a user can name. Imports no torch, so that `--help` answers at once."""

import re
from typing import Literal

from stratype.errors import StratypeError

FEW_STEPS = 12
"""The most steps that Turbo, Lightning, Hyper-SD and LCM models are made for."""

SchedulerName = Literal[
    "ddim",
    "pndm",
    "euler",
    "euler-a",
    "dpm++",
    "dpm++-karras",
    "dpm++-sde",
    "dpm++-sde-karras",
    "dpm++-2m-sde",
    "dpm++-2m-sde-karras",
    "unipc",
    "lcm",
]
TimestepSpacing = Literal["trailing", "model"]

_OTHER_NAMES = {
    "plms": "pndm",
    "euler-ancestral": "euler-a",
    "dpm++-2m": "dpm++",
    "dpm++-2m-karras": "dpm++-karras",
    "uni-pc": "unipc",
}


def scheduler_name(typed: object) -> object:
    """Our name for a sampler that is spelled as in A1111 (`DPM++ 2M Karras`) or ComfyUI (`dpmpp_2m`)."""
    if not isinstance(typed, str):
        return typed
    name = re.sub(r"[\s_]+", "-", typed.strip().lower()).replace("dpmpp", "dpm++")
    return _OTHER_NAMES.get(name, name)


def check_lcm_steps(steps: int, most: int = 50) -> None:
    if steps > most:
        raise StratypeError(f"The lcm scheduler takes at most {most} steps, not {steps}. It is made for 2 to 8.")
