"""Opens a font file for HarfBuzz, or says what the file is instead."""

import functools
import re
import struct
from io import BytesIO
from pathlib import Path

import uharfbuzz as hb
from fontTools.ttLib import TTFont, TTLibError
from fontTools.ttLib.sfnt import SFNTReader

from stratype.errors import StratypeError

FONT_SUFFIXES = (".ttf", ".otf", ".ttc", ".otc", ".woff", ".woff2")

_USE_OUTLINES = "Use a .ttf, .otf, .ttc, .woff or .woff2 font with outlines."
_CONVERT = "Convert it to .otf, as FontForge can."
_UNPACK = "Unpack it, and give the .ttf or .otf file inside."
_DOWNLOAD = "Download the font itself."

# How other files that get taken for fonts begin, what they are, and what to do.
_OTHER_FILES = (
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|.{257}ustar", "an archive", _UNPACK),
    (rb"\x80\x01|%!PS-Adobe(Font|-3.0 Resource-Font)|%!FontType1", "a PostScript Type 1 font", _CONVERT),
    (rb"StartFontMetrics", "a Type 1 font's metrics, with no outlines", _USE_OUTLINES),
    (rb"STARTFONT|\x01fcp|\x72\xb5\x4a\x86|\x36\x04", "a bitmap font, with no outlines", _USE_OUTLINES),
    (rb"MZ", "a Windows bitmap font or program", _USE_OUTLINES),
    (rb".{8}[\x00-\x02]\x00[\x01\x02]\x00.{22}LP", "an Embedded OpenType font", _USE_OUTLINES),
    (rb"\x00\x00\x01\x00\x00", "a Mac font suitcase", _CONVERT),
    (rb"\x00\x05\x16\x07", "macOS's metadata for another file", "Give the file whose name lacks the leading '._'."),
    (rb"\x01\x00\x04[\x01-\x04]", "a bare CFF font", _CONVERT),
    (rb"SplineFontDB|\{\s*\.appVersion|.*<ttFont", "a font editor's source", "Export it as .ttf or .otf."),
    (rb"(?i).*<(!doctype html|html)", "a web page", _DOWNLOAD),
    (rb".*<svg", "an SVG font or drawing", _USE_OUTLINES),
    (rb".*@font-face", "a style sheet", _DOWNLOAD),
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the font with git lfs pull."),
    (rb"\x89PNG|\xff\xd8\xff", "a picture", _USE_OUTLINES),
)
_WEB_SIGNATURES = (b"wOFF", b"wOF2")
_SIGNATURES = (b"\x00\x01\x00\x00", b"OTTO", b"true", b"ttcf", *_WEB_SIGNATURES)

_OUTLINE_TABLES = {"glyf", "CFF ", "CFF2"}
_PICTURE_TABLES = {
    "CBDT": "a colour bitmap font (CBDT)",
    "sbix": "a colour bitmap font (sbix)",
    "COLR": "a colour font (COLR)",
    "SVG ": "a colour font (SVG)",
    "EBDT": "a bitmap font",
    "bdat": "a bitmap font",
}


def open_face(path: Path) -> hb.Face:
    """The font in a file, or the first of a collection."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise StratypeError(f"Cannot read the font {path}: {error.strerror}.") from error
    if not data.startswith(_SIGNATURES):
        _refuse_other_files(path, data[:1024])

    damaged = f"{path} is damaged, or is not a TrueType or OpenType font. {_USE_OUTLINES}"
    if data.startswith(_WEB_SIGNATURES):
        try:
            data = _decompressed(data)
        except ImportError as error:
            raise StratypeError(f"Reading the WOFF2 font {path} needs Brotli: pip install brotli.") from error
        except Exception as error:  # zlib, Brotli and fontTools' decoders each raise errors of their own.
            raise StratypeError(damaged) from error
    try:
        tables = SFNTReader(BytesIO(data), fontNumber=0).tables
    except (TTLibError, AssertionError, struct.error) as error:
        raise StratypeError(damaged) from error

    face = hb.Face(data)
    kind = picture_kind(face)
    if kind and _OUTLINE_TABLES.isdisjoint(tables):
        raise StratypeError(f"{path} is {kind}, with no outlines to letter. {_USE_OUTLINES}")
    # HarfBuzz takes a table that it cannot read for an empty one, which would pass for missing characters.
    is_truncated = any(table.offset + table.length > len(data) for table in tables.values())
    if is_truncated or not face.glyph_count or not face.unicodes:
        raise StratypeError(damaged)
    return face


def picture_kind(face: hb.Face) -> str | None:
    """What to call a font that draws some of its characters as pictures, as emoji fonts do."""
    for tag, kind in _PICTURE_TABLES.items():
        if tag in face.table_tags:
            return kind
    return None


def _refuse_other_files(path: Path, beginning: bytes) -> None:
    for pattern, kind, advice in _OTHER_FILES:
        if re.match(pattern, beginning, re.DOTALL):
            raise StratypeError(f"{path} is {kind}. {advice}")


@functools.lru_cache(maxsize=2)
def _decompressed(web_font: bytes) -> bytes:
    """HarfBuzz cannot read WOFF. Placing a text opens its font many times, and WOFF2 takes seconds to unpack."""
    font = TTFont(BytesIO(web_font), recalcBBoxes=False, recalcTimestamp=False)
    font.flavor = None
    plain = BytesIO()
    font.save(plain)
    return plain.getvalue()
