"""A `Step` made from a U-Net call that a stock pipeline was about to make."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from diffusers import UNet2DConditionModel
from torch import Tensor
from torch.utils._pytree import tree_map_only

from stratype.backends.unet.attention import capture_attention
from stratype.backends.unet.isolation import isolate
from stratype.backends.unet.routing import Kwargs
from stratype.backends.unet.tuning import Gatekeeper, Gates
from stratype.core.attention import AttentionByLayer, AttentionKind
from stratype.core.backbone import Backbone
from stratype.core.layers import Layer
from stratype.core.regions import Region
from stratype.core.step import Step


@dataclass(frozen=True)
class UNetStep(Step):
    backbone: Backbone
    unet: UNet2DConditionModel
    sample: Tensor
    """The latents, followed by the extra channels of an inpainting model."""
    timestep: Tensor
    kwargs: Kwargs
    """The rest of the call, such as the contexts and a ControlNet's residuals, with a row for each picture."""
    base_kwargs: Kwargs
    """The same before any prompt was routed."""
    isolated: Sequence[Region] = ()
    gates: Gates = field(default_factory=dict)
    keeper: Gatekeeper = field(default_factory=Gatekeeper)

    @property
    def latents(self) -> Tensor:
        return self.sample[:, : self.unet.config.out_channels].float()

    def select(self, rows: slice | list[int]) -> Self:
        return self._map_rows(lambda tensor: tensor[rows])

    def with_latents(self, latents: Tensor) -> Self:
        return replace(self, sample=with_latent_channels(self.sample, latents))

    def with_timestep(self, timestep: Tensor) -> Self:
        return replace(self, timestep=timestep)

    def with_base_prompt(self) -> Self:
        return replace(self, kwargs=self.base_kwargs, isolated=(), gates={})

    def clone(self) -> Self:
        return self._map_rows(Tensor.clone).with_timestep(self.timestep.clone())

    def predict(self) -> Tensor:
        isolate(self.isolated)
        self.keeper.gates = self.gates
        # Calling `forward` skips the hook that made this step.
        prediction: Tensor = self.unet.forward(self.sample, self.timestep, **self.kwargs)[0]
        return prediction.float()

    def read_attention(self, layers: Collection[Layer], kind: AttentionKind) -> AttentionByLayer:
        return capture_attention(self.unet, self.predict, self.grid, layers, kind)

    def _map_rows(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Apply `function` to every tensor that has a row for each picture."""
        kwargs, base_kwargs, gates = tree_map_only(Tensor, function, (self.kwargs, self.base_kwargs, self.gates))
        return replace(self, sample=function(self.sample), kwargs=kwargs, base_kwargs=base_kwargs, gates=gates)


def with_latent_channels(sample: Tensor, latents: Tensor) -> Tensor:
    """A U-Net's input with other latents. An inpainting model's extra channels are kept."""
    return torch.cat([latents.to(sample.dtype), sample[:, latents.shape[1] :]], dim=1)
