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
_SMALL = 0.02
_BY_ALPHA = "opaque or transparent"
_BY_BRIGHTNESS = "white (the lighter part) or black (the darker)"


def read_mask(mask: Image.Image, picture: Image.Image, redraws: MaskRedraws | None = None) -> Image.Image:
    """A grey picture that is white where `picture` is to be redrawn. Without `redraws`, the mask itself must tell."""
    rgba = mask.convert("RGBA")
    if redraws is None:
        redraws = _meaning(_Sample(rgba, picture))
        if redraws == "white" and any(str(key).startswith("invokeai") for key in mask.info):
            raise _ambiguous("comes from InvokeAI, whose nodes redraw black where others redraw white", _BY_BRIGHTNESS)

    alpha = rgba.getchannel("A")
    match redraws:
        case "opaque":
            levels = alpha
        case "transparent":
            levels = ImageOps.invert(alpha)
        case "white":
            levels = ImageChops.multiply(_brightness(rgba), alpha)
        case "black":
            levels = ImageChops.multiply(ImageOps.invert(_brightness(rgba)), alpha)
    return _at_full_contrast(levels)


class _Sample:
    """A mask and its picture at a small size, which is enough to tell what kind of mask it is."""

    def __init__(self, rgba: Image.Image, picture: Image.Image) -> None:
        alpha = _shrunk(rgba.getchannel("A"))
        self.has_transparency = any(rgba.getchannel("A").histogram()[:_OPAQUE])
        self.visible = alpha > alpha.max() // 2
        self.visible_share = float(self.visible.mean())
        self.colours: Colours = _shrunk(rgba.convert("RGB"))[self.visible]
        self.picture = _shrunk(picture.convert("RGB"))
        self.is_same = np.abs(self.colours - self.picture[self.visible]).max(axis=1) <= _TOLERANCE
        """For each visible pixel, whether it is the picture's."""

    @property
    def has_hole(self) -> bool:
        """Whether a sheet has more transparency than a stray pixel or a clear margin."""
        rows = np.flatnonzero(self.visible.any(axis=1))
        columns = np.flatnonzero(self.visible.any(axis=0))
        within_margin = self.visible[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return self.visible_share > 0.5 and bool(1 - within_margin.mean() > _SMALL)

    @property
    def shows_picture(self) -> bool:
        """Whether the mask is a copy of the picture. To share one flat colour, or black and white, proves little."""
        same_share = self.is_same.mean()
        if same_share < 0.5:
            return False
        shared = self.colours[self.is_same]
        if _is_uniform(shared):  # Unless it is the ground of a picture whose subject has been erased.
            return self.has_hole and same_share > 1 - _SMALL and not _is_uniform(self.picture.reshape(-1, 3))
        is_black_or_white = (shared.max(axis=1) < _TOLERANCE) | (shared.min(axis=1) > 255 - _TOLERANCE)
        if is_black_or_white.mean() < 0.5:
            return True
        return self.has_transparency and bool(same_share > (0.8 if self.has_hole else 1 - _SMALL))


def _meaning(sample: _Sample) -> MaskRedraws:
    colours = sample.colours
    if len(colours) == 0:
        raise _ambiguous("is transparent all over", "transparent, to redraw it all")
    if not _is_paint(colours) or sample.shows_picture:
        if sample.has_transparency:
            return "transparent"
        raise _ambiguous("is a picture with nothing erased. Erase a part, or paint white on black", _BY_BRIGHTNESS)

    is_solid = sample.visible_share > 1 - _STRAY
    if colours.max() < _DARK and not is_solid:
        raise _ambiguous("is black and transparent, and tools disagree on which to redraw", _BY_ALPHA)
    if sample.has_hole:
        raise _ambiguous("is a sheet with a part erased, and tools disagree on which to redraw", _BY_ALPHA)

    dark_share = (colours.max(axis=1) < _DARK).mean()
    if dark_share > _SMALL or (dark_share > _STRAY and not is_solid):
        return "white"
    if sample.visible_share <= 0.5:
        return "opaque"
    if not _is_uniform(colours):
        raise _ambiguous("is painted on a ground that is not black", _BY_BRIGHTNESS)
    if not is_solid:
        raise _ambiguous("is a sheet with a part erased, and tools disagree on which to redraw", _BY_ALPHA)
    return "white"


def _shrunk(image: Image.Image) -> NDArray[np.int16]:
    return np.asarray(image.resize(_SAMPLE_SIZE, Image.Resampling.NEAREST), dtype=np.int16)


def _is_uniform(colours: Colours) -> bool:
    return bool(colours.std(axis=0).max() < 2)


def _is_paint(colours: Colours) -> bool:
    """Whether these are a few flat colours, or one colour that fades to black, as a soft brush leaves it."""
    _, counts = np.unique(colours // 32, axis=0, return_counts=True)
    if np.sort(counts)[-4:].sum() > 0.9 * len(colours):
        return True
    brightness = colours.max(axis=1, keepdims=True)
    brightest = colours[brightness.argmax()]
    faded = brightness * (brightest / max(brightest.max(), 1))
    is_other_hue = np.abs(colours - faded).max(axis=1) > 2 * _TOLERANCE
    return bool(is_other_hue.mean() <= _SMALL)


def _brightness(rgba: Image.Image) -> Image.Image:
    """On a black ground, paint of any colour counts as much as white. On another, lightness tells them apart."""
    brightest_channel = reduce(ImageChops.lighter, rgba.split()[:3])
    has_black = any(brightest_channel.histogram()[:_DARK])
    return brightest_channel if has_black else rgba.convert("L")


def _at_full_contrast(levels: Image.Image) -> Image.Image:
    """Grey paint, a half-transparent layer and a segmenter's class number all mean a full mask."""
    used = np.flatnonzero(levels.histogram())
    is_drawn = used[-1] - used[0] > _TOLERANCE or (len(used) == 2 and used[0] == 0)
    return ImageOps.autocontrast(levels) if is_drawn else levels


def _ambiguous(cause: str, choices: str) -> StratypeError:
    return StratypeError(f"The mask {cause}. Say which part to redraw with {option('mask_redraws')}: {choices}.")
