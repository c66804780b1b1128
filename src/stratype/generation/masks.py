"""Reads which part of a picture an inpainting mask is meant to redraw.

Tools disagree. A1111 and diffusers redraw white, and A1111 takes what is opaque where there is transparency. ComfyUI
redraws what is transparent, and saves the picture itself with a hole in it, as GIMP's and Photoshop's erasers do.
InvokeAI's nodes redraw black. What the file shows usually tells which was meant.
"""

from functools import reduce

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageOps

from stratype.errors import StratypeError, option
from stratype.generation.settings import MaskRedraws

Colours = NDArray[np.int16]
"""`[pixels, 3]`, from 0 to 255."""

_SAMPLE_SIZE = (256, 256)
_OPAQUE = 250  # Editors leave alpha a few levels short of 255 in pictures that are meant to be solid.
_DARK = 64
_TOLERANCE = 24  # How far JPEG and resampling move a level.
_STRAY = 0.001  # A share of the pixels that is too small to have been meant.


def read_mask(mask: Image.Image, picture: Image.Image, redraws: MaskRedraws | None = None) -> Image.Image:
    """A grey picture that is white where `picture` is to be redrawn. Without `redraws`, the mask itself must tell."""
    rgba = mask.convert("RGBA")
    if redraws:
        return _part(rgba, redraws)
    redraws = _meaning(rgba, picture)
    if redraws == "white" and any(str(key).startswith("invokeai") for key in mask.info):
        raise _ambiguous(
            "comes from InvokeAI, whose nodes redraw black where other tools redraw white", "black or white"
        )
    return _at_full_contrast(_part(rgba, redraws))


def _part(rgba: Image.Image, redraws: MaskRedraws) -> Image.Image:
    *colours, alpha = rgba.split()
    if redraws in ("opaque", "transparent"):
        return alpha if redraws == "opaque" else ImageOps.invert(alpha)
    brightness = reduce(ImageChops.lighter, colours)  # Red paint counts as much as white.
    return ImageChops.multiply(brightness if redraws == "white" else ImageOps.invert(brightness), alpha)


def _meaning(rgba: Image.Image, picture: Image.Image) -> MaskRedraws:
    alpha = _sample(rgba.getchannel("A"))
    if not alpha.any():
        raise _ambiguous("is transparent all over", "transparent to redraw it all")
    visible = alpha > alpha.max() // 2
    colours = _sample(rgba.convert("RGB"))[visible]
    picture_colours = _sample(picture.convert("RGB"))[visible]
    has_transparency = any(rgba.getchannel("A").histogram()[:_OPAQUE])

    if not _is_paint(colours) or _shows_picture(colours, picture_colours, has_transparency):
        if has_transparency:
            return "transparent"
        raise _ambiguous("is a picture with nothing erased from it", "white to go by its brightness")

    dark = colours.max(axis=1) < min(_DARK, colours.max() // 2 + 1)
    is_dark_paint = has_transparency and colours.max() < _DARK and visible.mean() < 1 - _STRAY
    if is_dark_paint:
        raise _ambiguous("is black and transparent, and tools disagree on which to redraw", "opaque or transparent")
    has_dark_ground = dark.mean() > _STRAY
    if not has_dark_ground and _has_several_paints(colours) and visible.mean() > 0.5:
        raise _ambiguous("is painted on a ground that is not black", "white, black, opaque or transparent")
    if has_dark_ground or visible.mean() > 1 - _STRAY:
        return "white"
    if visible.mean() > 0.5:
        raise _ambiguous(
            "is a plain sheet with a part erased, and tools disagree on which to redraw", "opaque or transparent"
        )
    return "opaque"


def _sample(image: Image.Image) -> NDArray[np.int16]:
    return np.asarray(image.resize(_SAMPLE_SIZE, Image.Resampling.NEAREST), dtype=np.int16)


def _is_paint(colours: Colours) -> bool:
    """Whether these are a few flat colours, or one colour that fades to black, as a soft brush leaves it."""
    _, counts = np.unique(colours // 32, axis=0, return_counts=True)
    is_flat = np.sort(counts)[-4:].sum() > 0.9 * len(colours)
    return bool(is_flat) or not _has_several_paints(colours)


def _has_several_paints(colours: Colours) -> bool:
    """Whether the colours differ by more than their brightness."""
    brightness = colours.max(axis=1, keepdims=True)
    brightest = colours[brightness.argmax()]
    faded = brightness * (brightest / max(brightest.max(), 1))
    return bool((np.abs(colours - faded).max(axis=1) > 2 * _TOLERANCE).mean() > 0.02)


def _shows_picture(colours: Colours, picture_colours: Colours, has_transparency: bool) -> bool:
    """Whether the mask is a copy of the picture. Sharing one flat colour with it, or black and white, proves little."""
    same = np.abs(colours - picture_colours).max(axis=1) <= _TOLERANCE
    if same.mean() < 0.5 or colours[same].std(axis=0).max() < 2:
        return False
    black_or_white = (colours.max(axis=1) < _TOLERANCE) | (colours.min(axis=1) > 255 - _TOLERANCE)
    return bool(black_or_white[same].mean() < 0.5 or (has_transparency and same.mean() > 0.98))


def _at_full_contrast(levels: Image.Image) -> Image.Image:
    """Grey paint, a half-transparent layer and a segmenter's zeros and ones all mean a full mask."""
    used = np.flatnonzero(levels.histogram())
    is_drawn = used[-1] - used[0] > _TOLERANCE or used.tolist() == [0, 1]
    return ImageOps.autocontrast(levels) if is_drawn else levels


def _ambiguous(cause: str, choices: str) -> StratypeError:
    return StratypeError(f"The mask {cause}. Say which part to redraw with {option('mask_redraws')}: {choices}.")
