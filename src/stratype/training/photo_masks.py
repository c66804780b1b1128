"""Reads which part of a photo its mask marks as the subject, and tells masks from photos by their pixels."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops

from stratype.errors import StratypeError
from stratype.pixels import OPAQUE, decode_picture

_SAMPLE_SIDE = 256
_TOLERANCE = 32
"""How many levels apart two colours may be and still count as one. JPEG blurs a mask's colours."""
_FLATNESS = 8
"""How much a painted area may vary. A photographed surface of one colour varies more."""
_MAX_LABEL = 15
"""Segmentation tools save class numbers as grey levels, which look black."""

_PALETTE_SIZE = 256

_Colours = NDArray[np.int16]
"""`[pixels, 3]`."""


def open_subject_mask(path: Path) -> Image.Image:
    """An `L` picture that is white on the subject."""
    picture = decode_picture(path).convert("RGBA")
    alpha = picture.getchannel("A")
    if np.asarray(alpha).min() >= OPAQUE:
        return _painted_part(picture, path)

    sample = _sample(picture)
    visible = _is_visible(sample)
    colours = sample[visible][:, :3]
    if not len(colours):
        return alpha
    dark_share = _is_dark(colours).mean()
    if 0.01 <= dark_share < 1 and _is_painted(colours):  # The paint is the mask, and the transparency is stray.
        return ImageChops.multiply(_painted_part(picture, path), alpha)
    if visible.mean() > 0.995:  # Next to nothing is erased.
        return ImageChops.multiply(_painted_part(picture, path), alpha)

    border = np.concatenate([visible[0], visible[-1], visible[:, 0], visible[:, -1]])
    if border.mean() > 0.9 and _is_white(colours).mean() < 0.9:
        raise StratypeError(
            f"The mask {path} has a hole erased in it. ComfyUI means the hole by that, and other tools the rest. "
            "Save it with the subject white on black."
        )
    return alpha


def looks_like_mask(path: Path) -> bool:
    """Whether a picture is flat paint on black or on nothing, as no photo is."""
    sample = _sample_file(path)
    if sample is None:
        return False
    visible = _is_visible(sample)
    colours = sample[visible][:, :3]
    if not len(colours) or _is_dark(colours).all() or _is_white(colours).all():
        return True
    if not visible.all() and np.ptp(colours, axis=0).max() <= _TOLERANCE:
        return True
    return bool(_is_dark(colours).any()) and _is_painted(colours)


def looks_like_map(path: Path) -> bool:
    """Whether a picture is pure grey or has few colours, as maps of depth, edges and segments do."""
    sample = _sample_file(path)
    if sample is None:
        return False
    colours = sample[_is_visible(sample)][:, :3]
    is_pure_grey = bool((np.ptp(colours, axis=1) <= _FLATNESS).all())
    return is_pure_grey or len(np.unique(colours, axis=0)) <= _PALETTE_SIZE


def _painted_part(picture: Image.Image, path: Path) -> Image.Image:
    """The brightness of a grey mask, or the strength of the one colour that is painted on black."""
    sample = _sample(picture)
    colours = sample[sample[..., 3] > 0][:, :3]
    if _is_grey(colours):
        brightness = picture.convert("L")
        if np.asarray(brightness).max() <= _MAX_LABEL:
            return brightness.point(lambda level: 255 if level else 0)
        return brightness
    if not _is_dark(colours).any() or not _is_painted(colours):
        raise StratypeError(
            f"{path} is taken for a mask by its name, but its colours do not tell which part is the subject. "
            "Save it with the subject white on black or, if it is a photo, rename or move it."
        )
    paint = _paint(colours)
    strength = int(paint.max())
    channel = picture.getchannel(int(paint.argmax()))
    return channel.point(lambda level: min(level * 255 // strength, 255))


def _sample(picture: Image.Image) -> NDArray[np.int16]:
    """A grid of the pixels, none of them blended."""
    size = (min(picture.width, _SAMPLE_SIDE), min(picture.height, _SAMPLE_SIDE))
    return np.asarray(picture.resize(size, Image.Resampling.NEAREST), dtype=np.int16)


def _sample_file(path: Path) -> NDArray[np.int16] | None:
    try:
        return _sample(decode_picture(path).convert("RGBA"))
    except StratypeError:
        return None  # If it is to be learned from, it is named as a damaged photo.


def _is_visible(sample: NDArray[np.int16]) -> NDArray[np.bool_]:
    alpha = sample[..., 3]
    return np.asarray(alpha > alpha.max() // 2)


def _is_dark(colours: _Colours) -> NDArray[np.bool_]:
    return np.asarray(colours.max(axis=1) <= _TOLERANCE)


def _is_white(colours: _Colours) -> NDArray[np.bool_]:
    return np.asarray(colours.min(axis=1) >= 255 - _TOLERANCE)


def _is_grey(colours: _Colours) -> bool:
    tinted = np.ptp(colours, axis=1) > _TOLERANCE
    return bool(tinted.sum() <= 0.01 * (~_is_dark(colours)).sum())


def _paint(colours: _Colours) -> NDArray[np.float64]:
    """The usual colour of what is not black."""
    return np.asarray(np.median(colours[~_is_dark(colours)], axis=0))


def _is_painted(colours: _Colours) -> bool:
    """Whether nearly all is black or one other colour. Edges may be soft."""
    dark = _is_dark(colours)
    pure_black = colours.max(axis=1) <= _FLATNESS
    if dark.all() or pure_black.sum() < dark.sum() / 2:  # A photo's shadows are seldom quite black.
        return False
    if _is_grey(colours):
        white = _is_white(colours)
        return bool(white.sum() >= 0.2 * (~dark).sum() and (dark | white).mean() >= 0.7)
    paint = _paint(colours)
    lit = colours[~dark]
    shades_of_paint = lit.max(axis=1, keepdims=True) * paint / paint.max()
    same_hue = np.abs(lit - shades_of_paint).max(axis=1) <= _TOLERANCE
    full_strength = np.abs(lit - paint).max(axis=1) <= _FLATNESS
    pure_colour = np.median(paint) <= _FLATNESS  # Red, green or blue and nothing else, so it may be feathered.
    return bool(same_hue.mean() >= 0.95 and (pure_colour or full_strength.mean() >= 0.5))
