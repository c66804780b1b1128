"""TextIT (Tripathy et al.): moves the latent until the U-Net's self-attention has the shape of the glyphs.

Section numbers are those of the paper's supplement. What it leaves open is marked as ours in docs/lettering.md.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stratype.core.attention import Attention
from stratype.core.layers import Grid, Layer
from stratype.core.step import Step
from stratype.errors import StratypeError
from stratype.glyphs import boxes
from stratype.glyphs.outlines import Box, Outline
from stratype.lettering.control_points import control_point_loss
from stratype.lettering.layout import character_size
from stratype.lettering.placement import Site

Loss = Literal["attention", "points"]

_SIDES: dict[Loss, int] = {"attention": 16, "points": 64}  # Section 1.4.
_WEIGHTS: dict[Loss, float] = {"attention": 1.0, "points": 0.3}  # At equal weights, fewer characters read.
_FEWEST_CELLS = 8  # Maps on which a character spans fewer cannot show its shape, so finer ones are used.
_MARGIN = 0.25  # Of a character's size: the ground round it that its loss also sees.
_UPDATES, _RATE = 2, 0.14  # For each sampling step. More, or larger, spoil the colours.
_POWER_ITERATIONS = 32
_SHARPNESS = 4  # The sigmoid then has a slope of 1 where ink meets ground.
_LOSS_SCALES = (2.0**12, 2.0**4, 2.0**-4)  # In half precision, the first whose gradient does not overflow.


@dataclass(frozen=True)
class Goal:
    """One loss on one character, which is read from `layer` within `box`."""

    loss: Loss
    layer: Layer
    box: Box
    outline: Outline
    """All of the text that may reach into the box."""


@dataclass(frozen=True)
class Reading:
    """What a goal's layer showed."""

    goal: Goal
    component: Tensor
    value: Tensor

    def detached(self) -> "Reading":
        return Reading(self.goal, self.component.detach(), self.value.detach())


def first_component(attention: Attention, glyph: Tensor) -> Tensor:
    """`A_t` of section 1.4: each position's score on the first principal component of `QKᵀ`, summed over heads.

    `QKᵀ` is never formed: at r=64 it would take 512 MiB a layer. Power iteration needs only its two factors. The axis
    is held constant, since an eigensolver's gradient is NaN where eigenvalues repeat, and points the way of `glyph`.
    """
    queries, keys = (x.movedim(0, -2).flatten(-2).flatten(0, -2) for x in (attention.queries, attention.keys))
    queries, keys = queries - queries.mean(0), keys - keys.mean(0)  # The softmax is blind to the keys' mean.
    with torch.no_grad():
        axis = towards_glyph = normalize(keys @ (glyph.flatten() @ queries), dim=0)
        for _ in range(_POWER_ITERATIONS):
            axis = normalize(keys @ (normalize(queries @ (axis @ keys), dim=0) @ queries), dim=0)
        axis *= (axis @ towards_glyph).sign()
    return (queries @ (axis @ keys)).view_as(glyph)


def as_probability(component: Tensor, glyph: Tensor) -> Tensor:
    """How likely each position is to be ink, once the component has been given the glyph's mean and spread."""
    matched = (component - component.mean()) / (component.var() + 1e-12).sqrt() * glyph.std() + glyph.mean()
    return torch.sigmoid(_SHARPNESS * (matched - 0.5))


def focal_loss(ink: Tensor, glyph: Tensor, gamma: float = 2) -> Tensor:
    """Equation 1, `-(1 - p)^γ log p`. A cell that the glyph partly covers belongs partly to each class."""
    p = ink.clamp(1e-4, 1 - 1e-4)
    return -(glyph * (1 - p) ** gamma * p.log() + (1 - glyph) * p**gamma * (1 - p).log()).mean()


def goals_for(step: Step, sites: Sequence[Site], single: Sequence[Loss], word: Sequence[Loss]) -> list[Goal]:
    """A goal for each character: with the `single` losses if it stands alone, or else the `word` ones (section 1.5)."""
    rows, columns = step.grid
    goals = []
    for site in sites:
        for glyphs in site.texts.values():
            alone, size = len(glyphs.outlines) == 1, character_size(glyphs, rows, columns)
            enough, margin = _FEWEST_CELLS * math.sqrt(rows * columns) / size, max(1, _MARGIN * size)
            for outline in glyphs.outlines:
                box = site.region if alone and len(site.texts) == 1 else outline.bounds
                box = boxes.padded(box, margin / columns, margin / rows)
                for loss in single if alone else word:
                    goals.append(
                        Goal(
                            loss,
                            step.backbone.spec.layers.layout_layers(step.grid, max(_SIDES[loss], enough))[-1],
                            box,
                            glyphs.outline,
                        )
                    )
    return goals


def align(step: Step, goals: Sequence[Sequence[Goal]], masks: Tensor) -> tuple[Tensor, list[list[Reading]]]:
    """The step's latents after a few gradient steps within `masks`, and what the maps showed before the last.

    Each gradient is normalised and scaled by the noise level, so that one rate serves every model.
    """
    latents = step.latents
    for _ in range(_UPDATES):
        gradient, readings = _gradient(step.with_latents(latents), goals)
        gradient *= masks
        size = (gradient.square().sum((1, 2, 3), keepdim=True) / masks.expand_as(gradient).sum((1, 2, 3), True)).sqrt()
        latents = latents - _RATE * step.noise_level.noise * gradient / size.clamp(min=1e-20)
    return latents, readings


@torch.inference_mode(False)
@torch.enable_grad()
def _gradient(step: Step, goals: Sequence[Sequence[Goal]]) -> tuple[Tensor, list[list[Reading]]]:
    # Tensors that were made in inference mode cannot take part in a gradient, but their copies can.
    step = step.clone()
    latents = step.latents.detach().requires_grad_()
    layers = {goal.layer for picture in goals for goal in picture}
    found = step.with_latents(latents).read_attention(layers, "self")
    with torch.autocast(latents.device.type, enabled=False):  # The caller's would overflow on these sums.
        readings = [[_read(goal, found[goal.layer][i]) for goal in picture] for i, picture in enumerate(goals)]
    total = torch.stack([_WEIGHTS[own.goal.loss] * own.value for picture in readings for own in picture]).sum()
    for scale in _LOSS_SCALES:
        (gradient,) = torch.autograd.grad(total * scale, latents, retain_graph=True)
        if gradient.isfinite().all():
            return gradient, [[reading.detached() for reading in picture] for picture in readings]
    raise StratypeError("The lettering's gradient is not finite. Try --dtype float32, or --text-method prior.")


def _read(goal: Goal, attention: Attention) -> Reading:
    rows, columns = attention.grid
    crop = boxes.cells(goal.box, rows, columns)
    glyph = torch.from_numpy(goal.outline.coverage(columns, rows)[crop]).to(attention.keys)
    ink = as_probability(first_component(attention.within(*crop), glyph), glyph)
    if goal.loss == "attention":
        return Reading(goal, ink, focal_loss(ink, glyph))
    return Reading(goal, ink, control_point_loss(ink, _curves_within(goal.outline, attention.grid, crop)))


def _curves_within(outline: Outline, grid: Grid, crop: tuple[slice, slice]) -> Tensor:
    """The outline's curves whose control points lie in a crop of the grid, in fractions of that crop."""
    rows, columns = crop
    start, stop = torch.tensor([[columns.start, rows.start], [columns.stop, rows.stop]])
    curves: Tensor = (torch.from_numpy(outline.curves) * torch.tensor(grid[::-1]) - start) / (stop - start)
    return curves[((curves[:, 1] >= 0) & (curves[:, 1] <= 1)).all(1)].float()
