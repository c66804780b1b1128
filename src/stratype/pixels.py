"""Opens pictures as people keep them, and gives what a viewer would show: upright, 8-bit and in sRGB."""

import io
import logging
import math
import warnings
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from stratype.errors import StratypeError

logger = logging.getLogger(__name__)
pillow_heif.register_heif_opener()

MAX_PIXELS = 160_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")
"""Pillow knows more, but hands some of them to outside programs."""

_OPAQUE = 250
"""Editors and resamplers leave alpha a few levels short of 255 in pictures that are meant to be solid."""
_OVERSHOOT = 0.05
"""Sharpening and resampling leave floats a little outside their range."""
_DIMMEST_PEAK = 1 / 8
"""A picture that would be darker than this all over is on some other scale, such as HDR or 12 bits."""


def open_picture(path: Path) -> Image.Image:
    """An RGB picture, or RGBA if some of it is transparent. It carries none of the file's metadata."""
    source = decode_picture(path)
    picture = _to_srgb(source, path)
    if alpha := _transparency(source):
        picture.putalpha(alpha)
    picture.info = {}
    return picture


def decode_picture(path: Path) -> Image.Image:
    """The first frame, upright and with 8 bits a channel. It keeps its alpha, and the colours under it."""
    try:
        # Pillow warns of sizes that are within our limit, and of flaws in metadata that we do not use.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            picture = ImageOps.exif_transpose(file)
    except Image.DecompressionBombError as error:
        raise StratypeError(f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down.") from error
    except UnidentifiedImageError as error:
        raise StratypeError(f"{path} is damaged, or is not a picture in one of {', '.join(FORMATS)}.") from error
    except MemoryError:
        raise
    except Exception as error:  # Each decoder has its own ways to fail.
        cause = getattr(error, "strerror", None) or f"it is damaged ({str(error).strip()})"
        raise StratypeError(f"Cannot read the picture {path}: {cause}.") from error
    return _to_eight_bits(picture, path) if picture.mode.startswith(("I", "F")) else picture


def _to_eight_bits(picture: Image.Image, path: Path) -> Image.Image:
    """Pillow narrows deep colour as it decodes, but would clip deep grey to white."""
    values = np.asarray(picture)
    white = _white_level(float(values.min()), float(values.max()), picture.mode, path)
    levels = np.multiply(values, 255 / white, dtype=np.float32)
    narrow = Image.fromarray(levels.round(out=levels)).convert("L")
    narrow.info = dict(picture.info)
    if (key := narrow.info.pop("transparency", None)) is not None:
        narrow.putalpha(Image.fromarray(values != key))
    return narrow


def _white_level(lowest: float, highest: float, mode: str, path: Path) -> int:
    """The value that stands for white. A 32-bit file does not record it, so its brightest pixel has to tell."""
    if not math.isfinite(lowest) or not math.isfinite(highest):
        raise StratypeError(f"{path} has pixels that are NaN or infinite. Save it with 8 or 16 bits a channel.")
    if mode.startswith("I;16"):
        # An array of bytes or of labels is often saved with 16 bits, and would be black at their full scale.
        return 255 if highest <= 255 else 65535
    for white in (1, 255, 65535):
        overshoot = white * _OVERSHOOT
        bright_enough = white == 1 or highest >= white * _DIMMEST_PEAK
        if bright_enough and lowest >= -overshoot and highest <= white + overshoot:
            return white
    raise StratypeError(
        f"The pixels of {path} run from {lowest:g} to {highest:g}, which does not tell black from white. "
        "Save it with 8 or 16 bits a channel."
    )


def _transparency(picture: Image.Image) -> Image.Image | None:
    if not picture.has_transparency_data:
        return None
    alpha = picture.convert("RGBA").getchannel("A")
    return alpha if np.asarray(alpha).min() < _OPAQUE else None


def _plain_rgb(picture: Image.Image) -> Image.Image:
    return (picture.convert("RGBA") if picture.has_transparency_data else picture).convert("RGB")


def _to_srgb(picture: Image.Image, path: Path) -> Image.Image:
    plain = _plain_rgb(picture)
    if not (embedded := picture.info.get("icc_profile")):
        return plain
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(embedded))
        # The profile says which channels it describes: a grey picture often keeps the RGB profile of its original.
        space = profile.profile.xcolor_space.strip()
        channels = plain if space == "RGB" else plain.convert("L") if space == "GRAY" else picture
        return ImageCms.profileToProfile(channels, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or plain
    except (OSError, TypeError, ValueError, ImageCms.PyCMSError):
        logger.warning("The colour profile of %s is unusable, so its colours are read as sRGB.", path)
        return plain
