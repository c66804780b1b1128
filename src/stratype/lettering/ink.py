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
_BLOTCHY_TOLERANCE = 0.65
_MIN_GROUND_SHARE = 0.2  # Of the attended part.
_MIN_SCENERY_SHARE = 0.33  # The same, for a ground that runs out of the crop. The scenery round an object has less.
_MIN_HULL_SHARE = 0.36  # The same, with the marks. A fat letter, with its holes, has less.
_MIN_INK_SHARE = 0.03  # Of the attended part.
_MAX_INK_SHARE = 0.7  # Of the ground's convex hull. A ground that surrounds more than this is a frame.
_MIN_EDGE_SHARE = 0.93  # How much of a board's edge is its ground.
_MIN_SURROUNDED = 0.75  # How much of a mark's edge is ground.
_MAX_LEVEL_EDGES = 0.68  # About 0.4 of the edges of letters are level, and nearly all those of stripes.
_MIN_STROKE_LENGTH = 4.3  # In widths of the stroke. A dot has about 3.
_SURE_STROKE_LENGTH = 9
_MAX_STROKE_WIDTH = 0.28  # Of the height of lettering. A solid object has nearly half.
_MIN_INK_DEPTH = 0.2  # How far in from the edge of its surface ink lies, where the middle is 1.
_MIN_ATTENDED_INK = 0.35  # The attention may cover only half of a word.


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
    tolerance: float
    """How far the surface strays from that colour."""
    hull: Tensor
    """The mask of the surface's convex hull."""
    ink: Tensor

    @property
    def has_strokes(self) -> bool:
        """Whether the marks are long and thin, and so surely letters."""
        return _stroke_length(self.ink) > _SURE_STROKE_LENGTH

    def is_within_ink_of(self, other: "Writing") -> bool:
        return bool(masks.share_of(self.hull, masks.convex_hull(other.ink)) > 0.9)


def find_writing(pixels: Tensor, attended: Tensor) -> Writing | None:
    """The lettering in a crop, where `attended` marks the part in which the model attends to the text.

    Fat letters may cover more than their board does, and scenery may have their colour. So each common colour is tried
    as the ground, and the commonest that surrounds some marks wins. A blotchy or a shaded ground gets a second try,
    in which only clear strokes count.
    """
    colours = list(masks.common_colours(masks.within(pixels, attended), _GROUND_COLOURS))
    contrasts = [distance(pixels, colour) for colour in colours]
    for tolerance in (GROUND_TOLERANCE, _BLOTCHY_TOLERANCE):
        best = None
        for colour, contrast in zip(colours, contrasts, strict=True):
            writing = _writing_on(colour, contrast, tolerance, attended)
            if writing and (best is None or _is_better(writing, best)):
                best = writing
        if best:
            return best
    return None


def _is_better(writing: Writing, other: Writing) -> bool:
    """Whether the other's marks are really a lettered board, or its ground is really a fat letter."""
    if writing.is_within_ink_of(other):
        return writing.has_strokes
    return other.is_within_ink_of(writing) and not other.has_strokes


def _writing_on(colour: Tensor, contrast: Tensor, tolerance: float, attended: Tensor) -> Writing | None:
    """`contrast` is each pixel's distance from the ground's `colour`."""
    ground = masks.component_over(contrast < tolerance, attended)
    is_scenery = masks.area(ground & masks.border(ground)) > 0
    if masks.share_of(attended, ground) < (_MIN_SCENERY_SHARE if is_scenery else _MIN_GROUND_SHARE):
        return None
    hull = masks.convex_hull(ground)
    if masks.share_of(attended, hull) < _MIN_HULL_SHARE:
        return None
    ink = _marks_on(contrast, tolerance, hull, attended)
    if not _MIN_INK_SHARE * attended.sum() < ink.sum() < _MAX_INK_SHARE * hull.sum() or _is_pattern(ink):
        return None
    if is_scenery and not _could_be_letters(ink, attended):
        return None
    if tolerance > GROUND_TOLERANCE and (is_scenery or _stroke_length(ink) < _SURE_STROKE_LENGTH):
        return None
    depth = masks.depth(hull)
    if masks.within(depth, ink).median() < _MIN_INK_DEPTH * depth.max():  # They are the dents in an object's outline.
        return None

    # On a board, any mark is lettering. On a surface of another shape it takes strokes, with room all round them.
    writing = Writing(colour, tolerance, hull, ink)
    if _edge_is_on(ground, hull):
        return writing
    return writing if writing.has_strokes and _edge_is_on(ground, dilate(masks.convex_hull(ink), 2)) else None


def _could_be_letters(ink: Tensor, attended: Tensor) -> bool:
    """Scenery surrounds many things. These marks must be attended, and thinner than an object."""
    is_thin = stroke_width(ink.float()) < _MAX_STROKE_WIDTH * ink.any(dim=1).sum()
    return bool(is_thin and masks.share_of(ink, attended) > _MIN_ATTENDED_INK)


def _edge_is_on(ground: Tensor, shape: Tensor) -> bool:
    """Whether nearly all of a shape's edge runs on the ground, or close to it."""
    edge = masks.rim(shape)
    if float(masks.share_of(edge, ground)) > _MIN_EDGE_SHARE:  # This spares the distances.
        return True
    reach = 1 + 0.1 * masks.depth(shape).max()
    is_near_ground = masks.distance_to(ground, float(reach)) <= reach
    return float(masks.share_of(edge, is_near_ground)) > _MIN_EDGE_SHARE


def _marks_on(contrast: Tensor, tolerance: float, hull: Tensor, attended: Tensor) -> Tensor:
    """What stands out from the ground, has ground round it, and belongs to the attended text."""
    holes = hull & (contrast >= tolerance)
    labels = connected_components(holes)
    on_rim = masks.rim(hull)
    beside_ground = dilate(hull & ~holes, 1)
    edge_lengths = count_by_label(labels, beside_ground | on_rim)
    is_surrounded = count_by_label(labels, beside_ground) > _MIN_SURROUNDED * edge_lengths

    areas = count_by_label(labels, holes)
    is_attended = is_surrounded & (3 * count_by_label(labels, attended) > areas)
    if not is_attended.any():
        return torch.zeros_like(holes)

    # The attention may cover only a part of a word. The rest goes on in the same rows.
    same_rows = attended.any(dim=1, keepdim=True).expand_as(attended)
    is_text = is_attended | (is_surrounded & (2 * count_by_label(labels, same_rows) > areas))

    # A stroke's edge is half-way between its colour and the ground's.
    marks = masks.components_where(labels, is_text)
    marks &= contrast > (masks.quantile(masks.within(contrast, marks), 0.8) / 2).clamp(min=MIN_CONTRAST)
    labels = connected_components(marks)
    areas = count_by_label(labels, marks)
    return masks.components_where(labels, areas > 0.03 * areas.max())


def _is_pattern(ink: Tensor) -> bool:
    """Whether these are level stripes, or several spots, rather than letters."""
    level_edges = torch.tensor(masks.area(ink[1:] ^ ink[:-1]))
    upright_edges = masks.area(ink[:, 1:] ^ ink[:, :-1])
    if level_edges > _MAX_LEVEL_EDGES * (level_edges + upright_edges):
        return True
    return int(connected_components(ink).max()) > 1 and _stroke_length(ink) < _MIN_STROKE_LENGTH


def _stroke_length(ink: Tensor) -> float:
    """The length of the mean mark, in widths of its stroke."""
    labels = connected_components(ink)
    mark_area = count_by_label(labels, ink)[masks.within(labels, ink)].float().mean()
    return float(mark_area) / stroke_width(ink.float()) ** 2


def measure_geometry(ink: Tensor) -> TextGeometry:
    """The tilted box of least area round a mask of ink, and the width of its strokes. Steep tilts are penalised."""
    points = masks.rim(ink).nonzero().flip(1) + 0.5  # The (x, y) of the outer pixels' centres.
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
    colour = masks.dominant_colour(masks.within(pixels, among_ink & ~ink))
    is_smudged = distance(pixels, colour) > MIN_CONTRAST

    known = board & ~is_smudged & ~halo
    if not known.any():
        known = board & ~is_smudged
    return masks.fill_holes(pixels, known).where(among_ink & (halo | is_smudged), pixels)


def ink_colour(pixels: Tensor, ink: Tensor, background: Tensor) -> Tensor:
    """The ink's colour at every pixel, which may vary from place to place."""
    # The strokes' edges are mixed with the background, so only the stronger half of the ink gives its colour.
    contrast = distance(pixels, background)
    strong_ink = ink & (contrast >= masks.within(contrast, ink).median())
    return masks.fill_holes(pixels, known=strong_ink)
