"""Upright boxes, as left, top, right and bottom in fractions of the picture's sides."""

import math
from collections.abc import Iterable

from stratype.glyphs.outlines import Box

WHOLE: Box = (0.0, 0.0, 1.0, 1.0)

_BAND_GAP = 0.2  # Of a band's height.


def sides(box: Box) -> tuple[float, float]:
    """The width and the height."""
    left, top, right, bottom = box
    return right - left, bottom - top


def area(box: Box) -> float:
    width, height = sides(box)
    return max(width, 0) * max(height, 0)


def centre(box: Box) -> tuple[float, float]:
    left, top, right, bottom = box
    return (left + right) / 2, (top + bottom) / 2


def around(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def padded(box: Box, x: float, y: float) -> Box:
    left, top, right, bottom = box
    return left - x, top - y, right + x, bottom + y


def union(boxes: Iterable[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def clipped(box: Box, bounds: Box = WHOLE) -> Box:
    lefts, tops, rights, bottoms = zip(box, bounds, strict=True)
    return max(lefts), max(tops), min(rights), min(bottoms)


def overlap(first: Box, second: Box) -> bool:
    return area(clipped(first, second)) > 0


def bands(box: Box, count: int) -> list[Box]:
    """The box cut into equal rows, with a gap between them."""
    left, top, right, bottom = box
    height = (bottom - top) / (count + _BAND_GAP * (count - 1))
    band_tops = [top + index * height * (1 + _BAND_GAP) for index in range(count)]
    return [(left, band_top, right, band_top + height) for band_top in band_tops]


def slices(box: Box, rows: int, columns: int) -> tuple[slice, slice]:
    """The rows and columns of an array that the box touches."""
    left, top, right, bottom = clipped(box)
    return (
        slice(math.floor(top * rows), math.ceil(bottom * rows)),
        slice(math.floor(left * columns), math.ceil(right * columns)),
    )
