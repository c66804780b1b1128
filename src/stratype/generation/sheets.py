"""Lays pictures out on a labelled sheet."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont, ImageOps

from stratype.glyphs.shaping import BUNDLED_FONT

_CELL, _LABEL, _GAP, _MARGIN = 192, 290, 10, 24
_PAPER, _INK, _PALE = "#fbfaf7", "#1d1d21", "#63636b"


class Cell(NamedTuple):
    image: Image.Image
    caption: str = ""


class Row(NamedTuple):
    heading: str
    note: str
    cells: Sequence[Cell]


def thumbnail(image: Image.Image) -> Image.Image:
    """A picture at the size of a cell. Small ones are shown large."""
    return ImageOps.contain(image, (_CELL, _CELL), Image.Resampling.LANCZOS)


def draw_sheet(title: str, rows: Sequence[Row], footer: str = "") -> Image.Image:
    """Each row has its heading and note on the left, if any row has one, and each picture its caption below it."""
    left = _MARGIN + _LABEL * any(row.heading for row in rows)
    width = left + max(len(row.cells) for row in rows) * (_CELL + _GAP) - _GAP + _MARGIN
    page = Image.new("RGB", (width, 250 + len(rows) * (_CELL + 150)), _PAPER)  # Room to spare, cropped at the end.
    pen = ImageDraw.Draw(page)
    top = _write(pen, title, _MARGIN, _MARGIN, width - 2 * _MARGIN, 24, _INK, lines=2) + 2 * _GAP
    for row in rows:
        bottom = _write(pen, row.heading, _MARGIN, top, _LABEL - _MARGIN, 18, _INK, lines=3)
        bottom = _write(pen, row.note, _MARGIN, bottom + _GAP // 2, _LABEL - _MARGIN, 13, _PALE, lines=10)
        for column, cell in enumerate(row.cells):
            x, picture = left + column * (_CELL + _GAP), thumbnail(cell.image)
            page.paste(picture, (x, top))
            bottom = max(bottom, _write(pen, cell.caption, x, top + picture.height + 4, _CELL, 12, _PALE, lines=4))
        top = bottom + 2 * _GAP
    return page.crop((0, 0, width, _write(pen, footer, _MARGIN, top, width - 2 * _MARGIN, 13, _PALE, lines=3) + _GAP))


def _write(pen: ImageDraw.ImageDraw, text: str, x: int, y: int, width: int, size: int, colour: str, lines: int) -> int:
    """Write at most `lines` lines within `width`, and return the height at which they end."""
    font, columns = ImageFont.truetype(BUNDLED_FONT, size), 2 * width // size
    while True:
        wrapped = [line for part in text[:1000].splitlines() for line in textwrap.wrap(part, columns)]
        if len(wrapped) > lines:
            wrapped[lines - 1 :] = [wrapped[lines - 1] + "…"]
        if all(font.getlength(line) <= width for line in wrapped):
            break
        columns -= 1
    for line in wrapped:
        pen.text((x, y), line, colour, font)
        y += round(1.35 * size)
    return y
