"""Runs `StepHook`s inside a stock pipeline's loop, under any of its schedulers.

A step callback comes too late for this: it never runs before the first step, sees neither the conditioning nor the
model's estimate, and several schedulers throw its edits away. We meet each step twice instead, on its way into the
denoiser and on its way into the scheduler. The caller's own callback is left free.
"""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from diffusers import SchedulerMixin
from torch import Tensor

from stratype.core.layers import Grid
from stratype.core.step import Step, StepHook

# PNDM, Heun, UniPC and their kin step from a latent that they kept, rather than from the one that they are given.
_KEPT_LATENTS = ("cur_sample", "sample", "last_sample")


class Packing:
    """How a pipeline lays out latents for its scheduler. A U-Net's pipeline leaves them as they are."""

    def pack(self, latents: Tensor) -> Tensor:
        return latents

    def unpack(self, packed: Tensor, grid: Grid) -> Tensor:
        return packed


class HookRunner:
    """Carries the hooks' changes from the denoiser's call to the scheduler's step that follows it."""

    def __init__(self, hooks: Sequence[StepHook], packing: Packing | None = None) -> None:
        self._hooks = hooks
        self._packing = packing or Packing()
        self._step: Step | None = None
        self._edited_latents: Tensor | None = None

    def begin(self, step: Step, schedule: Sequence[float]) -> None:
        for hook in self._hooks:
            hook.begin(step, schedule)

    def drop_step(self) -> None:
        """A run that failed between the denoiser and the scheduler leaves changes that no other run may get."""
        self._step = None

    def before_denoiser(self, step: Step) -> Tensor | None:
        """The latents that the denoiser is to see, or `None` if no hook changed them."""
        latents = None
        for hook in self._hooks:
            edited = hook.edit_latents(step if latents is None else step.with_latents(latents))
            if edited is not None:
                latents = edited
        self._step = step
        self._edited_latents = latents
        return latents

    @contextmanager
    def attached(self, scheduler: SchedulerMixin) -> Iterator[None]:
        """Shadow the scheduler's `step`, on this instance alone."""
        stock_step = scheduler.step
        was_shadowed = "step" in vars(scheduler)

        @functools.wraps(stock_step)  # Pipelines read the signature to decide whether to pass `eta` and `generator`.
        def step(prediction: Tensor, timestep: Tensor, sample: Tensor, *args: Any, **kwargs: Any) -> Any:
            prediction, sample = self._before_scheduler(scheduler, prediction, sample)
            return stock_step(prediction, timestep, sample, *args, **kwargs)

        scheduler.step = step
        try:
            yield
        finally:
            del scheduler.step
            if was_shadowed:
                scheduler.step = stock_step

    def _before_scheduler(self, scheduler: SchedulerMixin, prediction: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        step = self._step
        self._step = None
        if step is None:
            return prediction, sample
        level = step.noise_level
        latents = step.latents if self._edited_latents is None else self._edited_latents
        x0 = level.x0(latents, self._packing.unpack(prediction.float(), step.grid))
        edited_x0 = self._edit_x0(step, x0)
        if self._edited_latents is None and edited_x0 is None:
            return prediction, sample

        if edited_x0 is not None:  # Move the latents and the prediction together, so that the noise stays the same.
            latents = latents + level.alpha * (edited_x0 - x0)
            correction = level.target(edited_x0 - x0, torch.zeros_like(x0))
            prediction = prediction + self._packing.pack(correction).to(prediction.dtype)
        change = self._packing.pack(latents - step.latents)
        if hasattr(scheduler, "scale_model_input"):  # Euler holds the latents at a larger scale than the denoiser sees.
            change = change / scheduler.scale_model_input(torch.ones_like(change), step.timestep)
        change = change.to(sample.dtype)
        _shift_kept_latents(scheduler, change)
        return prediction, sample + change

    def _edit_x0(self, step: Step, x0: Tensor) -> Tensor | None:
        result = None
        for hook in self._hooks:
            edited = hook.edit_x0(step, x0 if result is None else result)
            if edited is not None:
                result = edited
        return result


def _shift_kept_latents(scheduler: SchedulerMixin, change: Tensor) -> None:
    for name in _KEPT_LATENTS:
        kept = vars(scheduler).get(name)
        if kept is not None and kept.shape == change.shape:  # A run that was cut short may have left its own.
            setattr(scheduler, name, kept + change)
