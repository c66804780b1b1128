"""How pictures are sampled. Imports no torch, so that `--help` answers at once."""

import secrets
from dataclasses import dataclass
from typing import Literal

from stratype.core.schedulers import FEW_STEPS, SchedulerName, TimestepSpacing, scheduler_name
from stratype.settings import MAX_SEED, MAX_STEPS, Settings, check_sides, setting, side

MaskRedraws = Literal["white", "black", "opaque", "transparent"]


@dataclass(frozen=True, kw_only=True)
class SamplingConfig(Settings):
    negative_prompt: str = setting("", "What to steer away from, in every layer.", flag="--negative-prompt --negative")
    seed: int | None = setting(None, "Picture i of the run uses seed + i. The default is random.", low=0, high=MAX_SEED)
    count: int = setting(1, "Pictures for each prompt.", low=1, high=100_000)
    steps: int | None = setting(
        None, "Sampling steps. The default is the model's own: 50 on SD, 28 on FLUX.1 dev.", low=1, high=MAX_STEPS
    )
    guidance: float | None = setting(
        None, "Classifier-free guidance; 1 turns it off. The default is the model's own: 7.5 on SD 1.", low=0, high=100
    )
    true_cfg: float | None = setting(
        None,
        "Classifier-free guidance for FLUX.1 dev, on top of its distilled guidance. Its negative prompt needs this. "
        "It doubles the time.",
        low=1,
        high=100,
    )
    width: int | None = side("The picture's width.")
    height: int | None = side("The picture's height.")
    scheduler: SchedulerName | None = setting(
        None, "The sampler. A1111's names work too. The default is the model's own.", respell=scheduler_name
    )
    timestep_spacing: TimestepSpacing | None = setting(
        None,
        f"trailing starts from full noise, and model keeps the model's own spacing. The default is trailing for up to "
        f"{FEW_STEPS} steps.",
    )
    clip_skip: int = setting(1, "As in A1111: 2 reads the text encoder's last layer but one.", low=1, high=12)
    plain: bool = setting(False, "Read brackets and BREAK as ordinary text, as diffusers does.")
    strength: float | None = setting(
        None,
        "How much of --image to redraw. The default is 0.8, or 1 within a --mask, or 0.4 to mend masked lettering.",
        low=0.001,
        high=1,
    )
    batch_size: int = setting(1, "Pictures drawn at once. More is faster, and needs more memory.", low=1, high=256)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sides(self.width, self.height)

    def seed_or_random(self) -> int:
        return secrets.randbelow(2**32) if self.seed is None else self.seed
