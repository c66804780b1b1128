"""TextIT (Tripathy et al.): moves the latents until the denoiser's self-attention has the shape of the glyphs.

The numbers are those of the paper's supplement. docs/lettering.md lists our choices where it leaves one open.

    Section 1.4, the map A_t                 `first_component`
    Section 1.4, the resolutions r           `_RESOLUTIONS`
    Section 1.5, the losses for small text   `loss_targets`
    Section 1.6, equation 1                  `focal_loss`
    Section 1.7, the control points          `control_points.control_point_loss`
    The update of the latents                `align`
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, assert_never

import torch
from torch import Tensor
from torch.nn.functional import normalize

from stratype.core.attention import Attention
from stratype.core.layers import Grid, Layer
from stratype.core.step import Step
from stratype.errors import StratypeError, option
from stratype.glyphs import boxes
from stratype.glyphs.outlines import Box, Outline
from stratype.lettering.control_points import control_point_loss
from stratype.lettering.layout import character_size
from stratype.lettering.methods import LossName, MethodConfig
from stratype.lettering.placement import TextRegion

_RESOLUTIONS: dict[LossName, int] = {"attention": 16, "points": 64}
_LOSS_WEIGHTS: dict[LossName, float] = {"attention": 1.0, "points": 0.3}  # At equal weights, fewer characters read.
_MIN_CHARACTER_SIZE = 8  # In pixels of a map. A map on which a character is smaller cannot show its shape.
_MARGIN = 0.25  # The background round a character that its loss also sees, as a fraction of its size.

_UPDATES_PER_STEP = 2  # More updates, or larger ones, spoil the colours.
_STEP_SIZE = 0.14
_POWER_ITERATIONS = 32
_SIGMOID_SCALE = 4  # The sigmoid then has a slope of 1 where ink meets background.
_LOSS_SCALES = (2.0**12, 2.0**4, 2.0**-4)  # For half precision. The first whose gradient is finite is used.


@dataclass(frozen=True)
class LossTarget:
    """One loss on one character. It compares the self-attention of `layer` with `outline`, within `box`."""

    loss: LossName
    layer: Layer
    box: Box
    outline: Outline
    """The whole text, since neighbouring characters may reach into the box."""


@dataclass(frozen=True)
class LossResult:
    target: LossTarget
    ink_probability: Tensor
    """The map that the loss compared with the glyph."""
    value: Tensor

    @property
    def weighted_value(self) -> Tensor:
        return _LOSS_WEIGHTS[self.target.loss] * self.value

    def detached(self) -> Self:
        return replace(self, ink_probability=self.ink_probability.detach(), value=self.value.detach())


def first_component(attention: Attention, glyph: Tensor) -> Tensor:
    """`A_t` of section 1.4: each position's score on the first principal component of `QKᵀ`, summed over heads.

    `QKᵀ` is never formed: at r=64 it would take 512 MiB a layer. Power iteration needs only its two factors. The axis
    is held constant, since an eigensolver's gradient is NaN where eigenvalues repeat. Its sign is the one that makes
    the scores correlate with `glyph`.
    """
    queries = _join_heads(attention.queries)
    keys = _join_heads(attention.keys)
    queries = queries - queries.mean(dim=0)  # PCA centres its samples.
    keys = keys - keys.mean(dim=0)  # The softmax ignores the keys' mean.

    def scores_on(axis: Tensor) -> Tensor:
        """`QKᵀ · axis`"""
        return queries @ (axis @ keys)

    def axis_for(scores: Tensor) -> Tensor:
        """`KQᵀ · scores`, at unit length."""
        return normalize(keys @ (scores @ queries), dim=0)

    with torch.no_grad():
        glyph_axis = axis_for(glyph.flatten())
        axis = glyph_axis
        for _ in range(_POWER_ITERATIONS):
            axis = axis_for(normalize(scores_on(axis), dim=0))
        axis = axis * (axis @ glyph_axis).sign()
    return scores_on(axis).view_as(glyph)


def _join_heads(vectors: Tensor) -> Tensor:
    """`[heads, ..., width]` to `[positions, heads * width]`. A dot product of these sums over the heads."""
    heads_last = vectors.movedim(0, -2)
    return heads_last.flatten(-2).flatten(0, -2)


def as_probability(component: Tensor, glyph: Tensor) -> Tensor:
    """How likely each position is to be ink, once the component has the glyph's mean and standard deviation."""
    standardised = (component - component.mean()) / (component.var() + 1e-12).sqrt()
    matched = standardised * glyph.std() + glyph.mean()
    return torch.sigmoid(_SIGMOID_SCALE * (matched - 0.5))


def focal_loss(ink_probability: Tensor, glyph: Tensor, gamma: float = 2) -> Tensor:
    """Equation 1, `FL(p_t) = -(1 - p_t)^γ log(p_t)`, where `p_t` is the probability of the true class.

    `glyph` is the ground truth `I_gt`. A pixel that it partly covers belongs partly to each class.
    """
    p = ink_probability.clamp(1e-4, 1 - 1e-4)
    ink_term = glyph * (1 - p) ** gamma * p.log()
    background_term = (1 - glyph) * p**gamma * (1 - p).log()
    return -(ink_term + background_term).mean()


def loss_targets(step: Step, regions: Sequence[TextRegion], method: MethodConfig) -> list[LossTarget]:
    """Section 1.5: a lone character gets `character_losses`, and each character of a longer text `word_losses`."""
    rows, columns = step.grid
    targets = []
    for region in regions:
        for glyphs in region.texts.values():
            is_lone_character = len(glyphs.outlines) == 1
            losses = method.character_losses if is_lone_character else method.word_losses
            size = character_size(glyphs, rows, columns)
            margin = max(1, _MARGIN * size)

            character_boxes = [outline.bounds for outline in glyphs.outlines]
            if is_lone_character and len(region.texts) == 1:
                character_boxes = [region.bounds]  # The loss then clears the old lettering too.
            for character_box in character_boxes:
                box = boxes.padded(character_box, margin / columns, margin / rows)
                for loss in losses:
                    targets.append(LossTarget(loss, _layer_for(step, loss, size), box, glyphs.outline))
    return targets


def _layer_for(step: Step, loss: LossName, size: float) -> Layer:
    """The last layer at the paper's resolution, or at a finer one if a character of `size` latent pixels needs it."""
    latent_resolution = math.sqrt(math.prod(step.grid))
    resolution = max(_RESOLUTIONS[loss], _MIN_CHARACTER_SIZE * latent_resolution / size)
    return step.backbone.spec.layers.layout_layers(step.grid, resolution)[-1]


def align(step: Step, targets: Sequence[Sequence[LossTarget]], masks: Tensor) -> tuple[Tensor, list[list[LossResult]]]:
    """The latents after a few steps of gradient descent within `masks`, and the losses before the last of them.

    `targets` and the results have a list for each picture. Each picture's gradient is normalised and scaled by the
    noise level, so that one step size serves every model.
    """
    latents = step.latents
    masked_elements = masks.expand_as(latents).sum(dim=(1, 2, 3), keepdim=True)
    for _ in range(_UPDATES_PER_STEP):
        gradient, results = _loss_gradient(step.with_latents(latents), targets)
        gradient *= masks
        root_mean_square = (gradient.square().sum(dim=(1, 2, 3), keepdim=True) / masked_elements).sqrt()
        latents = latents - _STEP_SIZE * step.noise_level.sigma * gradient / root_mean_square.clamp(min=1e-20)
    return latents, results


@torch.inference_mode(False)
@torch.enable_grad()
def _loss_gradient(step: Step, targets: Sequence[Sequence[LossTarget]]) -> tuple[Tensor, list[list[LossResult]]]:
    """The gradient of the weighted sum of the losses with respect to the latents, up to a scale."""
    step = step.clone()  # Tensors that were made in inference mode cannot take part in a gradient, but copies can.
    latents = step.latents.detach().requires_grad_()
    layers: set[Layer] = set()
    for picture_targets in targets:
        layers.update(target.layer for target in picture_targets)
    attention = step.with_latents(latents).read_attention(layers, "self")

    results = []
    weighted_losses = []
    with torch.autocast(latents.device.type, enabled=False):  # Half precision would overflow in these sums.
        for row, picture_targets in enumerate(targets):
            picture_results = [compute_loss(target, attention[target.layer][row]) for target in picture_targets]
            weighted_losses += [result.weighted_value for result in picture_results]
            results.append([result.detached() for result in picture_results])
    total = torch.stack(weighted_losses).sum()

    for scale in _LOSS_SCALES:
        (gradient,) = torch.autograd.grad(total * scale, latents, retain_graph=True)
        if gradient.isfinite().all():
            return gradient, results
    advice = f"Try {option('dtype', 'float32')}, or {option('text_method', 'prior')}."
    raise StratypeError(f"The lettering's gradient is not finite. {advice}")


def compute_loss(target: LossTarget, attention: Attention) -> LossResult:
    """Section 1.4: compares the map `A_t` with the glyph, rendered at the layer's resolution."""
    rows, columns = attention.grid
    crop = boxes.slices(target.box, rows, columns)
    glyph = torch.from_numpy(target.outline.coverage(columns, rows)[crop]).to(attention.keys)
    component = first_component(attention.within(*crop), glyph)
    ink_probability = as_probability(component, glyph)
    match target.loss:
        case "attention":
            value = focal_loss(ink_probability, glyph)
        case "points":
            value = control_point_loss(ink_probability, _curves_within(target.outline, attention.grid, crop))
        case _:
            assert_never(target.loss)
    return LossResult(target, ink_probability, value)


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
