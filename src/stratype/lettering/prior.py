"""The glyph prior: a preview of the model's picture with the right letters in it, which the latents are held to.

It takes no gradients. As in FreeText and GlyphBanana, the glyphs enter the latents part-way through the run, and the
model then finishes them itself.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d

from stratype.core.layers import Grid
from stratype.core.selectors import Window
from stratype.glyphs import boxes
from stratype.lettering import masks
from stratype.lettering.layout import character_size
from stratype.lettering.placement import TextRegion

PUBLISHED_WINDOW = Window(0.2, 0.4)  # FreeText's, in fractions of the run.
_HOLD_START = 0.4
_SHORTEST_HOLD = 0.2
_CHARACTER_SIZES = (4, 10, 24)  # In latent pixels.
_HOLD_ENDS = (0.9, 0.7, 0.6)  # For characters of those sizes.


def smallest_character(regions: Sequence[TextRegion], grid: Grid) -> float:
    """The `character_size` of the smallest text, in pixels of that grid."""
    sizes = []
    for region in regions:
        sizes += [character_size(glyphs, *grid) for glyphs in region.texts.values()]
    return min(sizes)


def hold_window(end: float | None, schedule: Sequence[float]) -> Window:
    """When to hold the glyphs, in a run whose steps come at these fractions of it. It takes in at least one step.

    By `_HOLD_START` the scene is settled, so the preview is true to it. An early `end` starts the hold earlier too.
    """
    end = end or min(_HOLD_ENDS)
    start = np.clip(round(end - _SHORTEST_HOLD, 2), PUBLISHED_WINDOW.start, _HOLD_START)
    window = Window(float(start), end)
    if any(fraction in window for fraction in schedule):
        return window
    return Window(max(fraction for fraction in schedule if fraction < end), end)


def default_hold_end(regions: Sequence[TextRegion], grid: Grid) -> float:
    """How far through the run to hold the glyphs. The model settles fine detail last, so small ones need longer."""
    return float(np.interp(smallest_character(regions, grid), _CHARACTER_SIZES, _HOLD_ENDS))


def edit_mask(regions: Sequence[TextRegion], grid: Grid) -> Tensor:
    """`[rows, columns]`: 1 on the regions and half a latent pixel round them, and 0 where the scene is left alone."""
    rows, columns = grid
    mask = torch.zeros(grid)
    for region in regions:
        box = boxes.padded(region.bounds, 0.5 / columns, 0.5 / rows)
        mask[boxes.slices(box, rows, columns)] = 1
    return mask


def repainted(preview: Tensor, prior: Tensor, grid: Grid) -> Tensor:
    """`[rows, columns]`: 1 on the latent pixels where the prior differs from the preview, such as an outline's."""
    rows, columns = masks.extent(torch.from_numpy((prior.numpy() != preview.numpy()).any(axis=0)))
    differs = torch.zeros_like(prior[0])
    differs[rows, columns] = masks.distance(prior[:, rows, columns], preview[:, rows, columns])
    return (adaptive_max_pool2d(differs[None], grid)[0] > masks.GROUND_TOLERANCE).float()
