"""A concept as a file holds it, in numpy arrays, so that it is inspected and checked without importing torch."""

import hashlib
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stratype.concepts.names import check_name, normalise_name
from stratype.core.families import FAMILIES
from stratype.errors import StratypeError

Array = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class StoredConcept:
    """Its fields are those of `Concept`."""

    name: str
    vectors: tuple[Array, ...]
    layers: tuple[str, ...] = ()
    family: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, tuple[Array, Array]] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        check_name(self.name)
        object.__setattr__(self, "name", normalise_name(self.name))
        check_outline(self.name, [vectors.shape for vectors in self.vectors], self.layers, self.family)
        if not all(np.isfinite(array).all() for array in self._arrays()):
            raise not_finite(self.name)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(vectors.shape[2] for vectors in self.vectors)

    @property
    def digest(self) -> str:
        return digest_of(self._arrays())

    def _arrays(self) -> list[Array]:
        arrays = list(self.vectors)
        for path in sorted(self.weights):
            arrays += self.weights[path]
        return arrays


def check_outline(name: str, shapes: Sequence[Sequence[int]], layers: Sequence[str], family: str | None) -> None:
    """`shapes` are those of each text encoder's vectors."""
    rows = len(layers) or 1
    each_fits = all(len(shape) == 3 and shape[0] == rows and 0 not in shape for shape in shapes)
    if not each_fits or len({shape[1] for shape in shapes}) != 1:
        raise StratypeError(
            f"<{name}> has vectors of shape {[list(shape) for shape in shapes]}. "
            f"Each text encoder needs [{rows}, count, width], with the same count."
        )
    if len(set(layers)) < len(layers):
        raise StratypeError(f"<{name}> names a layer twice: {', '.join(layers)}.")
    if family is not None and family not in FAMILIES:
        raise StratypeError(f"<{name}> is for {family!r}, which is not one of {', '.join(FAMILIES)}.")


def not_finite(name: str) -> StratypeError:
    return StratypeError(f"<{name}> holds NaN or infinite values, left by a training run that diverged.")


def is_low_rank(down: Any, up: Any) -> bool:
    """Whether two arrays or tensors have the shapes of a LoRA's matrices."""
    return bool(down.ndim in (2, 4) and up.ndim == 2 and up.shape[1] == len(down) > 0)


def not_low_rank(path: object) -> StratypeError:
    return StratypeError(f"The weights of {path!r} must be two float tensors: [rank, inputs, ...] and [outputs, rank].")


def digest_of(arrays: Iterable[Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(list(array.shape)).encode())
        digest.update(array.astype("<f4").tobytes())
    return digest.hexdigest()[:12]


def holds_floats(value: Any) -> bool:
    """Whether it is a dense array or tensor of floats. Only a file that took torch to read holds tensors."""
    if isinstance(value, np.ndarray):
        return bool(value.dtype.kind == "f")
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return False
    return bool(value.is_floating_point() and value.layout is torch.strided and value.is_cpu)


def as_array(value: Any) -> Array:
    """From anything that `holds_floats`. What is too large for float32 becomes infinite."""
    if not isinstance(value, np.ndarray):
        value = value.detach().float().numpy()
    with np.errstate(over="ignore"):
        return np.asarray(value, np.float32)
