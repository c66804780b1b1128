"""Mends lettering on a board that is already there: tells when a mask asks for that, and keeps the board's colour."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from torch import Tensor

from stratype.glyphs import boxes
from stratype.glyphs.corners import Corners, corners_of
from stratype.lettering import masks
from stratype.lettering.ink import erase_ink, find_writing, measure_geometry

_STRENGTH = 0.4
_MIN_STEPS = 4
_MIN_SHARE_ON_BOARD = 0.9  # Of the mask. One that takes in more than the board asks for a new sign.
_SEARCH_MARGIN = 0.04  # Round the mask, in fractions of the close-up's sides.
_MIN_TILT = 4  # Degrees. The shapes of a few level letters may suggest as much.
_SAME_COLOUR = 48  # Of 255. A pixel that has changed by more has become a letter, or was one.
_TONE_RADIUS = 1 / 64  # Of the close-up's shorter side.


class OldLettering(NamedTuple):
    erased: Image.Image
    """The picture without it."""
    place: Corners
    colour: str


def mending_strength(steps: int) -> float:
    """Low enough to keep the board, and high enough to leave lettering a few steps."""
    return min(1.0, max(_STRENGTH, math.ceil(100 * _MIN_STEPS / steps) / 100))


def find_old_lettering(image: Image.Image, mask: Image.Image) -> OldLettering | None:
    """The marks like letters under a mask, if it lies on one plain surface that has any."""
    pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1) / 127.5 - 1
    is_redrawn = torch.from_numpy(np.array(mask) > 127)
    if not is_redrawn.any():
        return None
    crop = boxes.padded(masks.bounding_box(is_redrawn), _SEARCH_MARGIN, _SEARCH_MARGIN)
    rows, columns = boxes.slices(crop, image.height, image.width)
    writing = find_writing(pixels[:, rows, columns], is_redrawn[rows, columns])
    if writing is None or not writing.has_strokes:
        return None

    ink = torch.zeros_like(is_redrawn)
    ink[rows, columns] = writing.ink
    ink &= is_redrawn
    contrast = masks.distance(pixels, writing.colour)
    is_board = contrast < masks.GROUND_TOLERANCE
    is_board_or_ink = is_board | masks.dilate(ink, 1)
    if not ink.any() or is_board_or_ink[is_redrawn].float().mean() < _MIN_SHARE_ON_BOARD:
        return None

    erased = erase_ink(pixels, ink, is_board_or_ink).where(is_redrawn, pixels)
    solid_ink = ink & (contrast >= contrast[ink].median())  # The strokes' edges are mixed with the board.
    red, green, blue = _as_levels(masks.dominant_colour(pixels[:, solid_ink])).ravel().tolist()
    return OldLettering(Image.fromarray(_as_levels(erased)), _place_of(ink), f"rgb({red},{green},{blue})")


def with_tone_of(original: Image.Image, drawn: Image.Image) -> Image.Image:
    """`drawn`, without the drift in colour that the model and its VAE gave the board, which would show as a patch."""
    pixels = np.asarray(drawn, dtype=float)
    drift = pixels - np.asarray(original)
    radius = _TONE_RADIUS * min(drawn.size)
    is_unchanged = ndimage.minimum_filter(np.abs(drift).max(axis=2) < _SAME_COLOUR, size=2 * round(radius) + 1)
    weights = is_unchanged[..., None].astype(float)

    sigma = (radius, radius, 0)
    local_drift = ndimage.gaussian_filter(weights * drift, sigma) / (ndimage.gaussian_filter(weights, sigma) + 0.01)
    return Image.fromarray((pixels - local_drift).round().clip(0, 255).astype(np.uint8))


def _place_of(ink: Tensor) -> Corners:
    geometry = measure_geometry(ink)
    if abs(geometry.tilt) < _MIN_TILT:
        return corners_of(masks.bounding_box(ink))
    cos = math.cos(math.radians(geometry.tilt))
    sin = math.sin(math.radians(geometry.tilt))
    level = np.array(corners_of(boxes.around(0, 0, geometry.width, geometry.height)))
    tilted = level @ [[cos, -sin], [sin, cos]] + (geometry.x, geometry.y)
    height, width = ink.shape
    first, second, third, fourth = map(tuple, (tilted / (width, height)).clip(0, 1).tolist())
    return first, second, third, fourth


def _as_levels(pixels: Tensor) -> NDArray[np.uint8]:
    return ((pixels + 1) * 127.5).round().clamp(0, 255).byte().permute(1, 2, 0).numpy()
