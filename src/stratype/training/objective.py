"""What learning minimises: L_XTI of section 3.2 of P+, and any terms that are added to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, get_args

import torch
from torch import Tensor

from stratype.concepts.density import Density
from stratype.core.attention import AttentionKind, attention_maps
from stratype.core.backbone import TrainingBackbone
from stratype.core.conditioning import ConceptVectors, Conditioning, EncodedPrompts
from stratype.core.prompts import Mention
from stratype.errors import StratypeError
from stratype.training.batches import Batch
from stratype.training.loss_digests import qualified_name


class DenoiserCall(NamedTuple):
    """What it takes to repeat a pass."""

    backbone: TrainingBackbone
    noisy_latents: Tensor
    conditioning: Conditioning
    concept_vectors: ConceptVectors


@dataclass(frozen=True)
class Attempt:
    """One forward pass of the denoiser over some of a step's batch. A loss term may use it only while it is called."""

    step: int
    vectors: tuple[Tensor, ...]
    """What is being learned: `[layers, vectors per layer, width]` for each text encoder."""
    batch: Batch
    prediction: Tensor
    target: Tensor
    """The noise, or the velocity for a v-prediction model."""
    _call: DenoiserCall = field(repr=False)

    @property
    def mask(self) -> Tensor:
        """`[batch, 1, rows, columns]` like the latents: 1 on the subject and 0 elsewhere, or all 1 without a mask."""
        return self.batch.masks

    @property
    def token_positions(self) -> list[list[int]]:
        """For each sample, where the concept lies among its caption's tokens, which are the keys of cross-attention."""
        vectors = self._call.concept_vectors
        by_sample = []
        for caption in self.batch.captions:
            positions = []
            for name in vectors:
                positions += self._call.backbone.token_positions(caption, vectors, Mention(name))
            by_sample.append(positions)
        return by_sample

    def attention(self, layers: str = "all", kind: AttentionKind = "cross") -> dict[str, Tensor]:
        """By layer name, `[batch, rows, columns, keys]`: the attention maps, averaged over heads, with gradients.

        Each call runs the denoiser again, as far as the last of `layers`, and without gradient checkpointing.
        """
        if kind not in get_args(AttentionKind):
            raise StratypeError(f"The kind of attention is 'cross' or 'self', not {kind!r}.")
        if not isinstance(layers, str):
            raise StratypeError(f"Give the layers as a selector, such as 'IN08-OUT05' or 'shape', not {layers!r}.")
        backbone, noisy_latents, conditioning, _ = self._call
        blocks = backbone.spec.layers.blocks_in(layers)
        return attention_maps(backbone.read_attention(noisy_latents, self.batch.timesteps, conditioning, blocks, kind))


LossTerm = Callable[[Attempt], Tensor]
"""Returns a scalar. Average over the batch, rather than sum, and the way a batch is split will make no difference."""


Predict = Callable[[Tensor, Tensor, Conditioning], Tensor]


def forward_pass(
    backbone: TrainingBackbone,
    batch: Batch,
    encoded: EncodedPrompts,
    vectors: ConceptVectors,
    step: int,
    predict: Predict | None = None,
) -> Attempt:
    """Noise the latents and run the denoiser on them. `encoded` holds the batch's captions, encoded with `vectors`.

    `predict` stands in for the backbone's own.
    """
    level = backbone.noise_level(batch.timesteps)
    noisy_latents = level.add_noise(batch.latents, batch.noise)
    conditioning = Conditioning.uniform(encoded, batch.captions, backbone.spec.layers, batch.crops)
    prediction = (predict or backbone.predict)(noisy_latents, batch.timesteps, conditioning)
    target = level.target(batch.latents, batch.noise)

    all_vectors: list[Tensor] = []
    for per_encoder in vectors.values():
        all_vectors += per_encoder
    call = DenoiserCall(backbone, noisy_latents, conditioning, vectors)
    return Attempt(step, tuple(all_vectors), batch, prediction, target, call)


def reconstruction(attempt: Attempt) -> Tensor:
    """L_XTI, divided by the number of elements in a latent: the mean squared error that other trainers report."""
    return (attempt.batch.weights * (attempt.prediction - attempt.target).square()).mean()


def density_penalty(densities: Sequence[Density], weight: float) -> LossTerm:
    """Section 7.1's `-lambda * sum_i log p(e_i)`, with a density for each text encoder.

    We read both of the paper's terms as sums: L_XTI over a latent's elements, and this one over layers, vectors and
    dimensions. It is divided as `reconstruction` is, so lambda weighs the one sum against the other.
    """

    def density(attempt: Attempt) -> Tensor:
        log_densities = []
        for encoder_density, vectors in zip(densities, attempt.vectors, strict=True):
            log_densities.append(encoder_density.log_density(vectors).sum())
        return -weight * torch.stack(log_densities).sum() / attempt.target[0].numel()

    return density


def vocabulary_densities(backbone: TrainingBackbone) -> list[Density]:
    return [Density(table) for table in backbone.vocabulary()]


def by_name(terms: Sequence[LossTerm]) -> dict[str, LossTerm]:
    """Each term under the name of its function or class. A second of one name gets `_2`, and so on."""
    named: dict[str, LossTerm] = {}
    for term in terms:
        stem = qualified_name(term).rpartition("<locals>.")[2].strip("<>")
        name = stem
        number = 1
        while name in named:
            number += 1
            name = f"{stem}_{number}"
        named[name] = term
    return named


def evaluate_terms(terms: Mapping[str, LossTerm], attempt: Attempt) -> Tensor:
    """One value for each term."""
    values = []
    for name, term in terms.items():
        value = term(attempt)
        if not isinstance(value, Tensor):
            raise StratypeError(f"The loss {name} must return a tensor, not {type(value).__name__}.")
        if value.numel() != 1:
            raise StratypeError(f"The loss {name} must return one number, not {list(value.shape)}. Take the mean.")
        values.append(value.reshape(()).to(attempt.prediction.device))
    return torch.stack(values)
