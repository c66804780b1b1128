"""One layer's attention, kept as queries and keys, so that no map exists unless it is asked for."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from torch import Tensor

from stratype.core.layers import Grid, Layer

AttentionKind = Literal["self", "cross"]
"""The picture's attention to itself, or to the prompt's tokens."""

_SCORES_AT_ONCE = 2**26  # All of one Flux block's would take 1.7 GiB at 1,024 pixels.


@dataclass(frozen=True)
class Attention:
    """One picture's attention in one layer. Where a layer is several blocks deep, as in SDXL, they add to its heads."""

    queries: Tensor
    """`[heads, rows, columns, width]`"""
    keys: Tensor
    """`[heads, keys, width]`"""
    other_keys: Tensor | None = None
    """In joint attention, the keys of the other stream, which share the softmax."""
    bias: Tensor | None = None
    """`[rows, columns, keys]`: the mask that hides other regions' prompts from a cell. It covers `other_keys` too."""

    @property
    def grid(self) -> Grid:
        return self.queries.shape[1], self.queries.shape[2]

    def within(self, rows: slice, columns: slice) -> Self:
        """The attention paid by a part of the picture, to all of the keys."""
        bias = None if self.bias is None else self.bias[rows, columns]
        return replace(self, queries=self.queries[:, rows, columns], bias=bias)

    def maps(self) -> Tensor:
        """`[rows, columns, keys]`: the mean over heads of `softmax(QKᵀ/√d)`."""
        _, count, width = self.keys.shape
        keys = self.keys if self.other_keys is None else torch.cat([self.keys, self.other_keys], dim=1)
        heads, rows, columns, _ = self.queries.shape
        heads_at_once = max(1, _SCORES_AT_ONCE // (rows * columns * keys.shape[1]))
        sums = []
        for queries, some_keys in zip(self.queries.split(heads_at_once), keys.split(heads_at_once), strict=True):
            scores = (queries.flatten(1, 2) @ some_keys.mT).unflatten(1, self.grid) / math.sqrt(width)
            if self.bias is not None:
                scores = scores + self.bias
            sums.append(scores.softmax(-1)[..., :count].sum(0))
        return torch.stack(sums).sum(0) / heads


AttentionByLayer = dict[Layer, list[Attention]]
"""For each layer that was read, the attention of each picture in the batch."""


def attention_maps(attention: AttentionByLayer) -> dict[str, Tensor]:
    """By the layer's name, `[batch, rows, columns, keys]`."""
    maps = {}
    for layer, pictures in attention.items():
        maps[layer.name] = torch.stack([picture.maps() for picture in pictures])
    return maps
