"""A `Step` made from a call of the transformer that a stock pipeline was about to make."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from stratype.backends.flux.passes import PATCHES, Denoiser, Kwargs
from stratype.backends.flux.streams import Routing
from stratype.core.attention import AttentionByLayer, AttentionKind
from stratype.core.backbone import Backbone
from stratype.core.conditioning import EncodedPrompts
from stratype.core.layers import Grid, Layer
from stratype.core.prompts import LayeredPrompt
from stratype.core.step import Step

_WITHOUT_ROWS = ("txt_ids", "img_ids")
"""The arguments that all pictures share. FLUX.1 gives them no batch axis, and klein reads only their first row."""


@dataclass(frozen=True)
class FluxStep(Step):
    backbone: Backbone
    denoiser: Denoiser
    timestep: Tensor
    kwargs: Kwargs
    """The call, with its packed latents and such things as the guidance and a ControlNet's residuals."""
    latent_grid: Grid
    encoded: EncodedPrompts
    prompts: Sequence[LayeredPrompt]
    """One for each picture."""
    routed_at: float
    """The progress that chooses the routes. Another timestep keeps them."""

    @property
    def latents(self) -> Tensor:
        return PATCHES.unpack(self.kwargs["hidden_states"], self.latent_grid).float()

    @property
    def grid(self) -> Grid:
        return self.latent_grid

    def select(self, rows: slice | list[int]) -> Self:
        prompts = self.prompts[rows] if isinstance(rows, slice) else [self.prompts[row] for row in rows]
        by_picture = {name: value for name, value in self.kwargs.items() if name not in _WITHOUT_ROWS}
        selected = tree_map_only(Tensor, lambda tensor: tensor[rows], by_picture)
        return replace(self, kwargs=self.kwargs | selected, prompts=prompts)

    def with_latents(self, latents: Tensor) -> Self:
        tokens = self.kwargs["hidden_states"]
        packed = PATCHES.pack(latents).to(tokens.dtype)
        with_references = torch.cat([packed, tokens[:, packed.shape[1] :]], dim=1)
        return replace(self, kwargs=self.kwargs | {"hidden_states": with_references})

    def with_timestep(self, timestep: Tensor) -> Self:
        given = self.kwargs["timestep"]
        scaled = timestep.to(given).expand_as(given) / 1000  # As the pipelines round and scale it.
        return replace(self, timestep=timestep, kwargs=self.kwargs | {"timestep": scaled})

    def with_base_prompt(self) -> Self:
        return replace(self, prompts=[LayeredPrompt(prompt.base) for prompt in self.prompts])

    def clone(self) -> Self:
        return replace(self, kwargs=tree_map_only(Tensor, Tensor.clone, self.kwargs), timestep=self.timestep.clone())

    def predict(self) -> Tensor:
        return PATCHES.unpack(self.packed_prediction(), self.grid).float()

    def packed_prediction(self) -> Tensor:
        """As the pipeline expects it."""
        return self.denoiser.predict(self.kwargs, self._routing(), self.grid)

    def read_attention(self, layers: Collection[Layer], kind: AttentionKind) -> AttentionByLayer:
        return self.denoiser.read_attention(self.kwargs, self._routing(), self.grid, layers, kind)

    def _routing(self) -> Routing:
        return Routing.of_prompts(self.encoded, self.prompts, self.routed_at, self.grid, self.backbone.spec)
