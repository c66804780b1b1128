"""Finds the board or the object that carries a text, and keeps the text within it, with a margin."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.signal import fftconvolve
from torch import Tensor

from stratype.glyphs import boxes
from stratype.glyphs.outlines import Box, Glyphs
from stratype.lettering import masks
from stratype.lettering.layout import character_size

_MARGIN = 0.23  # Of the radius of the largest circle that a surface holds.
_MAX_MARGIN = 0.3  # Of a character's size, since a wall or the sky holds a very large circle.
_SHRINK = 0.95  # A text that does not fit shrinks by this factor at each try.
_MIN_SOLIDITY = 0.9  # How much of its convex hull a board fills.
_MIN_HEAT = 0.575  # Of an object's pixels.
_COLOUR_LEVELS = 6  # In each channel of the histogram that tells an object from its surroundings.


def board_under(pixels: Tensor, colour: Tensor, tolerance: float, ink: Tensor) -> Tensor:
    """The mask of the surface of that colour which `ink` stands on, with the ink.

    Scenery may have nearly a board's colour, so stricter matches are tried until the surface has a board's shape.
    """
    contrast = masks.distance(pixels, colour)
    written = masks.dilate(ink, 1)
    surfaces = []
    for strictness in (1, 1.4, 2, 2.8):
        ground = contrast < tolerance / strictness
        surfaces.append(masks.filled(masks.component_over(ground | written, ink)))
        if is_board(surfaces[-1]):
            return surfaces[-1]
    return surfaces[0]


def blank_board_under(pixels: Tensor, footprint: Tensor) -> Tensor:
    """The mask of the surface that has the dominant colour of `footprint`."""
    colour = masks.dominant_colour(masks.within(pixels, footprint))
    ground = masks.distance(pixels, colour) < masks.GROUND_TOLERANCE
    return masks.filled(masks.component_over(ground, footprint))


def is_board(surface: Tensor) -> bool:
    """Whether a surface is convex, and ends within the picture."""
    if not masks.area(surface) or masks.area(surface & masks.border(surface)):
        return False
    return bool(surface.sum() > _MIN_SOLIDITY * masks.convex_hull(surface).sum())


def object_under(pixels: Tensor, heat: Tensor, crop: Box) -> Tensor:
    """The mask of what `heat`, from 0 to 1, marks in a crop. The heat is blurred, so colours sharpen its edges.

    Each pixel takes the mean of its own heat and that of all the pixels of its colour. A striped or a dotted object
    thus stays whole.
    """
    _, height, width = pixels.shape
    in_crop = masks.box_mask(crop, height, width)

    red, green, blue = ((pixels + 1) / 2 * _COLOUR_LEVELS).long().clamp(0, _COLOUR_LEVELS - 1)
    bins = (red * _COLOUR_LEVELS + green) * _COLOUR_LEVELS + blue
    bins_in_crop = masks.within(bins, in_crop)
    totals = bins_in_crop.bincount(weights=masks.within(heat, in_crop), minlength=_COLOUR_LEVELS**3)
    counts = bins_in_crop.bincount(minlength=_COLOUR_LEVELS**3)
    heat_of_colour = (totals / counts.clamp(min=1))[bins]

    is_hot = (heat + heat_of_colour) / 2 > _MIN_HEAT
    subject = masks.component_over(in_crop & is_hot, heat == 1)
    return masks.filled(subject) if subject.any() else in_crop


def fit(block: Sequence[Glyphs], surface: Tensor, bounds: Box, min_size: float) -> list[Glyphs]:
    """Moves and shrinks some texts together, as little as may be, until they lie on `surface` and within `bounds`.

    No character's longer side shrinks below `min_size` pixels. If that is too large, they overhang a little.
    """
    height, width = surface.shape
    size = min(character_size(glyphs, height, width) for glyphs in block)
    depth = masks.depth(surface)
    margin = min(_MARGIN * float(depth.max()), _MAX_MARGIN * size)
    off_surface = (depth <= margin).float().numpy()

    centre = np.array(boxes.centre(boxes.union(glyphs.outline.bounds for glyphs in block)))
    while True:
        fitted, overhang = _moved(block, off_surface, bounds)
        size *= _SHRINK
        if overhang == 0 or size < min_size:
            return fitted
        block = [glyphs.transformed(_SHRINK * np.eye(2), (1 - _SHRINK) * centre) for glyphs in block]


def _moved(block: Sequence[Glyphs], off_surface: np.ndarray, bounds: Box) -> tuple[list[Glyphs], int]:
    """The texts at the nearest of the places where the fewest of their pixels are off the surface, and how few."""
    height, width = off_surface.shape
    block_box = boxes.union(glyphs.outline.bounds for glyphs in block)
    rows, columns = boxes.slices(block_box, height, width)
    coverage = np.max([glyphs.outline.coverage(width, height) for glyphs in block], axis=0)
    footprint = masks.convex_hull(torch.from_numpy(coverage[rows, columns] > 0.25)).numpy()
    if not off_surface[rows, columns][footprint].any():
        return list(block), 0

    # How many whole pixels the texts may move each way.
    left, top, right, bottom = np.subtract(boxes.clipped(bounds), block_box) * (width, height, width, height)
    left, top = (min(0, math.ceil(room)) for room in (left, top))
    right, bottom = (max(0, math.floor(room)) for room in (right, bottom))
    reach = off_surface[rows.start + top : rows.stop + bottom, columns.start + left : columns.stop + right]
    overhangs = fftconvolve(reach.astype(float), footprint[::-1, ::-1].astype(float), mode="valid").round()

    shifts = np.argwhere(overhangs == overhangs.min())[:, ::-1] + (left, top)
    shift = shifts[np.square(shifts).sum(axis=1).argmin()] / (width, height)
    return [glyphs.transformed(np.eye(2), shift) for glyphs in block], int(overhangs.min())
