"""The forward process `x_t = alpha * x0 + sigma * epsilon`, and what a denoiser predicts of it."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

PredictionType = Literal["epsilon", "v_prediction", "flow"]


@dataclass(frozen=True)
class NoiseLevel:
    """Its tensors are `[batch or 1, 1, 1, 1]`, to broadcast over latents.

    In a diffusion model, `alpha` is the square root of alpha-bar. In flow matching it is `1 - sigma`.
    """

    alpha: Tensor
    sigma: Tensor
    prediction_type: PredictionType

    def add_noise(self, x0: Tensor, epsilon: Tensor) -> Tensor:
        return self.alpha * x0 + self.sigma * epsilon

    def target(self, x0: Tensor, epsilon: Tensor) -> Tensor:
        """What a perfect denoiser would predict."""
        match self.prediction_type:
            case "epsilon":
                return epsilon
            case "v_prediction":
                return self.alpha * epsilon - self.sigma * x0
            case "flow":
                return epsilon - x0

    def x0(self, latents: Tensor, prediction: Tensor) -> Tensor:
        """The estimate of the finished latents that a prediction stands for."""
        match self.prediction_type:
            case "epsilon":
                return (latents - self.sigma * prediction) / self.alpha
            case "v_prediction":
                return self.alpha * latents - self.sigma * prediction
            case "flow":
                return latents - self.sigma * prediction

    def epsilon(self, latents: Tensor, x0: Tensor) -> Tensor:
        """The noise that takes `x0` to `latents`."""
        return (latents - self.alpha * x0) / self.sigma
