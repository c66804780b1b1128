"""Lets an editor change the latents in the middle of a stock pipeline's loop, under any of its schedulers.

A step callback comes too late for this: it never runs before the first step, sees neither the conditioning nor the
model's estimate, and several schedulers throw its edits away. We meet each step twice instead, on its way into the
U-Net and on its way into the scheduler. The caller's own callback is left free.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from stratype.model.model import Model
from stratype.model.noise import NoiseLevel, progress_at
from stratype.model.routing import Arguments

# PNDM, Heun, UniPC and their kin step from a latent that they kept, rather than from the one that they are given.
_KEPT_LATENTS = ("cur_sample", "sample", "last_sample")

Grid = tuple[int, int]
"""Rows and columns."""


@dataclass(frozen=True)
class Step:
    """One U-Net call of a sampling run, without the negative half of a guided batch: a row for each picture."""

    model: Model
    inputs: Tensor
    """Unit-variance latents, followed by the extra channels of an inpainting model."""
    timestep: Tensor
    arguments: Arguments

    @property
    def latents(self) -> Tensor:
        return self.inputs[:, : self.model.unet.config.out_channels].float()

    @property
    def grid(self) -> Grid:
        return self.inputs.shape[2], self.inputs.shape[3]

    @property
    def level(self) -> NoiseLevel:
        return NoiseLevel.at(self.model.pipe.scheduler, self.timestep.to(self.inputs.device))

    @property
    def progress(self) -> float:
        return progress_at(self.model.pipe.scheduler, self.timestep)

    def rows(self, rows: slice | list[int]) -> "Step":
        """The same step for some of its pictures."""
        arguments = tree_map_only(Tensor, lambda tensor: tensor[rows], self.arguments)
        return Step(self.model, self.inputs[rows], self.timestep, arguments)

    def with_latents(self, latents: Tensor) -> "Step":
        """The same step, from other latents."""
        inputs = torch.cat([latents.to(self.inputs.dtype), self.inputs[:, latents.shape[1] :]], dim=1)
        return replace(self, inputs=inputs)

    def predict(self) -> Tensor:
        """Run the U-Net, unguided, with each layer's own prompt. `forward` skips the hook that made this step."""
        prediction: Tensor = self.model.unet.forward(self.inputs, self.timestep, **self.arguments)[0]
        return prediction.float()


class Editor(Protocol):
    def begin(self, step: Step, schedule: list[float]) -> None:
        """A run begins with `step`. `schedule` is the progress of each of its steps."""

    def edit_latents(self, step: Step) -> Tensor | None:
        """New latents for the U-Net and the scheduler to work from, or `None` to keep them."""

    def edit_estimate(self, step: Step, clean: Tensor) -> Tensor | None:
        """A new estimate of the finished latents, or `None` to keep the model's guided one. The noise is kept."""


class Editing:
    """Carries an editor's changes from the U-Net call to the scheduler's step that follows it."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self._pending: tuple[Step, Tensor | None] | None = None

    def edit_inputs(self, step: Step, inputs: Tensor) -> Tensor:
        """The U-Net's whole batch of inputs, with the editor's latents in each half of it."""
        edited = self.editor.edit_latents(step)
        self._pending = step, edited
        if edited is None:
            return inputs
        latents = edited.to(inputs.dtype).repeat(len(inputs) // len(edited), 1, 1, 1)
        return torch.cat([latents, inputs[:, edited.shape[1] :]], dim=1)

    @contextmanager
    def attached(self, scheduler: Any) -> Iterator[None]:
        """Shadow the scheduler's `step`, on this instance alone."""
        stock, shadowed = scheduler.step, "step" in vars(scheduler)

        @functools.wraps(stock)  # Pipelines read the signature to decide whether to pass `eta` and `generator`.
        def step(prediction: Tensor, timestep: Tensor, sample: Tensor, *args: Any, **kwargs: Any) -> Any:
            prediction, sample = self._edit_step(scheduler, prediction, sample)
            return stock(prediction, timestep, sample, *args, **kwargs)

        scheduler.step = step
        try:
            yield
        finally:
            del scheduler.step
            if shadowed:
                scheduler.step = stock

    def _edit_step(self, scheduler: Any, prediction: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        if self._pending is None:
            return prediction, sample
        (step, edited), self._pending = self._pending, None
        level, latents = step.level, step.latents if edited is None else edited
        clean = level.clean(latents, prediction.float())
        wanted = self.editor.edit_estimate(step, clean)
        if edited is None and wanted is None:
            return prediction, sample
        if wanted is not None:
            latents = latents + level.signal * (wanted - clean)
            prediction = prediction + level.target(wanted - clean, torch.zeros_like(clean)).to(prediction.dtype)
        # Euler and its kin hold the latents at a larger scale than the U-Net sees.
        scale = scheduler.scale_model_input(torch.ones_like(latents), step.timestep)
        change = ((latents - step.latents) / scale).to(sample.dtype)
        for name in _KEPT_LATENTS:
            kept = vars(scheduler).get(name)
            if kept is not None and kept.shape == change.shape:  # A run that was cut short may have left its own.
                setattr(scheduler, name, kept + change)
        return prediction, sample + change
