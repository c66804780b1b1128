"""Opens pictures as people keep them, and gives what a viewer would show: upright, 8-bit and in sRGB."""

import io
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageFile, ImageOps, UnidentifiedImageError

from stratype.errors import StratypeError

logger = logging.getLogger(__name__)
pillow_heif.register_heif_opener()

MAX_PIXELS = 160_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")
"""Pillow knows more, but hands some of them to outside programs."""

OPAQUE = 250
"""Editors and resamplers leave alpha a few levels short of 255 in pictures that are meant to be solid."""
_OVERSHOOT = 0.05
"""Sharpening and resampling leave floats a little outside their range."""
_DIMMEST_PEAK = 1 / 8
"""A picture that would be darker than this all over is on some other scale, such as HDR or 12 bits."""
_FILE_MODES = {"La": "LA", "RGBa": "RGBA", "RGBX": "RGB", "HSV": "RGB"}
"""The modes that only a picture in memory has, and what a file would hold instead."""

PictureSource = Image.Image | str | PathLike[str]
"""A picture in memory, or the path of its file."""


def open_picture(path: Path) -> Image.Image:
    """An RGB picture, or RGBA if some of it is transparent. It carries none of the file's metadata."""
    return as_picture(path)


def decode_picture(path: Path) -> Image.Image:
    """The first frame, upright and with 8 bits a channel. It keeps its alpha, and the colours under it."""
    with _decoding(str(path)), Image.open(path, formats=FORMATS) as file:
        return _upright_in_eight_bits(file, str(path))


def as_picture(source: PictureSource) -> Image.Image:
    """What `open_picture` gives, for a path or for a picture in memory, which is left as it was."""
    decoded = as_mask(source)
    picture = _to_srgb(decoded, _name_of(source))
    alpha = _transparency(decoded)
    if alpha is not None:
        picture.putalpha(alpha)
    picture.info = {}
    return picture


def as_mask(source: PictureSource) -> Image.Image:
    """What `decode_picture` gives, for a path or for a picture in memory, which is left as it was."""
    if isinstance(source, str | PathLike):
        return decode_picture(Path(source))
    if not isinstance(source, Image.Image):
        raise StratypeError(f"A picture must be a PIL image or the path of a file, not {type(source).__name__}.")
    name = _name_of(source)
    if 0 in source.size:
        raise StratypeError(f"There are no pixels in {name}.")
    if _is_closed(source):
        raise StratypeError(f"The file of {name} was closed before it was read. Call its load(), or give its path.")
    with _decoding(name):
        return _upright_in_eight_bits(source, name)


def _name_of(source: PictureSource) -> str:
    if isinstance(source, Image.Image):
        return f"the {source.width}×{source.height} PIL image"
    return str(Path(source))


def _is_closed(image: Image.Image) -> bool:
    """Whether the image left the `with Image.open(...)` block that opened it before its pixels were loaded."""
    return isinstance(image, ImageFile.ImageFile) and bool(image.tile) and image.fp is None


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    """Turns whatever a decoder raises into an error that names the picture."""
    try:
        # Pillow warns of sizes that are within our limit, and of flaws in metadata that we do not use.
        with warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError as error:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise StratypeError(f"Cannot read {name}: it is over the limit of {limit}. Scale it down.") from error
    except UnidentifiedImageError as error:
        raise StratypeError(f"{name} is damaged, or is not a picture in one of {', '.join(FORMATS)}.") from error
    except (MemoryError, StratypeError):
        raise
    except Exception as error:  # Each decoder has its own ways to fail.
        cause = getattr(error, "strerror", None) or f"it is damaged ({str(error).strip()})"
        raise StratypeError(f"Cannot read {name}: {cause}.") from error


def _upright_in_eight_bits(image: Image.Image, name: str) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    picture = ImageOps.exif_transpose(image)
    if picture.mode.startswith(("I", "F")):
        return _to_eight_bits(picture, name)
    if picture.mode in _FILE_MODES:
        return picture.convert(_FILE_MODES[picture.mode])
    return picture


def _to_eight_bits(picture: Image.Image, name: str) -> Image.Image:
    """Pillow narrows deep colour as it decodes, but would clip deep grey to white."""
    values = np.asarray(picture)
    white = _white_level(float(values.min()), float(values.max()), picture.mode, name)
    levels = np.multiply(values, 255 / white, dtype=np.float32)
    narrow = Image.fromarray(levels.round(out=levels)).convert("L")
    narrow.info = dict(picture.info)
    transparent_level = narrow.info.pop("transparency", None)
    if transparent_level is not None:
        narrow.putalpha(Image.fromarray(values != transparent_level))
    return narrow


def _white_level(lowest: float, highest: float, mode: str, name: str) -> int:
    """The value that stands for white. A 32-bit file does not record it, so its brightest pixel has to tell."""
    if not math.isfinite(lowest) or not math.isfinite(highest):
        raise StratypeError(f"Some pixels of {name} are NaN or infinite. Save it with 8 or 16 bits a channel.")
    if mode.startswith("I;16"):
        # An array of bytes or of labels is often saved with 16 bits, and would be black at their full scale.
        return 255 if highest <= 255 else 65535
    for white in (1, 255, 65535):
        overshoot = white * _OVERSHOOT
        bright_enough = white == 1 or highest >= white * _DIMMEST_PEAK
        if bright_enough and lowest >= -overshoot and highest <= white + overshoot:
            return white
    raise StratypeError(
        f"The pixels of {name} run from {lowest:g} to {highest:g}, which does not tell black from white. "
        "Save it with 8 or 16 bits a channel."
    )


def _transparency(picture: Image.Image) -> Image.Image | None:
    if not picture.has_transparency_data:
        return None
    alpha = picture.convert("RGBA").getchannel("A")
    return alpha if np.asarray(alpha).min() < OPAQUE else None


def _plain_rgb(picture: Image.Image) -> Image.Image:
    return (picture.convert("RGBA") if picture.has_transparency_data else picture).convert("RGB")


def _to_srgb(picture: Image.Image, name: str) -> Image.Image:
    plain = _plain_rgb(picture)
    embedded = picture.info.get("icc_profile")
    if not embedded:
        return plain
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(embedded))
        # The profile says which channels it describes: a grey picture often keeps the RGB profile of its original.
        space = profile.profile.xcolor_space.strip()
        if space == "RGB":
            channels = plain
        elif space == "GRAY":
            channels = plain.convert("L")
        else:
            channels = picture
        return ImageCms.profileToProfile(channels, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or plain
    except (OSError, TypeError, ValueError, ImageCms.PyCMSError):
        logger.warning("The colour profile of %s is unusable, so its colours are read as sRGB.", name)
        return plain
