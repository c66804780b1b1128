"""What learning minimises: L_XTI of section 3.2 of P+, and any terms that are added to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from stratype.concepts.density import Density
from stratype.core.backbone import TrainingBackbone
from stratype.core.conditioning import Conditioning, EncodedPrompts
from stratype.training.batches import Batch


@dataclass(frozen=True)
class Attempt:
    """One pass of the U-Net over some of a step's batch."""

    step: int
    vectors: tuple[Tensor, ...]
    """What is being learned: `[layers, vectors per layer, width]` for each text encoder."""
    batch: Batch
    prediction: Tensor
    target: Tensor
    """The noise, or the velocity for a v-prediction model."""


LossTerm = Callable[[Attempt], Tensor]
"""Returns a scalar. Average over the batch, rather than sum, and the way a batch is split will make no difference."""


def denoise(model: TrainingBackbone, batch: Batch, encoded: EncodedPrompts) -> tuple[Tensor, Tensor]:
    """The U-Net's prediction for a batch, with each layer reading its own context, and the right answer."""
    level = model.noise_level(batch.timesteps)
    conditioning = Conditioning.uniform(encoded, batch.captions, model.spec.layers, batch.geometry)
    prediction = model.predict(level.add_noise(batch.latents, batch.noise), batch.timesteps, conditioning)
    return prediction, level.target(batch.latents, batch.noise)


def reconstruction(attempt: Attempt) -> Tensor:
    """L_XTI, divided by the number of elements in a latent: the mean squared error that other trainers report."""
    return (attempt.batch.weights * (attempt.prediction - attempt.target).square()).mean()


def density_penalty(densities: Sequence[Density], weight: float) -> LossTerm:
    """Section 7.1's `-lambda * sum_i log p(e_i)`, with a density for each text encoder.

    We read both of the paper's terms as sums: L_XTI over a latent's elements, and this one over layers, vectors and
    dimensions. It is divided as `reconstruction` is, so lambda weighs the one sum against the other.
    """

    def penalty(attempt: Attempt) -> Tensor:
        sums = [density.log_density(own).sum() for density, own in zip(densities, attempt.vectors, strict=True)]
        return -weight * torch.stack(sums).sum() / attempt.target[0].numel()

    return penalty


def vocabulary_densities(model: TrainingBackbone) -> list[Density]:
    return [Density(table) for table in model.vocabulary()]
