"""The pictures that Diff-Text (Zhang et al., 2023) is given: the glyphs' edges, a frame round them, and its mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage

from stratype.glyphs.boxes import WHOLE
from stratype.glyphs.corners import corners_of
from stratype.glyphs.outlines import Box, Glyphs
from stratype.lettering.canny import canny
from stratype.lettering.diff_text import PLAIN_CONTROLNET, DiffTextConfig
from stratype.lettering.layout import Layout, set_in_fixed_places
from stratype.lettering.settings import Lettering

_MIDDLE: Box = (0.13, 0.27, 0.87, 0.71)
"""Where texts go without a box. It leaves room in the picture for a board round them."""
_VERSION_1_MIDDLE: Box = (0.1, 0.2, 0.9, 0.8)

# Diff-Text's lengths, which it gives for a picture of 512 pixels, as fractions of the shorter side.
_MAX_FRAME_MARGIN = 30 / 512
_FRAME_WIDTH = 2 / 512

_OUTWARDS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])  # From a box's corners, clockwise from the top left.


@dataclass(frozen=True)
class EdgeMaps:
    """One picture's. The maps are white lines on black, as a Canny ControlNet takes them."""

    edges: Image.Image
    framed_edges: Image.Image
    mask: NDArray[np.bool_]
    """What lies within the frames."""
    boxes: tuple[Box, ...]
    """Where each text stands."""


@dataclass(frozen=True)
class EdgeControl:
    """What a sampler needs to letter a batch through a ControlNet."""

    maps: Sequence[EdgeMaps]
    config: DiffTextConfig


def edge_control(
    texts: Sequence[Sequence[str]], seeds: Sequence[int], settings: Lettering, layout: Layout, as_version_1: bool
) -> EdgeControl:
    """For a batch whose picture `p` has `texts[p]`. Recipes of version 1 were drawn by a plain ControlNet."""
    maps = []
    for picture_texts, seed in zip(texts, seeds, strict=True):
        maps.append(edge_maps(picture_texts, settings, layout, seed, as_version_1))
    return EdgeControl(maps, PLAIN_CONTROLNET if as_version_1 else DiffTextConfig())


def edge_maps(
    texts: Sequence[str], settings: Lettering, layout: Layout, seed: int, as_version_1: bool = False
) -> EdgeMaps:
    """The Canny edges of black text on white. The seed pushes each frame's corners outwards, as Diff-Text does."""
    placed = _placed_texts(texts, settings, layout, _VERSION_1_MIDDLE if as_version_1 else _MIDDLE)
    coverage = np.zeros((layout.height, layout.width))
    for glyphs in placed:
        coverage = np.maximum(coverage, glyphs.outline.coverage(layout.width, layout.height))
    sketch = (255 * (1 - coverage)).round().astype(np.uint8)
    boxes = tuple(glyphs.outline.bounds for glyphs in placed)

    framed_sketch = Image.fromarray(sketch).copy()
    mask = Image.new("1", framed_sketch.size)
    side = min(layout.width, layout.height)
    rng = np.random.default_rng(seed)
    for box in boxes:
        margins = rng.uniform(0, _MAX_FRAME_MARGIN * side, size=(4, 2))
        frame = (np.array(corners_of(box)) * framed_sketch.size + _OUTWARDS * margins).round().ravel().tolist()
        ImageDraw.Draw(framed_sketch).polygon(frame, outline=0, width=max(1, round(_FRAME_WIDTH * side)))
        ImageDraw.Draw(mask).polygon(frame, fill=1)

    edges = _inner_border(coverage > 0.5) if as_version_1 else canny(sketch)
    framed_edges = canny(np.asarray(framed_sketch))
    return EdgeMaps(_as_picture(edges), _as_picture(framed_edges), np.asarray(mask), boxes)


def _placed_texts(texts: Sequence[str], settings: Lettering, layout: Layout, middle: Box) -> list[Glyphs]:
    """The map is made before the model has drawn anything, so a text without a box goes in the middle."""
    if not texts:
        return []
    return set_in_fixed_places(texts, settings, layout, middle if layout.bounds == WHOLE else layout.bounds)


def _inner_border(ink: NDArray[np.bool_]) -> NDArray[np.bool_]:
    border: NDArray[np.bool_] = ink & ~ndimage.binary_erosion(ink)
    return border


def _as_picture(edges: NDArray[np.bool_]) -> Image.Image:
    return Image.fromarray(edges).convert("RGB")
