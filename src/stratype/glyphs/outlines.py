"""Closed outlines of quadratic Bézier curves: making them bolder, placing them in a picture, and rasterising them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]
Box = tuple[float, float, float, float]  # left, top, right, bottom

_FLATNESS = 0.02  # How far, in pixels, a line segment may stray from the curve that it stands for.
_MITRE_LIMIT = 2.0  # How many times further than its edges a sharp corner may move.


@dataclass(frozen=True, eq=False)
class Outline:
    """The edge of some ink, with x to the right and y down.

    Each contour is `[2n, 2]`: on-curve and control points by turns, going round with the ink on the right. A straight
    edge is a curve whose control point is its middle.
    """

    contours: tuple[Points, ...]

    @cached_property
    def curves(self) -> Points:
        """`[n, 3, 2]`: the start, control point and end of each curve."""
        curves = []
        for contour in self.contours:
            starts = contour[::2]
            controls = contour[1::2]
            ends = np.roll(starts, -1, axis=0)
            curves.append(np.stack([starts, controls, ends], axis=1))
        return np.concatenate(curves)

    @cached_property
    def bounds(self) -> Box:
        """The smallest upright box round the ink."""
        points = _polylines(self.curves, segments=8).reshape(-1, 2)
        left, top = points.min(axis=0).tolist()
        right, bottom = points.max(axis=0).tolist()
        return left, top, right, bottom

    def transformed(self, matrix: Points, shift: Points) -> Self:
        """The outline with each point p moved to `matrix @ p + shift`."""
        return replace(self, contours=tuple(contour @ matrix.T + shift for contour in self.contours))

    def emboldened(self, distance: float) -> Self:
        """The outline with every edge moved out by `distance`, or in if that is negative."""
        return replace(self, contours=tuple(contour + distance * _mitres(contour) for contour in self.contours))

    def coverage(self, width: int, height: int) -> NDArray[np.float32]:
        """`[height, width]`: the fraction of each pixel under ink, in a picture that spans 0 to 1 on both axes."""
        curves = self.curves * (width, height)
        # A curve strays from its chord by a quarter of its second difference, and n segments stray 1/n² as far.
        deviation = np.abs(curves[:, 0] - 2 * curves[:, 1] + curves[:, 2]).max() / 4
        polylines = _polylines(curves, segments=1 + int(math.sqrt(deviation / _FLATNESS)))
        starts = polylines[:, :-1].reshape(-1, 2)
        ends = polylines[:, 1:].reshape(-1, 2)
        return _rasterise(starts, ends, width, height)


@dataclass(frozen=True, eq=False)
class Glyphs:
    """A text's characters and their outlines, in reading order. Spaces have none, and are left out.

    A character is what a reader would call one: a letter with its accents, or a ligature that the script demands.
    """

    text: str
    characters: tuple[str, ...]
    outlines: tuple[Outline, ...]

    @cached_property
    def outline(self) -> Outline:
        """The outline of the whole text."""
        contours: list[Points] = []
        for outline in self.outlines:
            contours += outline.contours
        return Outline(tuple(contours))

    @property
    def aspect(self) -> float:
        """The ink's width over its height."""
        left, top, right, bottom = self.outline.bounds
        return (right - left) / (bottom - top)

    def transformed(self, matrix: Points, shift: Points) -> Self:
        return replace(self, outlines=tuple(outline.transformed(matrix, shift) for outline in self.outlines))

    def emboldened(self, distance: float) -> Self:
        return replace(self, outlines=tuple(outline.emboldened(distance) for outline in self.outlines))

    def placed(
        self, box: Box, *, picture_aspect: float = 1.0, tilt: float = 0.0, stretch: float = 1.0, weight: float = 0.0
    ) -> Self:
        """The shaped text in the middle of `box`, as large as fits. Both are in fractions of the picture's sides.

        `weight` is added to the thickness of each stroke, in ems; at 0.07 either way, the bundled font's dots merge
        or vanish. `stretch` multiplies the width. `tilt` then turns the fitted text about its middle, anticlockwise in
        degrees, so its corners may leave the box. `picture_aspect` is the picture's width over its height.
        """
        glyphs = self.emboldened(weight / 2) if weight else self
        ink_corners = np.reshape(glyphs.outline.bounds, (2, 2))
        box_corners = np.reshape(box, (2, 2))
        ink_size = (ink_corners[1] - ink_corners[0]) * (stretch, 1)
        box_size = (box_corners[1] - box_corners[0]) * (picture_aspect, 1)  # In heights of the picture.
        scale = (box_size / ink_size).min()

        cos = math.cos(math.radians(tilt))
        sin = math.sin(math.radians(tilt))
        rotation = np.array([[cos, sin], [-sin, cos]])
        to_fractions = scale * np.diag([1 / picture_aspect, 1])
        matrix = to_fractions @ rotation @ np.diag([stretch, 1])
        shift = box_corners.mean(axis=0) - matrix @ ink_corners.mean(axis=0)
        return glyphs.transformed(matrix, shift)


def _polylines(curves: Points, segments: int) -> Points:
    """`[n, segments + 1, 2]`: points at even steps of t along each curve, from end to end."""
    t = np.linspace(0, 1, segments + 1)
    bernstein_basis = np.stack([(1 - t) ** 2, 2 * t * (1 - t), t**2], axis=1)
    return bernstein_basis @ curves


def _mitres(contour: Points) -> Points:
    """The move of each point that takes both of its edges one unit away from the ink."""
    edges = np.diff(contour, axis=0, append=contour[:1])
    lengths = np.linalg.norm(edges, axis=1, keepdims=True).clip(min=1e-12)
    next_normals = edges[:, ::-1] * (1, -1) / lengths  # (dy, -dx) points away from the ink.
    previous_normals = np.roll(next_normals, 1, axis=0)
    cosines = (previous_normals * next_normals).sum(axis=1, keepdims=True)
    mitres: Points = (previous_normals + next_normals) / (1 + cosines).clip(min=2 / _MITRE_LIMIT**2)
    return mitres


def _rasterise(starts: Points, ends: Points, width: int, height: int) -> NDArray[np.float32]:
    """The exact area of each pixel inside closed polygons, which are given as line segments in pixels.

    This is signed-area accumulation. A rising edge inks all that lies to its right, and a falling edge takes that back.
    So each segment divides its rise between its pixel and the next, and a running sum along each row gives the areas.
    """
    starts, ends = _cut_at_pixel_edges(starts, ends)
    x, y = ((starts + ends) / 2).T
    is_in_a_row = (y >= 0) & (y < height)
    rises = np.where(is_in_a_row, starts[:, 1] - ends[:, 1], 0)

    row_length = width + 2  # The last two columns take the segments that lie to the right of the picture.
    rows = y.clip(0, height - 1).astype(int)
    x_in_pixel, columns = np.modf(x.clip(0, width))
    inked_rows = slice(rows.min(), rows.max() + 1)
    pixels = (rows - inked_rows.start) * row_length + columns.astype(int)
    indices = np.concatenate([pixels, pixels + 1])
    weights = np.concatenate([rises * (1 - x_in_pixel), rises * x_in_pixel])
    coverage = np.zeros((height, width), dtype=np.float32)
    differences = np.bincount(indices, weights, len(coverage[inked_rows]) * row_length).reshape(-1, row_length)

    areas = differences[:, :width].cumsum(axis=1)
    coverage[inked_rows] = np.where(areas > 1e-9, areas.clip(max=1), 0)
    return coverage


def _cut_at_pixel_edges(starts: Points, ends: Points) -> tuple[Points, Points]:
    """Cuts line segments wherever x or y is a whole number, so that each piece lies within one pixel.

    A cut is the index of a segment, and a fraction t of the way along it. Each segment's two ends count as cuts.
    """
    count = len(starts)
    x_segments, x_ts = _whole_number_crossings(starts[:, 0], ends[:, 0])
    y_segments, y_ts = _whole_number_crossings(starts[:, 1], ends[:, 1])
    segments = np.concatenate([np.arange(count), np.arange(count), x_segments, y_segments])
    ts = np.concatenate([np.zeros(count), np.ones(count), x_ts, y_ts])

    order = np.argsort(2 * segments + ts)  # By segment, and then by t.
    segments = segments[order]
    points = starts[segments] + ts[order, None] * (ends - starts)[segments]
    is_same_segment = segments[:-1] == segments[1:]
    return points[:-1][is_same_segment], points[1:][is_same_segment]


def _whole_number_crossings(
    starts: NDArray[np.float64], ends: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """For each whole number strictly between a start and its end: that pair's index, and the fraction of the way."""
    lowest = np.floor(np.minimum(starts, ends)) + 1
    counts = (np.ceil(np.maximum(starts, ends)) - lowest).clip(min=0).astype(int)
    first_crossings = counts.cumsum() - counts

    segments = np.repeat(np.arange(len(starts)), counts)
    index_in_segment = np.arange(len(segments)) - first_crossings[segments]
    whole_numbers = lowest[segments] + index_in_segment
    return segments, (whole_numbers - starts[segments]) / (ends - starts)[segments]
