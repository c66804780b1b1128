"""A learned subject or style: a point in P+ (equation 1), or in P for plain textual inversion."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from stratype.concepts.names import check_name, normalise_name
from stratype.core.families import FAMILIES
from stratype.core.spec import ModelSpec
from stratype.errors import StratypeError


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
    """How it was learned, as JSON values. `like` is the word that it started from."""
    strength: float = 1.0
    """0 is the word that it started from, and 1 is the concept as learned."""

    def __post_init__(self) -> None:
        check_name(self.name)
        object.__setattr__(self, "name", normalise_name(self.name))
        shapes, rows = [list(vectors.shape) for vectors in self.vectors], len(self.layers) or 1
        if not shapes or any(len(shape) != 3 or 0 in shape or shape[:2] != [rows, shapes[0][1]] for shape in shapes):
            raise StratypeError(
                f"<{self.name}> has vectors of shape {shapes}. Each text encoder needs [{rows}, count, width], "
                "with the same count."
            )
        if len(set(self.layers)) < len(self.layers):
            raise StratypeError(f"<{self.name}> names a layer twice: {', '.join(self.layers)}.")
        if self.family is not None and self.family not in FAMILIES:
            raise StratypeError(f"<{self.name}> is for {self.family!r}, which is not one of {', '.join(FAMILIES)}.")
        if not all(vectors.isfinite().all() for vectors in self.vectors):
            raise StratypeError(f"<{self.name}> holds NaN or infinite values, left by a training run that diverged.")
        if not math.isfinite(self.strength):
            raise StratypeError(f"The strength of <{self.name}> must be a number, and not {self.strength}.")

    @property
    def count(self) -> int:
        """The number of tokens that it takes in a prompt."""
        return self.vectors[0].shape[1]

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(vectors.shape[2] for vectors in self.vectors)

    @property
    def digest(self) -> str:
        """A short hash of the vectors alone, so that it survives renaming and an exact conversion."""
        digest = hashlib.sha256()
        for vectors in self.vectors:
            digest.update(str(list(vectors.shape)).encode())
            digest.update(vectors.detach().float().cpu().numpy().astype("<f4").tobytes())
        return digest.hexdigest()[:12]


def check_fits(concept: Concept, spec: ModelSpec) -> None:
    """Refuse a concept that was learned for another kind of model than the one described."""
    family = spec.family
    fix = "Use it with the model that it was learned on, or learn it again with this one."
    if concept.family and concept.family != family.name:
        title = FAMILIES[concept.family].title
        raise StratypeError(f"<{concept.name}> was learned for {title}, and this model is {family.title}. {fix}")
    if concept.widths != spec.widths:
        learned = " and ".join(map(str, concept.widths))
        wanted = " and ".join(map(str, spec.widths))
        origin = f"an {family.title} model" if concept.family else "a model"
        raise StratypeError(
            f"<{concept.name}> was learned for {origin} whose word vectors are {learned} wide, "
            f"and this {family.title} model's are {wanted} wide. {fix}"
        )
    if concept.layers and concept.layers != spec.layers.names:
        raise StratypeError(
            f"<{concept.name}> has vectors for the layers {', '.join(concept.layers)}, "
            f"and this {family.title} model's layers are {', '.join(spec.layers.names)}. {fix}"
        )
