"""`Region`: a part of the picture, and the cells that it holds in a layer's grid."""

import math
from collections.abc import Collection
from itertools import product
from typing import NamedTuple

from stratype.core.layers import Grid


class Region(NamedTuple):
    """In fractions of the picture's sides. It includes its left and top edges, so regions that touch share no cell."""

    left: float
    top: float
    right: float
    bottom: float

    def holds(self, x: float, y: float) -> bool:
        return self.left <= x < self.right and self.top <= y < self.bottom

    def cells(self, grid: Grid) -> tuple[slice, slice]:
        """The rows and columns whose centres it holds."""
        rows, columns = grid
        return _between(self.top, self.bottom, rows), _between(self.left, self.right, columns)

    def is_covered_by(self, others: Collection["Region"]) -> bool:
        """Any part that is left over has a top left corner where two of these edges cross."""
        xs = [self.left, *(other.right for other in others)]
        ys = [self.top, *(other.bottom for other in others)]
        corners = [corner for corner in product(xs, ys) if self.holds(*corner)]
        return all(any(other.holds(*corner) for other in others) for corner in corners)


WHOLE_PICTURE = Region(0, 0, 1, 1)


def _between(start: float, end: float, count: int) -> slice:
    return slice(math.ceil(start * count - 0.5), math.ceil(end * count - 0.5))
