"""Prompts once they are encoded, and which of them each layer reads in one call of the denoiser."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from stratype.core.layers import POOLED, LayerMap
from stratype.core.lora import ConceptWeights
from stratype.core.prompts import LayeredPrompt, Prompt
from stratype.errors import StratypeError

ConceptVectors = Mapping[str, Sequence[Tensor]]
"""By concept name, `[layers, vectors per layer, width]` for each text encoder. Gradients flow back to them."""


@dataclass(frozen=True)
class EncodedPrompts:
    """One row for each prompt, or one for each layer if the prompt mentions an XTI concept."""

    embeddings: Tensor
    """`[rows, tokens, width]`"""
    pooled: Tensor | None
    """`[rows, width]`, for a model that also reads a pooled vector."""
    rows: Mapping[Prompt, Mapping[str, int]]
    """The row that each layer takes for each prompt."""

    @property
    def tensors(self) -> list[Tensor]:
        return [self.embeddings] if self.pooled is None else [self.embeddings, self.pooled]

    def detach(self) -> "EncodedPrompts":
        pooled = None if self.pooled is None else self.pooled.detach()
        return EncodedPrompts(self.embeddings.detach(), pooled, self.rows)

    def at(self, layer: str, prompts: Sequence[Prompt]) -> Tensor:
        """What `layer` is given for a batch of prompts."""
        table = self.pooled if layer == POOLED and self.pooled is not None else self.embeddings
        return torch.stack([table[self.rows[prompt][layer]] for prompt in prompts])


@dataclass(frozen=True)
class Conditioning:
    """The `p_1, ..., p_n` in P+'s `U(x | t, p_1, ..., p_n)`, for a batch."""

    encoded: EncodedPrompts
    prompts: Mapping[str, Sequence[Prompt]]
    """By layer, the prompt of each picture in the batch."""
    crops: Tensor | None = None
    """`[batch, 6]`: the original size, crop corner and target size of training photos, for a model that reads them."""
    weights: ConceptWeights = field(default_factory=dict)
    """Those of tuned concepts. Each acts in the pictures and layers whose prompt mentions it."""

    @classmethod
    def uniform(
        cls, encoded: EncodedPrompts, prompts: Sequence[Prompt], layers: LayerMap, crops: Tensor | None = None
    ) -> Self:
        """Every layer reads the same prompt. An XTI concept in it still gives each layer its own vectors."""
        if any(prompt.versions for prompt in prompts):
            raise StratypeError("An edit such as [cat:dog:0.5] counts the steps of sampling, and there are none here.")
        return cls(encoded, dict.fromkeys(layers.names, prompts), crops)

    @classmethod
    def routed(
        cls, encoded: EncodedPrompts, prompts: Sequence[LayeredPrompt], layers: LayerMap, progress: float
    ) -> Self:
        pictures = [prompt.by_layer(layers, progress) for prompt in prompts]
        by_layer = {}
        for layer in layers.names:
            by_layer[layer] = [picture[layer] for picture in pictures]
        return cls(encoded, by_layer)

    def embeddings(self) -> dict[str, Tensor]:
        return {layer: self.encoded.at(layer, prompts) for layer, prompts in self.prompts.items()}
