"""What `on_step` is shown at each step of sampling."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from stratype.core.attention import AttentionKind, attention_maps
from stratype.core.step import Step, StepHook
from stratype.errors import StratypeError, option
from stratype.validation import validated


class SamplingStep:
    """One step of sampling, just before the denoiser runs. It has a row for each picture, and none for the negative."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self.latents = step.latents
        """`[pictures, channels, rows, columns]`, in float32, at about unit variance."""
        self.timestep = float(step.timestep)
        self.progress = step.progress
        """From 0 (pure noise) to 1 (the finished picture)."""

    def attention(
        self, layers: str = "all", kind: AttentionKind = "cross", latents: Tensor | None = None
    ) -> dict[str, Tensor]:
        """By layer, `[pictures, rows, columns, keys]`, averaged over heads. It costs a pass up to the last layer.

        Pass `latents` that require a gradient, under `torch.enable_grad()`, to differentiate the maps.
        """
        blocks = self._step.backbone.spec.layers.blocks_in(validated(str, layers, option("layers")))
        step = self._step if latents is None else self._step.with_latents(_like(self.latents, latents))
        return attention_maps(step.read_attention(blocks, validated(AttentionKind, kind, option("kind"))))


OnStep = Callable[[SamplingStep], object]
"""If it returns a tensor, sampling goes on from those latents."""


def step_hooks(on_step: OnStep | None) -> list[StepHook]:
    if on_step is None:
        return []
    if not callable(on_step):
        raise StratypeError(f"{option('on_step')} must be a function, not {on_step!r}.")
    return [_Callback(on_step)]


class _Callback(StepHook):
    def __init__(self, on_step: OnStep) -> None:
        self._on_step = on_step

    def edit_latents(self, step: Step) -> Tensor | None:
        returned = self._on_step(SamplingStep(step))
        if not isinstance(returned, Tensor | np.ndarray):
            return None
        return _like(step.latents, returned).detach()


def _like(latents: Tensor, other: object) -> Tensor:
    """A caller's own latents, on the device of the step's."""
    if not isinstance(other, Tensor):
        raise StratypeError(f"Latents must be a tensor, not {type(other).__name__}.")
    if other.shape != latents.shape:
        raise StratypeError(f"This step's latents have the shape {list(latents.shape)}, not {list(other.shape)}.")
    return other.to(latents)
