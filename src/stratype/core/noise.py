"""The forward process `x_t = signal * x0 + noise * epsilon`, and what a denoiser predicts of it."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

PredictionType = Literal["epsilon", "v_prediction", "flow"]


@dataclass(frozen=True)
class NoiseLevel:
    """Its tensors are `[batch or 1, 1, 1, 1]`, to broadcast over latents.

    In a diffusion model, `signal` is the square root of alpha-bar. In flow matching it is `1 - noise`.
    """

    signal: Tensor
    noise: Tensor
    prediction_type: PredictionType

    def add_noise(self, x0: Tensor, epsilon: Tensor) -> Tensor:
        return self.signal * x0 + self.noise * epsilon

    def target(self, x0: Tensor, epsilon: Tensor) -> Tensor:
        """What a perfect denoiser would predict."""
        match self.prediction_type:
            case "epsilon":
                return epsilon
            case "v_prediction":
                return self.signal * epsilon - self.noise * x0
            case "flow":
                return epsilon - x0

    def x0(self, latents: Tensor, prediction: Tensor) -> Tensor:
        """The estimate of the finished latents that a prediction stands for."""
        match self.prediction_type:
            case "epsilon":
                return (latents - self.noise * prediction) / self.signal
            case "v_prediction":
                return self.signal * latents - self.noise * prediction
            case "flow":
                return latents - self.noise * prediction

    def epsilon(self, latents: Tensor, x0: Tensor) -> Tensor:
        """The noise that takes `x0` to `latents`."""
        return (latents - self.signal * x0) / self.noise
