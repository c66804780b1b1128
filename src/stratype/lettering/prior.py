"""The glyph prior: a preview of the model's picture with the right letters in it, which the latents are held to.

It takes no gradients. As in FreeText, the glyphs enter the latents early, and the model then finishes them itself.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stratype.core.layers import Grid
from stratype.core.selectors import Window
from stratype.glyphs import boxes
from stratype.lettering.ink import replace_ink
from stratype.lettering.layout import Layout, character_size
from stratype.lettering.placement import TextRegion

PUBLISHED_WINDOW = Window(0.2, 0.4)  # FreeText's, in fractions of the run.
_LATEST_HOLD_END = 0.7
_SMALL_CHARACTER = 6  # Latent pixels.
_LARGE_CHARACTER = 16


def default_hold_end(regions: Sequence[TextRegion], grid: Grid) -> float:
    """How far through the run to hold the glyphs. The model settles fine detail last, so small ones need longer."""
    sizes = []
    for region in regions:
        sizes += [character_size(glyphs, *grid) for glyphs in region.texts.values()]
    return float(np.interp(min(sizes), (_SMALL_CHARACTER, _LARGE_CHARACTER), (_LATEST_HOLD_END, PUBLISHED_WINDOW.end)))


def prior_image(pixels: Tensor, regions: Sequence[TextRegion], layout: Layout) -> Tensor:
    """A preview's pixels, with the right glyphs in each region, in the colours of the lettering that they replace."""
    pixels = pixels.clone()
    for region in regions:
        coverages = [layout.coverage(glyphs.outline) for glyphs in region.texts.values()]
        coverage = torch.stack(coverages).amax(dim=0)
        rows, columns = boxes.slices(region.crop, layout.height, layout.width)
        crop = pixels[:, rows, columns]
        pixels[:, rows, columns] = replace_ink(crop, region.ink[rows, columns], coverage[rows, columns])
    return pixels


def edit_mask(regions: Sequence[TextRegion], grid: Grid) -> Tensor:
    """`[rows, columns]`: 1 on the regions and half a latent pixel round them, and 0 where the scene is left alone."""
    rows, columns = grid
    mask = torch.zeros(grid)
    for region in regions:
        box = boxes.padded(region.bounds, 0.5 / columns, 0.5 / rows)
        mask[boxes.slices(box, rows, columns)] = 1
    return mask
