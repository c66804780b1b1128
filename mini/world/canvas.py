"""Painting with arrays in [0, 1]. A picture is `[h, w, 3]` and a mask `[h, w]`; a sprite adds an alpha channel."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageFilter

Array = NDArray[np.floating]

SIZE = 96
"""The side of a picture and of a sprite, in pixels."""

Y, X = (np.mgrid[:SIZE, :SIZE].astype(np.float32) + 0.5) / SIZE
LUMA = np.array([0.3, 0.59, 0.11], np.float32)


def rgb(code: str) -> Array:
    return np.array(list(bytes.fromhex(code)), np.float32) / 255


def blend(under: ArrayLike, over: ArrayLike, mask: Array) -> Array:
    start = np.asarray(under, np.float32)
    end = np.asarray(over, np.float32)
    return start + (end - start) * mask[..., None].astype(np.float32)


def inside(depth: Array) -> Array:
    """The antialiased mask of a shape, from each point's distance inside its edge."""
    return np.clip(depth * SIZE + 0.5, 0, 1)


def disc(x: float, y: float, radius: float, squash: float = 1) -> Array:
    return inside(radius - np.sqrt((X - x) ** 2 + ((Y - y) * squash) ** 2))


def box(x: float, y: float, width: float, height: float, corner: float = 0.01) -> Array:
    across = np.maximum(abs(X - x) - width / 2 + corner, 0)
    down = np.maximum(abs(Y - y) - height / 2 + corner, 0)
    return inside(corner - np.sqrt(across**2 + down**2))


def blur(mask: Array, radius: float) -> Array:
    padded = to_image(np.pad(mask, 1))  # Pillow repeats the edge, and beyond ours there is nothing.
    return to_array(padded.filter(ImageFilter.GaussianBlur(radius)))[1:-1, 1:-1]


def pose(sprite: Array, x: float, y: float, scale: float, tilt: float) -> Array:
    """Shrink a sprite, turn it by `tilt` radians, and move its centre to `(x, y)`."""
    side = round(scale * SIZE)
    small = to_image(sprite).resize((side, side), Image.Resampling.BICUBIC)
    rotation = np.array([[np.cos(tilt), -np.sin(tilt)], [np.sin(tilt), np.cos(tilt)]])
    translation = side / 2 - rotation @ [x * SIZE, y * SIZE]
    matrix = np.column_stack([rotation, translation]).ravel().tolist()
    return to_array(small.transform((SIZE, SIZE), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR))


def to_image(array: Array) -> Image.Image:
    return Image.fromarray((array.clip(0, 1) * 255 + 0.5).astype(np.uint8))


def to_array(image: Image.Image) -> Array:
    return np.asarray(image, np.float32) / 255
