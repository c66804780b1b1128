"""Canny's edge detector (1986), with the conventions of OpenCV's, whose maps the Canny ControlNets were trained on."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage


def canny(grey: NDArray[np.uint8], low: int = 100, high: int = 200) -> NDArray[np.bool_]:
    """The thinned edges that are stronger than `low`, wherever they join one that is stronger than `high`."""
    levels = grey.astype(np.int32)
    dx = ndimage.sobel(levels, axis=1, mode="nearest")
    dy = ndimage.sobel(levels, axis=0, mode="nearest")
    magnitude = np.abs(dx) + np.abs(dy)
    weak = _is_local_maximum(magnitude, dx, dy) & (magnitude > low)
    strong = weak & (magnitude > high)
    edges: NDArray[np.bool_] = ndimage.binary_propagation(strong, np.ones((3, 3)), mask=weak)
    return edges


def _is_local_maximum(magnitude: NDArray[np.int32], dx: NDArray[np.int32], dy: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Non-maximum suppression along the gradient, to the nearest 45 degrees. A tie goes to the left or upper pixel."""
    height, width = magnitude.shape
    padded = np.pad(magnitude, 1)

    def neighbour(down: int, right: int) -> NDArray[np.int32]:
        return padded[1 + down :, 1 + right :][:height, :width]

    across = (magnitude > neighbour(0, -1)) & (magnitude >= neighbour(0, 1))
    upright = (magnitude > neighbour(-1, 0)) & (magnitude >= neighbour(1, 0))
    falling = (magnitude > neighbour(-1, -1)) & (magnitude > neighbour(1, 1))
    rising = (magnitude > neighbour(-1, 1)) & (magnitude > neighbour(1, -1))

    is_across = np.abs(dy) < math.tan(math.pi / 8) * np.abs(dx)
    is_upright = np.abs(dy) > math.tan(3 * math.pi / 8) * np.abs(dx)
    return np.select([is_across, is_upright, dx * dy > 0], [across, upright, falling], default=rising)
