"""The edges of the glyphs, for a Canny ControlNet to follow, in the manner of Diff-Text (Zhang et al., 2023)."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from stratype.glyphs.boxes import WHOLE
from stratype.glyphs.outlines import Box, Glyphs
from stratype.lettering.layout import Layout, fixed_boxes
from stratype.lettering.settings import Lettering

_MIDDLE: Box = (0.1, 0.2, 0.9, 0.8)


def edge_map(texts: Sequence[str], settings: Lettering, layout: Layout) -> Image.Image:
    """White lines a pixel wide on black, which is what Canny's detector finds in black text on white."""
    ink = np.zeros((layout.height, layout.width), dtype=bool)
    for glyphs in _placed_texts(texts, settings, layout):
        ink |= glyphs.outline.coverage(layout.width, layout.height) > 0.5
    edges = ink & ~ndimage.binary_erosion(ink)
    return Image.fromarray(edges).convert("RGB")


def edge_boxes(texts: Sequence[str], settings: Lettering, layout: Layout) -> tuple[Box, ...]:
    """Where `edge_map` puts each text."""
    return tuple(glyphs.outline.bounds for glyphs in _placed_texts(texts, settings, layout))


def _placed_texts(texts: Sequence[str], settings: Lettering, layout: Layout) -> list[Glyphs]:
    """The map is made before the model has drawn anything, so a text without a box goes in the middle."""
    if not texts:
        return []
    bounds = _MIDDLE if layout.bounds == WHOLE else layout.bounds
    return list(map(layout.set_in_box, texts, fixed_boxes(texts, settings, bounds)))
