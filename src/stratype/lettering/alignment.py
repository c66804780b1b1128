"""TextIT (Tripathy et al.): moves the latent until the U-Net's self-attention has the shape of the glyphs.

Section numbers are those of the paper's supplement. What it leaves open is marked as ours in docs/lettering.md.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from stratype.lettering import boxes
from stratype.lettering.curves import control_point_loss
from stratype.lettering.outlines import Box, Outline
from stratype.lettering.placement import Site
from stratype.model.editing import Grid, Step
from stratype.model.layers import Layer
from stratype.model.taps import Attention, grid_of, read_attention, up_layers

Loss = Literal["attention", "points"]

UPDATES = 4
RATE = 0.07
SIDES: dict[Loss, int] = {"attention": 16, "points": 64}  # Section 1.4.
WEIGHTS: dict[Loss, float] = {"attention": 1.0, "points": 1.0}
_FEWEST_CELLS = 4  # Maps on which a character spans fewer cannot show its shape, so finer ones are used.
_LOSS_SCALES = (2.0**12, 2.0**4, 2.0**-4)  # In half precision, the first whose gradient does not overflow.
PAD = 0.25


@dataclass(frozen=True)
class Goal:
    """One loss on one character, which is read from `layers` within `box`."""

    loss: Loss
    layers: list[Layer]
    box: Box
    outline: Outline
    """All of the text that may reach into the box."""


@dataclass(frozen=True)
class Reading:
    """What a goal's layers showed."""

    goal: Goal
    component: Tensor
    value: Tensor


def first_component(attention: Attention, glyph: Tensor, iterations: int = 24) -> Tensor:
    """`A_t` of section 1.4: each position's score on the maps' first principal component, from 0 to 1.

    The axis is found by power iteration and held constant, since an eigensolver's gradient is NaN where eigenvalues
    repeat. Its sign is the one that agrees with `glyph`.
    """
    maps = attention.maps().flatten(0, 1)
    maps -= maps.mean(0)
    target = (glyph - glyph.mean()).flatten()
    axis = target @ maps
    for _ in range(iterations):
        axis = maps @ torch.nn.functional.normalize(axis, dim=0) @ maps
    scores = attention.project(torch.nn.functional.normalize(axis, dim=0) * (target @ maps @ axis).sign())
    return (scores - scores.min()) / (scores.max() - scores.min()).clamp(min=1e-12)


def focal_loss(component: Tensor, glyph: Tensor, gamma: float = 2) -> Tensor:
    """Equation 1, `-(1 - p)^γ log p`. A cell that the glyph partly covers belongs partly to each class."""
    p = component.clamp(0.02, 0.98)
    return -(glyph * (1 - p) ** gamma * p.log() + (1 - glyph) * p**gamma * (1 - p).log()).mean()


def goals_for(step: Step, sites: Sequence[Site], single: Sequence[Loss], word: Sequence[Loss]) -> list[Goal]:
    """A goal for each character: with the `single` losses if it stands alone, or else the `word` ones (section 1.5)."""
    rows, columns = step.grid
    goals = []
    for site in sites:
        for glyphs in site.texts.values():
            alone = len(glyphs.outlines) == 1
            spans = [max(w * columns, h * rows) for w, h in (boxes.sides(o.bounds) for o in glyphs.outlines)]
            enough = _FEWEST_CELLS * math.sqrt(rows * columns) / max(spans)
            for outline in glyphs.outlines:
                box = site.region if alone and len(site.texts) == 1 else outline.bounds
                margin = max(1, PAD * max(spans))
                box = boxes.padded(box, margin / columns, margin / rows)
                for loss in single if alone else word:
                    goals.append(Goal(loss, up_layers(step, max(SIDES[loss], enough)), box, glyphs.outline))
    return goals


def align(step: Step, goals: Sequence[Sequence[Goal]], masks: Tensor) -> tuple[Tensor, list[list[Reading]]]:
    """The step's latents after a few gradient steps within `masks`, and what each picture's maps showed before the last.

    Each gradient is normalised and scaled by the noise level, so that one rate serves every model.
    """
    latents = step.latents
    for _ in range(UPDATES):
        gradient, readings = _gradient(step.with_latents(latents), goals)
        gradient *= masks
        size = (gradient.square().sum((1, 2, 3), keepdim=True) / masks.expand_as(gradient).sum((1, 2, 3), True)).sqrt()
        latents = latents - RATE * step.level.noise * gradient / size.clamp(min=1e-20)
    return latents, readings


@torch.inference_mode(False)
@torch.enable_grad()
def _gradient(step: Step, goals: Sequence[Sequence[Goal]]) -> tuple[Tensor, list[list[Reading]]]:
    # Tensors that were made in inference mode cannot take part in a gradient, but their copies can.
    step = Step(step.model, *tree_map_only(Tensor, Tensor.clone, (step.inputs, step.timestep, step.arguments)))
    latents = step.latents.detach().requires_grad_()
    layers = {layer for picture in goals for goal in picture for layer in goal.layers}
    found = read_attention(step.with_latents(latents), layers, "self")
    readings = [
        [reading for goal in picture for reading in _read(goal, [found[layer][i] for layer in goal.layers])]
        for i, picture in enumerate(goals)
    ]
    total = torch.stack([WEIGHTS[r.goal.loss] * r.value for picture in readings for r in picture]).sum()
    for scale in _LOSS_SCALES:
        (gradient,) = torch.autograd.grad(total * scale, latents, retain_graph=True)
        if gradient.isfinite().all():
            break
    return gradient.nan_to_num(0, 0, 0), [
        [Reading(r.goal, r.component.detach(), r.value.detach()) for r in p] for p in readings
    ]


def _read(goal: Goal, layers: Sequence[Attention]) -> Iterator[Reading]:
    rows, columns = grid = layers[0].grid
    crop = boxes.cells(goal.box, rows, columns)
    glyph = torch.from_numpy(goal.outline.coverage(columns, rows)[crop]).to(layers[0].keys)
    for attention in layers:
        component = first_component(attention.within(*crop), glyph)
        if goal.loss == "attention":
            yield Reading(goal, component, focal_loss(component, glyph))
        else:
            yield Reading(goal, component, control_point_loss(component, _curves_within(goal.outline, grid, crop)))


def _curves_within(outline: Outline, grid: Grid, crop: tuple[slice, slice]) -> Tensor:
    """The outline's curves whose control points lie in a crop of the grid, in fractions of that crop."""
    rows, columns = crop
    start, stop = torch.tensor([[columns.start, rows.start], [columns.stop, rows.stop]])
    curves = (torch.from_numpy(outline.curves) * torch.tensor(grid[::-1]) - start) / (stop - start)
    return curves[((curves[:, 1] >= 0) & (curves[:, 1] <= 1)).all(1)].float()
