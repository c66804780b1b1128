"""`Step`: one step of sampling, as a method sees it. `StepHook`: a method that acts on such steps."""

from collections.abc import Collection, Sequence
from typing import Protocol, Self

from torch import Tensor

from stratype.core.attention import AttentionByLayer, AttentionKind
from stratype.core.backbone import Backbone
from stratype.core.layers import Grid, Layer
from stratype.core.noise import NoiseLevel


class Step(Protocol):
    """One call of the denoiser, with a row for each picture and without any negative prompt. It never changes."""

    backbone: Backbone
    timestep: Tensor
    """The scheduler's own, from 0 to `spec.num_train_timesteps`, however the pipeline scales it for the denoiser."""

    @property
    def latents(self) -> Tensor:
        """`[pictures, channels, rows, columns]`, in float32, at the scale that the denoiser sees."""

    @property
    def grid(self) -> Grid:
        _, _, rows, columns = self.latents.shape
        return rows, columns

    @property
    def noise_level(self) -> NoiseLevel:
        return self.backbone.noise_level(self.timestep.to(self.backbone.device))

    @property
    def progress(self) -> float:
        """How far sampling has come, from 0 (pure noise) to 1 (the finished picture)."""
        return progress_at(self.backbone, self.timestep)

    def select(self, rows: slice | list[int]) -> Self:
        """The same step for some of its pictures."""

    def with_latents(self, latents: Tensor) -> Self: ...

    def with_timestep(self, timestep: Tensor) -> Self: ...

    def with_base_prompt(self) -> Self:
        """The same step without its routes."""

    def clone(self) -> Self:
        """With copies of its tensors. Those that were made in inference mode cannot take part in a gradient."""

    def predict(self) -> Tensor:
        """The denoiser's output, in the shape of `latents`, without classifier-free guidance."""

    def read_attention(self, layers: Collection[Layer], kind: AttentionKind) -> AttentionByLayer:
        """The attention of `layers`, from a pass that stops at the last of them. It has gradients if the latents do."""


class StepHook:
    """Meets each step twice: before the denoiser runs, and before the scheduler does. By default it changes nothing."""

    def begin(self, step: Step, schedule: Sequence[float]) -> None:
        """A run begins with `step`. `schedule` is the progress of each of its steps."""

    def edit_latents(self, step: Step) -> Tensor | None:
        """New latents for the denoiser and the scheduler to work from, or `None` to keep them."""
        return None

    def edit_x0(self, step: Step, x0: Tensor) -> Tensor | None:
        """A new estimate of the finished latents, or `None` to keep the model's guided one. The noise is kept.

        `x0` was predicted from the edited latents, and `step` still holds those from before any edit.
        """
        return None


def progress_at(backbone: Backbone, timestep: float | Tensor) -> float:
    return 1 - float(timestep) / backbone.spec.num_train_timesteps
