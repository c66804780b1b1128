"""How pictures are sampled. Imports no torch, so that `--help` answers at once."""

from dataclasses import dataclass
from typing import Literal

from stratype.settings import MAX_SEED, Settings, check_sides, setting, side

SchedulerName = Literal["ddim", "pndm", "euler", "euler-a", "dpm++", "dpm++-karras", "unipc"]


@dataclass(frozen=True, kw_only=True)
class Sampling(Settings):
    negative_prompt: str = setting("", "What to steer away from, in every layer.", flag="--negative-prompt --negative")
    seed: int | None = setting(None, "Picture i of the run uses seed + i. The default is random.", low=0, high=MAX_SEED)
    count: int = setting(1, "Pictures for each prompt.", low=1, high=100_000)
    steps: int | None = setting(None, "Sampling steps. The default is the model's own: 50 on SD.", low=1, high=999)
    guidance: float | None = setting(
        None, "Classifier-free guidance; 1 turns it off. The default is the model's own: 7.5 on SD 1.", low=0, high=100
    )
    width: int | None = side("The picture's width.")
    height: int | None = side("The picture's height.")
    scheduler: SchedulerName | None = setting(None, "The default is the model's own.")
    clip_skip: int = setting(1, "As in A1111: 2 reads the text encoder's last layer but one.", low=1, high=12)
    plain: bool = setting(False, "Read brackets and BREAK as ordinary text, as diffusers does.")
    strength: float | None = setting(
        None, "How much of --image to redraw. The default is 0.8, or 1 within a --mask.", low=0.001, high=1
    )
    batch_size: int = setting(1, "Pictures drawn at once. More is faster, and needs more memory.", low=1, high=256)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sides(self.width, self.height)
