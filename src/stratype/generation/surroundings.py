"""Shows a step hook the part of an inpainted picture that is kept.

A stock pipeline puts the kept latents back after each step. The steps that a hook takes on its own, as lettering does
for its preview, would go without that, and so would paint another scene round the mask and a sign that suits it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from stratype.core.attention import AttentionByLayer, AttentionKind
from stratype.core.backbone import Backbone
from stratype.core.layers import Layer
from stratype.core.step import Step, StepHook


class WithinSurroundings(StepHook):
    """Runs `hook` on steps whose prediction, where `mask` is black, is that of `image`."""

    def __init__(self, hook: StepHook, backbone: Backbone, image: Image.Image, mask: Image.Image) -> None:
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 127.5 - 1
        with torch.no_grad():
            self._kept_latents, _ = backbone.encode_image(pixels)
        is_redrawn = torch.from_numpy(np.array(mask) > 127)[None, None].to(self._kept_latents)
        self._is_redrawn = interpolate(is_redrawn, self._kept_latents.shape[2:]).bool()  # As the pipeline shrinks it.
        self._hook = hook

    def begin(self, step: Step, schedule: Sequence[float]) -> None:
        self._hook.begin(self._inpainted(step), schedule)

    def edit_latents(self, step: Step) -> Tensor | None:
        return self._hook.edit_latents(self._inpainted(step))

    def edit_x0(self, step: Step, x0: Tensor) -> Tensor | None:
        return self._hook.edit_x0(self._inpainted(step), x0)

    def _inpainted(self, step: Step) -> Step:
        return _InpaintedStep(step.backbone, step.timestep, step, self._kept_latents, self._is_redrawn)


@dataclass(frozen=True)
class _InpaintedStep(Step):
    backbone: Backbone
    timestep: Tensor
    step: Step
    kept_latents: Tensor
    is_redrawn: Tensor

    @property
    def latents(self) -> Tensor:
        return self.step.latents

    def select(self, rows: slice | list[int]) -> Self:
        return replace(self, step=self.step.select(rows))

    def with_latents(self, latents: Tensor) -> Self:
        return replace(self, step=self.step.with_latents(latents))

    def with_timestep(self, timestep: Tensor) -> Self:
        return replace(self, step=self.step.with_timestep(timestep), timestep=timestep)

    def with_base_prompt(self) -> Self:
        return replace(self, step=self.step.with_base_prompt())

    def clone(self) -> Self:
        step = self.step.clone()
        return type(self)(self.backbone, step.timestep, step, self.kept_latents.clone(), self.is_redrawn.clone())

    def predict(self) -> Tensor:
        level = self.noise_level
        kept_prediction = level.target(self.kept_latents, level.epsilon(self.latents, self.kept_latents))
        return torch.where(self.is_redrawn, self.step.predict(), kept_prediction)

    def read_attention(self, layers: Collection[Layer], kind: AttentionKind) -> AttentionByLayer:
        return self.step.read_attention(layers, kind)
