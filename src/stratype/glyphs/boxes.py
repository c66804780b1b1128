"""Upright boxes, as left, top, right and bottom in fractions of the picture's sides."""

import math
from collections.abc import Iterable

from stratype.glyphs.outlines import Box

WHOLE: Box = (0.0, 0.0, 1.0, 1.0)


def sides(box: Box) -> tuple[float, float]:
    return box[2] - box[0], box[3] - box[1]


def area(box: Box) -> float:
    return math.prod(max(side, 0) for side in sides(box))


def centre(box: Box) -> tuple[float, float]:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def around(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def padded(box: Box, x: float, y: float) -> Box:
    return box[0] - x, box[1] - y, box[2] + x, box[3] + y


def union(boxes: Iterable[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def clipped(box: Box, bounds: Box = WHOLE) -> Box:
    return max(box[0], bounds[0]), max(box[1], bounds[1]), min(box[2], bounds[2]), min(box[3], bounds[3])


def overlap(first: Box, second: Box) -> bool:
    return area(clipped(first, second)) > 0


def bands(box: Box, count: int) -> list[Box]:
    """The box cut into equal rows, with a gap between them."""
    gap = 0.2  # Of a row's height.
    height = sides(box)[1] / (count + gap * (count - 1))
    tops = [box[1] + row * height * (1 + gap) for row in range(count)]
    return [(box[0], top, box[2], top + height) for top in tops]


def cells(box: Box, rows: int, columns: int) -> tuple[slice, slice]:
    """The rows and columns of a grid that the box touches."""
    left, top, right, bottom = clipped(box)
    return (
        slice(math.floor(top * rows), math.ceil(bottom * rows)),
        slice(math.floor(left * columns), math.ceil(right * columns)),
    )
