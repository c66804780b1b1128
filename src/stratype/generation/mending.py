"""Mends lettering on a board that is already there: tells when a mask asks for that, and keeps the board's colour."""

import math

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from stratype.glyphs import boxes
from stratype.lettering import masks
from stratype.lettering.ink import find_writing

_STRENGTH = 0.4
_MIN_STEPS = 4
_MIN_SHARE_ON_BOARD = 0.9  # Of the mask. One that takes in more than the board asks for a new sign.
_SEARCH_MARGIN = 0.04  # Round the mask, in fractions of the close-up's sides.
_SAME_COLOUR = 48  # Of 255. A pixel that has changed by more has become a letter, or was one.
_TONE_RADIUS = 1 / 64  # Of the close-up's shorter side.


def mending_strength(steps: int) -> float:
    """Low enough to keep the board, and its old letters as a guide to the new ones' place, size and colour."""
    return min(1.0, max(_STRENGTH, math.ceil(100 * _MIN_STEPS / steps) / 100))


def covers_lettering(image: Image.Image, mask: Image.Image) -> bool:
    """Whether the mask lies on one plain surface that has marks like letters on it."""
    pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1) / 127.5 - 1
    is_redrawn = torch.from_numpy(np.array(mask) > 127)
    if not is_redrawn.any():
        return False
    crop = boxes.padded(masks.bounding_box(is_redrawn), _SEARCH_MARGIN, _SEARCH_MARGIN)
    rows, columns = boxes.slices(crop, image.height, image.width)
    pixels = pixels[:, rows, columns]
    is_redrawn = is_redrawn[rows, columns]

    writing = find_writing(pixels, is_redrawn)
    if writing is None or not writing.has_strokes:
        return False
    is_board = masks.distance(pixels, writing.colour) < masks.GROUND_TOLERANCE
    is_board_or_ink = is_board | masks.dilate(writing.ink, 1)
    return bool(is_board_or_ink[is_redrawn].float().mean() >= _MIN_SHARE_ON_BOARD)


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
