"""How a concept is learned. Imports no torch, so that `--help` answers at once."""

from dataclasses import dataclass
from typing import Literal

from stratype.errors import StratypeError, option
from stratype.settings import MAX_SEED, Settings, check_sides, setting, side

PAPER_DENSITY_WEIGHT = 0.002
PAPER_STEPS = 500
PAPER_BATCH_SIZE = 8
BATCH_SIZE = 4


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(Settings):
    method: Literal["xti", "ti"] = setting("xti", "xti learns vectors for each layer; ti learns the same for all.")
    kind: Literal["subject", "style"] = setting("subject", "What the photos share, which chooses the captions.")
    preset: Literal["paper"] | None = setting(None, "paper trains exactly as P+ does, whatever the model brings.")
    vectors: int | None = setting(
        None, "Vectors for each layer, 1 by default. More hold more detail, but follow prompts less.", low=1, high=75
    )
    tune: bool = setting(
        False, "Also learn a small LoRA, for a closer likeness. It acts only where the concept is read."
    )
    rank: int | None = setting(None, "That LoRA's rank. The default is the model's own, else 4.", low=1, high=128)
    tune_learning_rate: float | None = setting(
        None, "That LoRA's learning rate. The default is the model's own, else 0.0001.", low=1e-8, high=1
    )
    for_mixing: bool = setting(False, "Keep the vectors near real words, which the paper advises for style mixing.")
    density_weight: float | None = setting(
        None, f"Weight of that regulariser. The default is {PAPER_DENSITY_WEIGHT} for mixing, else 0.", low=0, high=1000
    )
    steps: int | None = setting(
        None, "Take exactly this many. By default a run ends once it has stopped improving.", low=1, high=1_000_000
    )
    batch_size: int | None = setting(
        None,
        "Samples a step. The default is 4, or one for each process if that is more; 8 for paper.",
        low=1,
        high=1024,
    )
    learning_rate: float | None = setting(
        None, "The default is the model's own, else 0.005, or 0.001 for one photo or to tune.", low=1e-8, high=10
    )
    size: int | None = side("The side of the square that photos are cropped to.")
    seed: int = setting(0, "Seeds the choice of photos, captions, noise and timesteps.", low=0, high=MAX_SEED)
    pass_size: int | None = setting(
        None, "The most samples in one pass, which leaves the result alone. The default fits memory.", low=1
    )
    checkpoint_every: int = setting(25, "Steps between the checkpoints that --resume continues from.", low=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_sides(self.size)
        for name in ("rank", "tune_learning_rate"):
            if getattr(self, name) is not None and not self.tune:
                raise StratypeError(f"{option(name)} is for the LoRA that {option('tune')} learns. Give that too.")
        if self.tune and self.preset == "paper":
            raise StratypeError(f"P+ tunes no weights, so choose {option('preset', 'paper')} or {option('tune')}.")
