"""The forward process `x = signal * clean + noise * epsilon`, and what a U-Net predicts of it."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from stratype.errors import StratypeError
from stratype.model.devices import send


def progress_at(scheduler: Any, timestep: float | Tensor) -> float:
    """How far sampling has come, from 0 (pure noise) to 1 (the finished picture)."""
    return 1 - float(timestep) / int(scheduler.config.num_train_timesteps)


@dataclass(frozen=True)
class NoiseLevel:
    signal: Tensor
    noise: Tensor
    predicts_velocity: bool

    @classmethod
    def at(cls, scheduler: Any, timesteps: Tensor) -> Self:
        """The level of each timestep, shaped to broadcast over latents. Fractional timesteps are interpolated."""
        if (kind := scheduler.config.prediction_type) not in ("epsilon", "v_prediction"):
            raise StratypeError(f"The model predicts {kind!r}. Stratype works with epsilon and v-prediction.")
        table, t = send(scheduler.alphas_cumprod.float(), timesteps.device), timesteps.float().reshape(-1, 1, 1, 1)
        level = torch.lerp(table[t.floor().long()], table[t.ceil().long()], t.frac())
        return cls(level.sqrt(), (1 - level).sqrt(), kind == "v_prediction")

    def noised(self, clean: Tensor, epsilon: Tensor) -> Tensor:
        return self.signal * clean + self.noise * epsilon

    def target(self, clean: Tensor, epsilon: Tensor) -> Tensor:
        """What a perfect U-Net would predict."""
        return self.signal * epsilon - self.noise * clean if self.predicts_velocity else epsilon

    def clean(self, noised: Tensor, prediction: Tensor) -> Tensor:
        """The estimate of the finished latent that a prediction stands for."""
        if self.predicts_velocity:
            return self.signal * noised - self.noise * prediction
        return (noised - self.noise * prediction) / self.signal
