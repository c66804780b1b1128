"""A learned subject or style: a point in P+ (equation 1), or in P for plain textual inversion."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stratype.concepts.arguments import check_type, checks_signature
from stratype.concepts.fitting import check_fits as check_fits
from stratype.concepts.names import check_name, normalise_name
from stratype.concepts.stored import StoredConcept, check_outline, digest_of, is_low_rank, not_finite, not_low_rank
from stratype.core.families import FAMILIES
from stratype.core.lora import LowRank, TunedWeights
from stratype.errors import StratypeError


@checks_signature
@dataclass(frozen=True, eq=False)
class Concept:
    """It holds the tensors that it is given, not copies, so gradients flow back to any that require them."""

    name: str
    """A concept named `teapot` is written `<teapot>` in a prompt."""
    vectors: tuple[Tensor, ...]
    """For each text encoder, `[layers, vectors per layer, width]`. Plain TI has one row for all layers.

    A model with one text encoder may be given its tensor alone.
    """
    layers: tuple[str, ...] = ()
    """The layer that each row belongs to, in the U-Net's order, then SDXL's `POOLED`. Empty for plain TI."""
    family: str | None = None
    """`sd1`, `sd2` or `sdxl`, or `None` where a file does not say and its width does not tell."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """How it was learned, as JSON values. `like` is the word that it started from."""
    strength: float = 1.0
    """0 is the word that it started from, and 1 is the concept as learned."""
    weights: TunedWeights = field(default_factory=dict, repr=False)
    """If it is tuned, its LoRA. Each module's update acts only while that module's layer reads the concept."""

    def __post_init__(self) -> None:
        self._convert_fields()
        check_outline(self.name, [vectors.shape for vectors in self.vectors], self.layers, self.family)
        if not all(tensor.isfinite().all() for tensor in self.tensors):
            raise not_finite(self.name)
        if not math.isfinite(self.strength):
            raise StratypeError(f"The strength of <{self.name}> must be a number, and not {self.strength}.")

    def _convert_fields(self) -> None:
        """Check each field's type, and store it in the form that its annotation gives."""
        check_type("name", self.name, str, "a string")
        check_name(self.name)
        check_type("layers", self.layers, list | tuple, "a list of layer names")
        for layer in self.layers:
            check_type("layers", layer, str, "a list of strings")
        check_type("family", self.family, str | None, f"one of {', '.join(FAMILIES)}, or None")
        check_type("settings", self.settings, Mapping, "a dict")
        check_type("strength", self.strength, Real, "a number")
        check_type("weights", self.weights, Mapping, "a dict")
        object.__setattr__(self, "weights", {path: _as_low_rank(path, pair) for path, pair in self.weights.items()})
        object.__setattr__(self, "name", normalise_name(self.name))
        object.__setattr__(self, "vectors", _as_tensors(self.vectors))
        object.__setattr__(self, "layers", tuple(self.layers))
        object.__setattr__(self, "strength", float(self.strength))

    @property
    def count(self) -> int:
        """The number of tokens that it takes in a prompt."""
        return self.vectors[0].shape[1]

    @property
    def like(self) -> str:
        """The word that it started from. Other tools' files record none."""
        return str(self.settings.get("like") or "thing")

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(vectors.shape[2] for vectors in self.vectors)

    @property
    def differs_by_layer(self) -> bool:
        return any((vectors != vectors[0]).any() for vectors in self.vectors)

    @property
    def tensors(self) -> list[Tensor]:
        """All that was learned: the vectors, then the weights in the order of their paths."""
        tensors = list(self.vectors)
        for path in sorted(self.weights):
            tensors += self.weights[path]
        return tensors

    @property
    def digest(self) -> str:
        """A short hash of its tensors alone, so that it survives renaming and an exact conversion."""
        return digest_of(tensor.detach().float().cpu().numpy() for tensor in self.tensors)


def _as_tensors(vectors: Any) -> tuple[Tensor, ...]:
    """One tensor for each text encoder, from tensors or numpy arrays."""
    tensors = []
    for values in vectors if isinstance(vectors, list | tuple) else [vectors]:
        if isinstance(values, np.ndarray) and values.dtype.kind == "f":
            values = torch.from_numpy(values.astype(np.float32))
        check_type("vectors", values, Tensor, "a floating-point tensor, or a list with one for each text encoder")
        if not values.is_floating_point() or values.layout is not torch.strided or values.is_meta:
            raise StratypeError(f"`vectors` must be dense floating-point tensors, not {values.type()}.")
        tensors.append(values)
    return tuple(tensors)


def _as_low_rank(path: object, pair: object) -> LowRank:
    match pair:
        case (Tensor() as down, Tensor() as up) if isinstance(path, str):
            are_floats = down.is_floating_point() and up.is_floating_point()
            if are_floats and is_low_rank(down, up):
                return LowRank(down, up)
    raise not_low_rank(path)


def from_stored(stored: StoredConcept) -> Concept:
    vectors = tuple(torch.from_numpy(array) for array in stored.vectors)
    weights = {}
    for path, (down, up) in stored.weights.items():
        weights[path] = LowRank(torch.from_numpy(down), torch.from_numpy(up))
    return Concept(stored.name, vectors, stored.layers, stored.family, stored.settings, weights=weights)
