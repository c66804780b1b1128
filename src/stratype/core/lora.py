"""The weights of a tuned concept: a LoRA (Hu et al. 2022) of some modules in the denoiser's layers."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:  # A profile is read without torch.
    from torch import Tensor

TunedModules = Literal["attention", "convolutions", "both"]
"""A layer's attention projections, or the two convolutions of its ResNet."""


class LowRank(NamedTuple):
    """Adds `up @ down` to a module's weight."""

    down: "Tensor"
    """`[rank, inputs]`, and for a convolution the kernel's two sides after those."""
    up: "Tensor"
    """`[outputs, rank]`"""

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return (len(self.up), *self.down.shape[1:])


TunedWeights = Mapping[str, LowRank]
"""By the path of each module in the denoiser."""

ConceptWeights = Mapping[str, TunedWeights]
"""By the name of each tuned concept."""
