"""`Backbone`: a frozen diffusion model, as the methods see it. `backends` has the implementations.

Latents are always `[batch, channels, rows, columns]`, scaled to about unit variance, however the model packs them.
Timesteps run from 0 to `spec.num_train_timesteps`. Whatever a backbone returns is in float32, apart from embeddings.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import torch
from torch import Tensor

from stratype.core.attention import AttentionByLayer, AttentionKind
from stratype.core.conditioning import ConceptVectors, Conditioning, EncodedPrompts
from stratype.core.layers import Layer
from stratype.core.lora import TunedModules, TunedWeights
from stratype.core.noise import NoiseLevel
from stratype.core.prompts import Mention, Prompt
from stratype.core.spec import ModelSpec

NOISE_SCHEDULE = "noise schedule"


class Backbone(Protocol):
    @property
    def spec(self) -> ModelSpec: ...

    @property
    def device(self) -> torch.device:
        """Where the work happens, which is not where offloaded weights rest."""

    @property
    def dtype(self) -> torch.dtype:
        """The precision of the denoiser."""

    def encode_prompts(self, prompts: Sequence[Prompt], vectors: ConceptVectors, clip_skip: int = 1) -> EncodedPrompts:
        """Encode each distinct prompt once, with the concepts' vectors in the place of their names."""

    def embed_words(self, words: str) -> tuple[Tensor, ...]:
        """For each text encoder, the `[tokens, width]` rows of its embedding table that spell `words`."""

    def token_positions(
        self, prompt: Prompt, vectors: ConceptVectors, target: str | Mention, preceded_by: str = ""
    ) -> list[int]:
        """Where some words or a concept lie among the prompt's tokens. `preceded_by` picks one of several places."""

    def encode_image(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and standard deviation of the latents of `[batch, 3, height, width]` pixels in [-1, 1]."""

    def decode(self, latents: Tensor) -> Tensor:
        """Pixels in [-1, 1]."""

    def noise_level(self, timesteps: Tensor) -> NoiseLevel: ...

    def predict(self, latents: Tensor, timesteps: Tensor, conditioning: Conditioning) -> Tensor:
        """The denoiser's output, with each layer reading its own prompt. It has gradients if its inputs do."""

    def read_attention(
        self,
        latents: Tensor,
        timesteps: Tensor,
        conditioning: Conditioning,
        layers: Collection[Layer],
        kind: AttentionKind,
    ) -> AttentionByLayer:
        """The attention of `layers` in that same call, which goes no further than the last of them."""


class TrainingBackbone(Backbone, Protocol):
    """A backbone that concepts can be learned on."""

    def check_trainable(self) -> None:
        """Raise `StratypeError` if the model, as it is set up now, cannot be trained through."""

    def frozen(self, *, gradient_checkpointing: bool) -> AbstractContextManager[None]:
        """Within the block no weight takes a gradient, and other threads wait for the model."""

    def tunable_shapes(self, layers: Collection[Layer], modules: TunedModules) -> dict[str, tuple[int, ...]]:
        """By the module's path, the shape of each weight in `layers` that a LoRA may update."""

    def tuned(self, weights: TunedWeights) -> AbstractContextManager[None]:
        """Within the block every call of the denoiser has these updates, whatever its prompt."""

    def denoiser_parameters(self) -> dict[str, Tensor]: ...

    def with_denoiser_parameters(self, parameters: Mapping[str, Tensor]) -> AbstractContextManager[None]:
        """Within the block the denoiser computes with these in place of its own. Gradients flow back to them."""

    def samples_that_fit(self, size: int) -> int:
        """An estimate of how many samples of `size` pixels fit in one pass. 0 calls for gradient checkpointing."""

    def vocabulary(self) -> list[Tensor]:
        """For each text encoder, the `[words, width]` embedding table that it was trained with."""

    def training_facts(self) -> Mapping[str, object]:
        """The model's settings that change what is learned, as JSON values, by the words that name them."""

    def sample_weights(self) -> dict[str, Tensor]:
        """For each part that training runs, `[tensors, samples]`; and under `NOISE_SCHEDULE`, all of that."""
