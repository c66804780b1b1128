"""Reads lettering back with rapidocr, whose weights come inside its wheel."""

import functools
import importlib.util
import logging
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from stratype.errors import StratypeError
from stratype.lettering import boxes as geometry
from stratype.lettering.outlines import Box

logger = logging.getLogger(__name__)

_LOOKALIKES = str.maketrans("0ο1l|’‘“”", "ooiii''\"\"")  # Nothing but a word round them can tell these apart.


def require_reader() -> None:
    if not all(map(importlib.util.find_spec, ("rapidocr", "onnxruntime"))):
        raise StratypeError("Reading text back needs the ocr extra: pip install 'stratype[ocr]'.")


class ReadBack(NamedTuple):
    wanted: str
    read: str

    @property
    def right(self) -> bool:
        """Case and spacing do not count."""
        return _plain(self.read) == _plain(self.wanted)


def read_back(picture: Image.Image, texts: Sequence[str], boxes: Sequence[Box]) -> Iterator[ReadBack]:
    """What stands in the box of each text that the reader could read."""
    for text, box in zip(texts, boxes, strict=True):
        if unknown := set(_plain(text)) - _alphabet():
            logger.warning("The reader does not know %r, so it cannot check %r.", "".join(sorted(unknown)), text)
            continue
        crop = _crop(picture, box)
        found = ReadBack(text, read_line(crop))
        if not found.right and len(text.split()) > 1:
            found = ReadBack(text, " ".join(read_lines(crop)) or found.read)
        yield found


def misread(picture: Image.Image, texts: Sequence[str], boxes: Sequence[Box]) -> list[ReadBack]:
    return [found for found in read_back(picture, texts, boxes) if not found.right]


def read_line(picture: Image.Image) -> str:
    """The one line that fills a picture. The detector is left out, since it often misses a lone character."""
    pixels = np.asarray(picture.convert("RGB"))[..., ::-1]  # rapidocr takes arrays in BGR.
    y, x = picture.height // 16, picture.height // 5
    found = _reader()(np.pad(pixels, ((y, y), (x, x), (0, 0)), "edge"), use_det=False, use_cls=False)
    return unicodedata.normalize("NFKC", "".join(found.txts or ())).strip()  # It often gives full-width signs.


def read_lines(picture: Image.Image) -> list[str]:
    """Each line that the detector finds."""
    found = _reader()(picture.convert("RGB"), use_det=True, use_cls=False)
    return list(getattr(found, "txts", None) or ())


def folded(text: str) -> str:
    """The text without its case and spacing."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def _crop(picture: Image.Image, box: Box) -> Image.Image:
    width, height = geometry.sides(box)
    margin = 0.2 * min(width * picture.width, height * picture.height)
    loose = geometry.padded(box, margin / picture.width, margin / picture.height)
    rows, columns = geometry.cells(loose, picture.height, picture.width)
    return picture.crop((columns.start, rows.start, columns.stop, rows.stop))


def _plain(text: str) -> str:
    return folded(text).translate(_LOOKALIKES)


@functools.cache
def _reader() -> Any:
    require_reader()
    from rapidocr import RapidOCR

    # Its own default enlarges every picture to 736 pixels, which is slow and makes small pictures' letters huge.
    options = {"Det.limit_side_len": 128, "EngineConfig.onnxruntime.intra_op_num_threads": 1}
    return RapidOCR(params={"Global.log_level": "error", **options})


@functools.cache
def _alphabet() -> set[str]:
    read_line(Image.new("RGB", (48, 48)))  # The recogniser is loaded on first use.
    return set(_plain("".join(_reader().text_rec.postprocess_op.character)))
