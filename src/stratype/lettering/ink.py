"""Tells lettering (the ink) from the surface that it is written on, measures it, and erases it.

Pixels are `[3, height, width]` in [-1, 1], on the CPU.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from stratype.lettering import masks
from stratype.lettering.masks import (
    GROUND_TOLERANCE,
    MIN_CONTRAST,
    connected_components,
    count_by_label,
    dilate,
    distance,
)

_MAX_TILT = 20  # Degrees.
_GROUND_COLOURS = 3  # How many of the commonest colours are tried as the ground.
_MIN_GROUND_SHARE = 0.3  # Of the attended part. The scenery round an attended object has less.
_MIN_INK_SHARE = 0.03  # Of the attended part.
_MAX_INK_SHARE = 0.7  # Of the ground's convex hull. A ground that surrounds more than this is a frame.
_MIN_EDGE_SHARE = 0.93  # How much of a board's edge is its ground.
_MIN_SURROUNDED = 0.75  # How much of a mark's edge is ground.
_MAX_LEVEL_EDGES = 0.68  # About 0.4 of the edges of letters are level, and nearly all those of stripes.
_MIN_STROKE_LENGTH = 4.3  # In widths of the stroke. A dot has about 3.


@dataclass(frozen=True)
class TextGeometry:
    """The centre, size, tilt and stroke width of some lettering, in pixels."""

    x: float
    y: float
    width: float
    height: float
    tilt: float
    """Anticlockwise, in degrees. The width and height are measured along and across it."""
    stroke: float


@dataclass(frozen=True)
class Writing:
    """A surface of one colour, and the marks that it surrounds."""

    colour: Tensor
    """`[3, 1, 1]`: the surface's."""
    ink: Tensor


def find_writing(pixels: Tensor, attended: Tensor) -> Writing | None:
    """The lettering in a crop, where `attended` marks the part in which the model attends to the text.

    Fat letters may cover more than their board does, and scenery may have their colour. So each common colour is tried
    as the ground. The commonest that surrounds some marks wins, unless those marks turn out to be a lettered board.
    """
    best: Writing | None = None
    for colour in masks.common_colours(pixels[:, attended], _GROUND_COLOURS):
        ground = masks.component_over(distance(pixels, colour) < GROUND_TOLERANCE, attended)
        if ground[attended].float().mean() < _MIN_GROUND_SHARE:
            continue
        hull = masks.convex_hull(ground)
        ink = _marks_on(pixels, colour, ground, hull, attended)
        if not _MIN_INK_SHARE * attended.sum() < ink.sum() < _MAX_INK_SHARE * hull.sum() or _is_pattern(ink):
            continue

        # On a board, any mark is lettering. On a surface of another shape it takes strokes, with room all round them.
        is_board = _share_of_edge(hull, ground) > _MIN_EDGE_SHARE
        has_strokes = _stroke_length(ink) > 2 * _MIN_STROKE_LENGTH
        has_room = _share_of_edge(dilate(masks.convex_hull(ink), 2), ground) > _MIN_EDGE_SHARE
        if (best is None and (is_board or (has_strokes and has_room))) or (
            best and is_board and has_strokes and masks.convex_hull(best.ink)[hull].float().mean() > 0.9
        ):
            best = Writing(colour, ink)
    return best


def _share_of_edge(shape: Tensor, ground: Tensor) -> float:
    """How much of a shape's edge runs on the ground, or close to it."""
    depth = masks.depth(shape)
    is_near_ground = masks.distance_to(ground) <= 1 + 0.1 * depth.max()
    return float(is_near_ground[depth == 1].float().mean())


def _marks_on(pixels: Tensor, colour: Tensor, ground: Tensor, hull: Tensor, attended: Tensor) -> Tensor:
    """What stands out from the ground, has ground round it, and belongs to the attended text."""
    contrast = distance(pixels, colour)
    holes = hull & (contrast >= GROUND_TOLERANCE)
    labels = connected_components(holes)
    on_rim = masks.depth(hull) == 1
    beside_ground = dilate(hull & ~holes, 1)
    is_surrounded = count_by_label(labels, beside_ground) > _MIN_SURROUNDED * count_by_label(
        labels, beside_ground | on_rim
    )

    areas = count_by_label(labels, holes)
    is_attended = is_surrounded & (3 * count_by_label(labels, attended) > areas)
    if not is_attended.any():
        return torch.zeros_like(holes)

    # The attention may cover only a part of a word. The rest goes on in the same rows.
    same_rows = attended.any(dim=1, keepdim=True).expand_as(attended)
    is_text = is_attended | is_surrounded & (2 * count_by_label(labels, same_rows) > areas)

    # A stroke's edge is half-way between its colour and the ground's.
    marks = is_text[labels]
    marks &= contrast > max(contrast[marks].quantile(0.8) / 2, MIN_CONTRAST)
    labels = connected_components(marks)
    areas = count_by_label(labels, marks)
    return (areas > 0.03 * areas.max())[labels]


def _is_pattern(ink: Tensor) -> bool:
    """Whether these are level stripes, or several spots, rather than letters."""
    level_edges = ink.diff(dim=0).sum()
    upright_edges = ink.diff(dim=1).sum()
    if level_edges > _MAX_LEVEL_EDGES * (level_edges + upright_edges):
        return True
    return int(connected_components(ink).max()) > 1 and _stroke_length(ink) < _MIN_STROKE_LENGTH


def _stroke_length(ink: Tensor) -> float:
    """The length of the mean mark, in widths of its stroke."""
    labels = connected_components(ink)
    mark_area = count_by_label(labels, ink)[labels[ink]].float().mean()
    return float(mark_area) / stroke_width(ink.float()) ** 2


def measure_geometry(ink: Tensor) -> TextGeometry:
    """The tilted box of least area round a mask of ink, and the width of its strokes. Steep tilts are penalised."""
    points = ink.nonzero().flip(1) + 0.5  # The (x, y) of the pixels' centres.
    tilts = torch.arange(-_MAX_TILT, _MAX_TILT + 1.0)
    cos = tilts.deg2rad().cos()
    sin = tilts.deg2rad().sin()
    rotations = torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 2, 2)

    low, high = (rotations @ points.T).aminmax(dim=2)
    sizes = high - low + 1
    tilt_penalties = 1 + (tilts / 45) ** 2
    best = (sizes.prod(dim=1) * tilt_penalties).argmin()

    rotated_centre = (low[best] + high[best]) / 2
    x, y = (rotated_centre @ rotations[best]).tolist()
    width, height = sizes[best].tolist()
    return TextGeometry(x, y, width, height, float(tilts[best]), stroke_width(ink.float()))


def stroke_width(coverage: Tensor) -> float:
    """Twice the area over the perimeter, which is the width of a long stroke."""
    slope_y, slope_x = torch.gradient(pad(coverage, (2, 2, 2, 2)))
    perimeter = slope_y.hypot(slope_x).sum()
    return float(2 * coverage.sum() / perimeter)


def erase_ink(pixels: Tensor, ink: Tensor, board: Tensor) -> Tensor:
    """Fills the ink, its halo and any smudges among it with the board's own colour, and leaves the rest."""
    halo_radius = math.ceil(stroke_width(ink.float()) / 3)
    halo = dilate(ink, halo_radius)
    among_ink = board & dilate(masks.convex_hull(ink), halo_radius + 1)
    colour = masks.dominant_colour(pixels[:, among_ink & ~ink])
    is_smudged = distance(pixels, colour) > MIN_CONTRAST

    known = board & ~is_smudged & ~halo
    if not known.any():
        known = board & ~is_smudged
    return masks.fill_holes(pixels, known).where(among_ink & (halo | is_smudged), pixels)


def ink_colour(pixels: Tensor, ink: Tensor, background: Tensor) -> Tensor:
    """The ink's colour at every pixel, which may vary from place to place."""
    # The strokes' edges are mixed with the background, so only the stronger half of the ink gives its colour.
    contrast = distance(pixels, background)
    strong_ink = ink & (contrast >= contrast[ink].median())
    return masks.fill_holes(pixels, known=strong_ink)
