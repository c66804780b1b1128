"""TextIT (Tripathy et al.): moves the latents until the denoiser's self-attention has the shape of the glyphs.

The numbers are those of the paper's supplement. docs/textit.md says where `textit` departs from it, and why.

    Section 1.4, the map A_t                 `ink_maps.first_component`, or our `ink_maps.InkAxes`
    Section 1.4, the resolutions r           `_RESOLUTIONS`
    Section 1.5, the losses for small text   `loss_targets`
    Section 1.6, equation 1                  `focal_loss`
    Section 1.7, the control points          `control_points.control_point_loss`, or our `control_points.edge_loss`
    The update of the latents                `align`
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import torch
from torch import Tensor

from stratype.core.attention import Attention
from stratype.core.layers import Grid, Layer
from stratype.core.step import Step
from stratype.errors import StratypeError, option
from stratype.glyphs import boxes
from stratype.glyphs.outlines import Box, Outline
from stratype.lettering.control_points import control_point_loss, edge_loss
from stratype.lettering.ink_maps import InkAxes, Shift, as_probability, first_component, soft_threshold
from stratype.lettering.layout import character_size
from stratype.lettering.methods import LossName, MethodConfig
from stratype.lettering.placement import TextRegion

_RESOLUTIONS: dict[LossName, int] = {"attention": 16, "points": 64}

# A finer map is read where a character would span fewer than about this many of a map's cells.
_MIN_CHARACTER_SIZE = 16
_PAPER_MIN_CHARACTER_SIZE = 8

# The background round the text that a loss also sees, as a fraction of a character's size.
_MARGIN = 0.1  # With more, it takes in the edge of a sign, and rubs that out.
_PAPER_MARGIN = 0.25

# The weights of the two readings of the control-point loss. That of the attention loss is one.
_EDGE_WEIGHT = 7.0
_CHAMFER_WEIGHT = 0.3

# The updates of the latents at each step of sampling, as multiples of the noise level.
_STEP_SIZE_TIMES_STEPS = 6.0  # One update. Many of a fixed size would stain the letters, and few would not spell.
_MAX_STEP_SIZE = 1.0
_PAPER_STEP_SIZES = (0.14, 0.14)

_SHIFTS: tuple[Shift, ...] = ((0, 0), (1, 1), (0, 1), (1, 0))  # The ways to cut latents into patches of 2 × 2.

_OTHER_COLOURS = 0.2  # How much an update keeps of the gradient outside its main colour.
_LAYER_COUNT = 3  # A U-Net has this many up layers of each resolution.
_LOSS_SCALES = (2.0**12, 2.0**4, 2.0**-4)  # For half precision. The first whose gradient is finite is used.


@dataclass(frozen=True)
class LossTarget:
    """One loss in one layer. It compares the self-attention of `layer` with `outline`, within `box`."""

    loss: LossName
    layer: Layer
    box: Box
    outline: Outline
    """The whole text, since neighbouring characters may reach into a character's box."""
    ink_axes: InkAxes | None = None
    """Without them, the loss follows the paper: it reads the first principal component, and vectorises that."""


@dataclass(frozen=True)
class LossResult:
    target: LossTarget
    ink_probability: Tensor
    """The map that the loss compared with the glyph."""
    grid: Grid
    """The size of the whole map, of which that is a crop."""
    value: Tensor
    weight: float = 1.0

    @property
    def weighted_value(self) -> Tensor:
        return self.weight * self.value

    def detached(self) -> Self:
        return replace(self, ink_probability=self.ink_probability.detach(), value=self.value.detach())


def focal_loss(ink_probability: Tensor, glyph: Tensor, gamma: float = 2) -> Tensor:
    """Equation 1, `FL(p_t) = -(1 - p_t)^γ log(p_t)`, where `p_t` is the probability of the true class.

    `glyph` is the ground truth `I_gt`. A pixel that it partly covers belongs partly to each class.
    """
    p = ink_probability.clamp(1e-4, 1 - 1e-4)
    ink_term = glyph * (1 - p) ** gamma * p.log()
    background_term = (1 - glyph) * p**gamma * (1 - p).log()
    return -(ink_term + background_term).mean()


def loss_targets(step: Step, regions: Sequence[TextRegion], method: MethodConfig) -> list[LossTarget]:
    """Section 1.5: a lone character gets `character_losses`, and a longer text `word_losses`."""
    targets = []
    for region in regions:
        if method.follows_paper:
            targets += _character_targets(step, region, method)
        else:
            targets += _region_targets(step, region, method)
    return targets


def _character_targets(step: Step, region: TextRegion, method: MethodConfig) -> list[LossTarget]:
    """The paper's: each character has losses of its own, in one layer."""
    targets = []
    for glyphs in region.texts.values():
        is_lone_character = len(glyphs.outlines) == 1
        losses = method.character_losses if is_lone_character else method.word_losses
        size = character_size(glyphs, *step.grid)

        character_boxes = [outline.bounds for outline in glyphs.outlines]
        if is_lone_character and len(region.texts) == 1:
            character_boxes = [region.bounds]  # The loss then clears the old lettering too.
        for character_box in character_boxes:
            box = _with_margin(character_box, _PAPER_MARGIN * size, step.grid)
            for loss in losses:
                layers = _layers_for(step, loss, _PAPER_MIN_CHARACTER_SIZE / size)
                targets.append(LossTarget(loss, layers[-1], box, glyphs.outline))
    return targets


def _region_targets(step: Step, region: TextRegion, method: MethodConfig) -> list[LossTarget]:
    """Ours: each loss covers the region's old lettering and all of its new, in several layers."""
    characters: list[Outline] = []
    for glyphs in region.texts.values():
        characters += glyphs.outlines
    outline = Outline(tuple(chain.from_iterable(character.contours for character in characters)))
    size = min(character_size(glyphs, *step.grid) for glyphs in region.texts.values())
    box = _with_margin(region.bounds, _MARGIN * size, step.grid)

    ink = region.ink
    if method.uses_prior or not ink.any():  # The prior has put the glyphs in the old lettering's place.
        height, width = ink.shape
        ink = torch.from_numpy(outline.coverage(width, height))
    ink_axes = InkAxes(ink)

    targets = []
    for loss in method.character_losses if len(characters) == 1 else method.word_losses:
        for layer in _layers_for(step, loss, _MIN_CHARACTER_SIZE / size):
            targets.append(LossTarget(loss, layer, box, outline, ink_axes))
    return targets


def _with_margin(box: Box, margin: float, grid: Grid) -> Box:
    """The box with a margin of so many latent pixels, and of one at least."""
    rows, columns = grid
    margin = max(1, margin)
    return boxes.padded(box, margin / columns, margin / rows)


def _layers_for(step: Step, loss: LossName, min_scale: float) -> list[Layer]:
    """The last layers at the paper's resolution, or at a finer one that has `min_scale` cells to a latent pixel."""
    latent_resolution = math.sqrt(math.prod(step.grid))
    resolution = max(_RESOLUTIONS[loss], min_scale * latent_resolution)
    return step.backbone.spec.layers.layout_layers(step.grid, resolution)[-_LAYER_COUNT:]


def align(
    step: Step, targets: Sequence[Sequence[LossTarget]], masks: Tensor, step_count: int, earlier_calls: int = 0
) -> tuple[Tensor, list[list[LossResult]]]:
    """The latents after gradient descent within `masks`, and the losses before its last update.

    `targets` and the results have a list for each picture. Each picture's gradient is normalised and scaled by the
    noise level, so that one step size serves every model. `step_count` is the length of the whole run.

    A transformer's maps have one cell for each patch, and would give blocky strokes. So each call in turn shifts the
    latents under the patches, and between them the calls see every latent pixel's edge.
    """
    follows_paper = targets[0][0].ink_axes is None
    step_sizes = _PAPER_STEP_SIZES if follows_paper else [min(_STEP_SIZE_TIMES_STEPS / step_count, _MAX_STEP_SIZE)]

    reads_patches = all(layer.level == 1 for layer in step.backbone.spec.layers.blocks)
    shift = _SHIFTS[earlier_calls % len(_SHIFTS)] if reads_patches and not follows_paper else None

    latents = step.latents
    masked_elements = masks.expand_as(latents).sum(dim=(1, 2, 3), keepdim=True)
    for step_size in step_sizes:
        gradient, results = _loss_gradient(step.with_latents(latents), targets, shift)
        gradient *= masks
        if not follows_paper:
            gradient = _in_one_colour(gradient, targets)
        root_mean_square = (gradient.square().sum(dim=(1, 2, 3), keepdim=True) / masked_elements).sqrt()
        latents = latents - step_size * step.noise_level.sigma * gradient / root_mean_square.clamp(min=1e-20)
    return latents, results


def _in_one_colour(gradient: Tensor, targets: Sequence[Sequence[LossTarget]]) -> Tensor:
    """Shrinks each region's gradient towards its first principal direction among the latents' channels.

    That direction turns background into ink. The others would stain the strokes.
    """
    _, _, *grid = gradient.shape
    gradient = gradient.clone()
    for row, picture_targets in enumerate(targets):
        for box in dict.fromkeys(target.box for target in picture_targets):
            rows, columns = boxes.slices(box, *grid)
            region = gradient[row, :, rows, columns]
            by_channel = region.flatten(1).cpu().double()  # Autocast leaves doubles alone.
            _, directions = torch.linalg.eigh(by_channel @ by_channel.T)
            main_direction = directions[:, -1]
            in_main_colour = main_direction.outer(main_direction @ by_channel)
            region.copy_(in_main_colour.lerp(by_channel, _OTHER_COLOURS).view_as(region).float())
    return gradient


@torch.inference_mode(False)
@torch.enable_grad()
def _loss_gradient(
    step: Step, targets: Sequence[Sequence[LossTarget]], shift: Shift | None
) -> tuple[Tensor, list[list[LossResult]]]:
    """The gradient of the weighted sum of the losses with respect to the latents, up to a scale."""
    step = step.clone()  # Tensors that were made in inference mode cannot take part in a gradient, but copies can.
    latents = step.latents.detach().requires_grad_()
    layers: set[Layer] = set()
    for picture_targets in targets:
        layers.update(target.layer for target in picture_targets)
    shifted = latents if shift is None else latents.roll(shift, dims=(2, 3))
    attention = step.with_latents(shifted).read_attention(layers, "self")

    results = []
    weighted_losses = []
    with torch.autocast(latents.device.type, enabled=False):  # Half precision would overflow in these sums.
        for row, picture_targets in enumerate(targets):
            picture_results = [compute_loss(target, attention[target.layer][row], shift) for target in picture_targets]
            weighted_losses += [result.weighted_value for result in picture_results]
            results.append([result.detached() for result in picture_results])
    total = torch.stack(weighted_losses).sum()

    for scale in _LOSS_SCALES:
        (gradient,) = torch.autograd.grad(total * scale, latents, retain_graph=True)
        if gradient.isfinite().all():
            return gradient, results
    advice = f"Try {option('dtype', 'float32')}, or {option('text_method', 'prior')}."
    raise StratypeError(f"The lettering's gradient is not finite. {advice}")


def compute_loss(target: LossTarget, attention: Attention, shift: Shift | None = None) -> LossResult:
    """Section 1.4: compares the map `A_t` with the glyph, rendered at the layer's resolution.

    With a `shift`, the map's cells are patches, and the comparison is at the latents' resolution.
    """
    rows, columns = attention.grid
    if shift is not None:
        rows *= 2
        columns *= 2
    grid = (rows, columns)
    crop = boxes.slices(target.box, rows, columns)
    glyph = torch.from_numpy(target.outline.coverage(columns, rows)[crop]).to(attention.keys)
    if target.ink_axes is None:
        scores = first_component(attention.within(*crop), glyph)
    elif shift is None:
        scores = target.ink_axes.scores(target.layer, attention, crop)
    else:
        scores = target.ink_axes.latent_scores(target.layer, attention, crop, shift)
    ink_probability = as_probability(scores, glyph)

    if target.loss == "attention":
        return LossResult(target, ink_probability, grid, focal_loss(ink_probability, glyph))
    curves = _curves_within(target.outline, grid, crop)
    if target.ink_axes is None:
        return LossResult(target, ink_probability, grid, control_point_loss(ink_probability, curves), _CHAMFER_WEIGHT)
    value = edge_loss(ink_probability, soft_threshold(glyph), curves)
    return LossResult(target, ink_probability, grid, value, _EDGE_WEIGHT)


def _curves_within(outline: Outline, grid: Grid, crop: tuple[slice, slice]) -> Tensor:
    """The outline's curves whose control points lie in a crop of the grid, in fractions of that crop."""
    height, width = grid
    rows, columns = crop
    top_left = torch.tensor([columns.start, rows.start])
    bottom_right = torch.tensor([columns.stop, rows.stop])
    curves_on_grid = torch.from_numpy(outline.curves) * torch.tensor([width, height])
    curves = (curves_on_grid - top_left) / (bottom_right - top_left)

    controls = curves[:, 1]
    is_inside = ((controls >= 0) & (controls <= 1)).all(dim=1)
    return curves[is_inside].float()
