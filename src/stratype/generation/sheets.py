"""Lays pictures out on a labelled sheet."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont, ImageOps

from stratype.glyphs.shaping import BUNDLED_FONT

_CELL = 192
_LABEL_WIDTH = 290
_GAP = 10
_MARGIN = 24
_PAPER = "#fbfaf7"


class _Style(NamedTuple):
    size: int
    colour: str
    max_lines: int


_TITLE = _Style(24, "#1d1d21", 2)
_HEADING = _Style(18, "#1d1d21", 3)
_NOTE = _Style(13, "#63636b", 10)
_CAPTION = _Style(12, "#63636b", 4)
_FOOTER = _Style(13, "#63636b", 3)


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
    left = _MARGIN + _LABEL_WIDTH if any(row.heading for row in rows) else _MARGIN
    columns = max(len(row.cells) for row in rows)
    width = left + columns * (_CELL + _GAP) - _GAP + _MARGIN
    sheet = Image.new("RGB", (width, 250 + len(rows) * (_CELL + 150)), _PAPER)  # Room to spare, cropped at the end.
    pen = ImageDraw.Draw(sheet)

    top = _write(pen, title, _MARGIN, _MARGIN, width - 2 * _MARGIN, _TITLE) + 2 * _GAP
    for row in rows:
        bottom = _write(pen, row.heading, _MARGIN, top, _LABEL_WIDTH - _MARGIN, _HEADING)
        bottom = _write(pen, row.note, _MARGIN, bottom + _GAP // 2, _LABEL_WIDTH - _MARGIN, _NOTE)
        for column, cell in enumerate(row.cells):
            x = left + column * (_CELL + _GAP)
            picture = thumbnail(cell.image)
            sheet.paste(picture, (x, top))
            bottom = max(bottom, _write(pen, cell.caption, x, top + picture.height + 4, _CELL, _CAPTION))
        top = bottom + 2 * _GAP
    bottom = _write(pen, footer, _MARGIN, top, width - 2 * _MARGIN, _FOOTER)
    return sheet.crop((0, 0, width, bottom + _GAP))


def _write(pen: ImageDraw.ImageDraw, text: str, x: int, y: int, width: int, style: _Style) -> int:
    """Write `text` within `width`, and return the height at which it ends."""
    font = ImageFont.truetype(BUNDLED_FONT, style.size)
    columns = 2 * width // style.size
    lines = _wrapped(text, columns, style.max_lines)
    while any(font.getlength(line) > width for line in lines):
        columns -= 1
        lines = _wrapped(text, columns, style.max_lines)
    for line in lines:
        pen.text((x, y), line, style.colour, font)
        y += round(1.35 * style.size)
    return y


def _wrapped(text: str, columns: int, max_lines: int) -> list[str]:
    lines = []
    for paragraph in text[:1000].splitlines():
        lines += textwrap.wrap(paragraph, columns)
    if len(lines) > max_lines:
        lines[max_lines - 1 :] = [lines[max_lines - 1] + "…"]
    return lines
