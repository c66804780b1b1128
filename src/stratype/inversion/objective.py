"""What learning minimises: L_XTI of section 3.2 of P+, and any terms that are added to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from stratype.concepts.density import Density
from stratype.inversion.batches import Batch
from stratype.model.families import SDXL
from stratype.model.model import Model
from stratype.model.noise import NoiseLevel
from stratype.model.routing import with_contexts
from stratype.prompts.encoding import Encoded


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


def denoise(model: Model, batch: Batch, encoded: Encoded) -> tuple[Tensor, Tensor]:
    """The U-Net's prediction for a batch, with each layer reading its own context, and the right answer."""
    level = NoiseLevel.at(model.pipe.scheduler, batch.timesteps)
    contexts = {name: encoded.at(name, batch.captions) for name in model.layers.names}
    arguments = {
        "encoder_hidden_states": contexts["MID"],
        "added_cond_kwargs": {"time_ids": batch.geometry} if model.family is SDXL else None,
    }
    noised = level.noised(batch.latents, batch.noise).to(model.unet.dtype)
    prediction = model.unet(noised, batch.timesteps, **with_contexts(arguments, contexts)).sample
    return prediction.float(), level.target(batch.latents, batch.noise)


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


def vocabulary_densities(model: Model) -> list[Density]:
    return [Density(model.look_up(encoder, range(tokenizer.vocab_size))) for tokenizer, encoder in model.encoders]
