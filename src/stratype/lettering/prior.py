"""The glyph prior: the model's own picture with the right letters in it, for its estimate to be drawn towards.

It takes no gradients. As in FreeText, the glyphs enter the latent early, and the model then finishes them itself.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stratype.core.layers import Grid
from stratype.core.selectors import Window
from stratype.glyphs import boxes
from stratype.lettering.ink import redraw
from stratype.lettering.layout import Layout, character_size
from stratype.lettering.placement import Site

PUBLISHED_WINDOW = Window(0.2, 0.4)  # FreeText's, as shares of the run.
_LONGEST_HOLD = 0.7
_SMALL, _LARGE = 6, 16  # Latent cells to a character.


def hold_for(sites: Sequence[Site], grid: Grid) -> float:
    """How far through the run to hold the glyphs. The model settles fine detail last, so small ones need longer."""
    size = min(character_size(glyphs, *grid) for site in sites for glyphs in site.texts.values())
    return float(np.interp(size, (_SMALL, _LARGE), (_LONGEST_HOLD, PUBLISHED_WINDOW.end)))


def corrected(pixels: Tensor, sites: Sequence[Site], layout: Layout) -> Tensor:
    """A draft's pixels, with the lettering at each site redrawn in its own colours."""
    pixels = pixels.clone()
    for site in sites:
        rows, columns = boxes.cells(site.window, layout.height, layout.width)
        coverage = torch.stack([layout.coverage(glyphs.outline) for glyphs in site.texts.values()]).amax(0)
        pixels[:, rows, columns] = redraw(pixels[:, rows, columns], site.ink[rows, columns], coverage[rows, columns])
    return pixels


def editable_cells(sites: Sequence[Site], grid: Grid) -> Tensor:
    """`[rows, columns]`: 1 on the sites and half a cell round them, and 0 where the scene must be left alone."""
    mask = torch.zeros(grid)
    for site in sites:
        mask[boxes.cells(boxes.padded(site.region, 0.5 / grid[1], 0.5 / grid[0]), *grid)] = 1
    return mask
