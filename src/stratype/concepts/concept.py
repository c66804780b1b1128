"""A learned subject or style: a point in P+ (equation 1), or in P for plain textual inversion."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Concept:
    name: str
    """A concept named `teapot` is written `<teapot>` in a prompt."""
    vectors: tuple[Tensor, ...]
    """For each text encoder, `[layers, vectors per layer, width]` in fp32. Plain TI has one row for all layers."""
    layers: tuple[str, ...] = ()
    """The layer that each row belongs to, in the U-Net's order, then SDXL's `POOLED`. Empty for plain TI."""
    family: str | None = None
    """`sd1`, `sd2` or `sdxl`, or `None` where a file does not say and its width does not tell."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """How it was learned, as JSON values."""
    strength: float = 1.0
    """0 is the word that it started from, and 1 is the concept as learned."""

    @property
    def count(self) -> int:
        """The number of tokens that it takes in a prompt."""
        return self.vectors[0].shape[1]

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(vectors.shape[2] for vectors in self.vectors)
