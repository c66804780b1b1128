"""Four corners round a text that is seen at an angle, and the perspective map that puts the text between them."""

from dataclasses import replace

import numpy as np

from stratype.glyphs.outlines import Box, Glyphs, Outline, Points

Point = tuple[float, float]
Corners = tuple[Point, Point, Point, Point]
"""The text's top left, top right, bottom right and bottom left, in fractions of the picture's sides."""


def corners_of(box: Box) -> Corners:
    left, top, right, bottom = box
    return (left, top), (right, top), (right, bottom), (left, bottom)


def bounds(corners: Corners) -> Box:
    xs, ys = zip(*corners, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def is_upright(corners: Corners) -> bool:
    return corners == corners_of(bounds(corners))


def is_clockwise_and_convex(corners: Corners) -> bool:
    edges = _edges(corners)
    next_edges = np.roll(edges, -1, axis=0)
    turns = edges[:, 0] * next_edges[:, 1] - edges[:, 1] * next_edges[:, 0]
    return bool((turns > 0).all())


def flat_size(corners: Corners, width: int, height: int) -> tuple[float, float]:
    """The mean length of the top and bottom edges, and of the two sides, in pixels of a picture of that size."""
    top, right, bottom, left = np.linalg.norm(_edges(corners) * (width, height), axis=1).tolist()
    return (top + bottom) / 2, (left + right) / 2


def in_perspective(glyphs: Glyphs, corners: Corners) -> Glyphs:
    """Maps the unit square that `glyphs` stand in onto the corners."""
    matrix = _homography(corners)
    outlines = []
    for outline in glyphs.outlines:
        outlines.append(Outline(tuple(_projected(contour, matrix) for contour in outline.contours)))
    return replace(glyphs, outlines=tuple(outlines))


def _edges(corners: Corners) -> Points:
    points = np.array(corners, dtype=float)
    edges: Points = np.roll(points, -1, axis=0) - points
    return edges


def _homography(corners: Corners) -> Points:
    """The 3×3 matrix that takes the unit square's corners to these. Each corner gives two linear equations."""
    equations = []
    for (u, v), (x, y) in zip(corners_of((0, 0, 1, 1)), corners, strict=True):
        equations.append([u, v, 1, 0, 0, 0, -u * x, -v * x])
        equations.append([0, 0, 0, u, v, 1, -u * y, -v * y])
    entries = np.linalg.solve(np.array(equations, dtype=float), np.ravel(corners))
    return np.append(entries, 1).reshape(3, 3)


def _projected(points: Points, matrix: Points) -> Points:
    homogeneous = points @ matrix[:, :2].T + matrix[:, 2]
    projected: Points = homogeneous[:, :2] / homogeneous[:, 2:]
    return projected
