"""The edges of the glyphs, for a Canny ControlNet to follow, in the manner of Diff-Text (Zhang et al., 2023)."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch.nn.functional import pad

from stratype.lettering.layout import Page, fixed_boxes
from stratype.lettering.outlines import Box, Glyphs
from stratype.lettering.settings import Lettering


def edge_map(
    texts: Sequence[str], settings: Lettering, width: int, height: int, region: Box | None = None
) -> Image.Image:
    """White lines a pixel wide on black, which is what Canny's detector finds in black text on white."""
    page, ink = Page(width, height, settings.font), torch.zeros(height, width, dtype=torch.bool)
    for glyphs in _set(texts, settings, page, region):
        ink |= page.coverage(glyphs.outline) > 0.5
    near = pad(ink, (1, 1, 1, 1))
    inside = near[:-2, 1:-1] & near[2:, 1:-1] & near[1:-1, :-2] & near[1:-1, 2:]
    return Image.fromarray((ink & ~inside).numpy()).convert("RGB")


def edge_boxes(
    texts: Sequence[str], settings: Lettering, width: int, height: int, region: Box | None = None
) -> tuple[Box, ...]:
    """Where `edge_map` puts each text."""
    return tuple(glyphs.outline.bounds for glyphs in _set(texts, settings, Page(width, height, settings.font), region))


def _set(texts: Sequence[str], settings: Lettering, page: Page, region: Box | None) -> list[Glyphs]:
    """The map is made before the model has drawn anything, so a text without a box goes in the middle."""
    return list(map(page.set_in_box, texts, fixed_boxes(texts, settings, region or (0.1, 0.2, 0.9, 0.8))))
