"""Reads the embedding that A1111 stores in a preview picture: in a PNG text chunk, and again in two side panels."""

import base64
import io
import json
import warnings
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from stratype.concepts.stored import as_array
from stratype.errors import StratypeError

CHUNK = "sd-ti-embedding"
MAX_PIXELS = 2**24
MAX_JSON_BYTES = 32 * 2**20

NO_EMBEDDING = (
    "It is a picture with no embedding in it. To make a concept from pictures, use `stratype learn`. "
    "If it is one of A1111's embedding pictures, it has been resized or recompressed: get the original PNG."
)
_DAMAGED = "It is one of A1111's embedding pictures, but the embedding in it is damaged. Get the original PNG."


def read_picture(data: bytes) -> dict[str, Any]:
    """The entries that the embedding's `.pt` file would hold."""
    picture = _open(data)
    chunk = picture.info.get(CHUNK)
    try:
        text = base64.b64decode(chunk) if chunk else _read_panels(picture.convert("RGB"))
        entries = json.loads(text, object_hook=_with_arrays)
    except StratypeError:
        raise
    except (ValueError, TypeError, OverflowError, RuntimeError, zlib.error) as error:
        raise StratypeError(_DAMAGED) from error
    if not isinstance(entries, dict):
        raise StratypeError(_DAMAGED)
    return entries


def _open(data: bytes) -> Image.Image:
    try:
        with warnings.catch_warnings(action="ignore"):
            picture = Image.open(io.BytesIO(data), formats=("PNG", "WEBP"))
        if picture.width * picture.height > MAX_PIXELS:
            raise StratypeError(f"It is a picture of over {MAX_PIXELS >> 20} megapixels, the limit for an embedding.")
        picture.load()  # This also reads any text chunk that follows the pixels.
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise StratypeError(f"It is a picture that cannot be read ({error}).") from error
    return picture


def _with_arrays(value: dict[str, Any]) -> Any:
    if "TORCHTENSOR" in value:
        return as_array(np.array(value["TORCHTENSOR"], np.float64))
    return value


def _read_panels(picture: Image.Image) -> bytes:
    """The panels hold compressed JSON, four bits in each colour value: the low bits left, and the high bits right.

    They are equally wide, and a black column parts each from the preview between them.
    """
    pixels = np.asarray(picture.crop(picture.getbbox()))
    nibbles = pixels & 0x0F
    is_blank = ~nibbles.any(axis=(0, 2))
    width = int(is_blank.argmax())
    if not 0 < width < len(is_blank) // 2 or not is_blank[-width - 1]:
        raise StratypeError(NO_EMBEDDING)
    low = nibbles[:, :width].flatten()
    high = nibbles[:, -width:].flatten()
    if _unscramble(low[:2], high[:2]) != b"\x78\xda":  # The header of a zlib stream.
        raise StratypeError(NO_EMBEDDING)
    return zlib.decompressobj().decompress(_unscramble(low, high), MAX_JSON_BYTES)


def _unscramble(low: NDArray[Any], high: NDArray[Any]) -> bytes:
    """Both panels are XORed with the same stream from a linear congruential generator."""
    stream = np.empty(len(low), np.uint8)
    state = 0
    for index in range(len(stream)):
        state = (1664525 * state + 1013904223) % 2**32
        stream[index] = state % 255 % 16
    return bytes(((high ^ stream) << 4 | low ^ stream).astype(np.uint8))
