"""Shapes a text with HarfBuzz, and takes its outlines from a TrueType or CFF font as quadratic curves."""

import math
import unicodedata
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import pathops
import uharfbuzz as hb
from fontTools.pens.cu2quPen import Cu2QuPen
from fontTools.pens.transformPen import TransformPen

from stratype.errors import StratypeError
from stratype.glyphs.directions import runs_leftwards, visual_runs
from stratype.glyphs.font_files import open_face, picture_kind
from stratype.glyphs.outlines import Glyphs, Outline, Points

BUNDLED_FONT = Path(__file__).parent / "fonts" / "DejaVuSans-Bold.ttf"
MAX_CHARACTERS = 500

_UNITS = 2048  # To the em. HarfBuzz positions glyphs in whole units.
_LINE_GAP = 0.2  # The least room between the ink of one line and that of the next, in ems.
_FEATURES = {"liga": False}  # "fi" stays two characters. The ligatures that a script demands are another feature.


def shape_text(text: str, font: Path | None = None, *, aspect: float | None = None) -> Glyphs:
    """Sets `text` in centred lines, measured in ems.

    Lines break at its newlines. If it has none, and `aspect` gives a box's width over its height, they break at the
    spaces that let the text be largest in that box.
    """
    if len(text) > MAX_CHARACTERS:
        raise StratypeError(f"A text to letter may have up to {MAX_CHARACTERS} characters, not {len(text)}.")
    typeface = _Typeface(font or BUNDLED_FONT)
    lines = [" ".join(line.split()) for line in unicodedata.normalize("NFC", text).strip().splitlines()]
    directions = [runs_leftwards(line) for line in lines]
    if aspect is not None and len(lines) == 1 and " " in lines[0]:
        lines = _wrap(lines[0].split(), typeface, aspect)
        directions *= len(lines)
    rows = [row for row in map(typeface.set_line, lines, directions) if row is not None]
    if not rows:
        raise StratypeError(f"The text {text!r} has nothing to draw.")

    bounds = np.array([row.outline.bounds for row in rows])
    pitch = (bounds[:-1, 3] - bounds[1:, 1]).max(initial=0) + _LINE_GAP
    outlines = [
        outline.transformed(np.eye(2), np.array([-bounds[index, ::2].mean(), index * pitch]))
        for index, row in enumerate(rows)
        for outline in row.outlines
    ]
    return Glyphs("\n".join(lines), tuple(character for row in rows for character in row.characters), tuple(outlines))


def check_font(path: Path) -> None:
    open_face(path)


class _Typeface:
    """A font file, open for shaping."""

    def __init__(self, path: Path) -> None:
        face = open_face(path)
        self.picture_kind = picture_kind(face)
        self.name = path.name
        self.font = hb.Font(face)
        self.font.scale = (_UNITS, _UNITS)

    def width(self, line: str) -> float:
        """How far the pen moves over `line`, in ems."""
        return float(sum(position.x_advance for _, position in self._shape(line, leftwards=False)) / _UNITS)

    def set_line(self, line: str, leftwards: bool) -> Glyphs | None:
        """The line's outlines on a baseline at zero, if it has any."""
        paths: dict[int, pathops.Path] = {}
        x = 0
        for glyph, position in self._shape(line, leftwards):
            pen = paths.setdefault(glyph.cluster, pathops.Path()).getPen()
            place = (1, 0, 0, -1, x + position.x_offset, -position.y_offset)
            self.font.draw_glyph_with_pen(glyph.codepoint, TransformPen(Cu2QuPen(pen, max_err=_UNITS / 500), place))
            x += position.x_advance

        characters, outlines = [], []
        for start, end in pairwise([*sorted(paths), len(line)]):
            character = line[start:end]
            if contours := tuple(_contours(paths[start])):
                characters.append(character)
                outlines.append(Outline(contours))
            elif unicodedata.category(character[0])[0] in "LNPS":
                cause = f"It is {self.picture_kind}." if self.picture_kind else "It leaves that character blank."
                raise StratypeError(f"The font {self.name} has no outline for {character!r}. {cause} Choose another.")
        return Glyphs(line, tuple(characters), tuple(outlines)) if outlines else None

    def _shape(self, line: str, leftwards: bool) -> Iterator[tuple[hb.GlyphInfo, hb.GlyphPosition]]:
        """The line's glyphs from left to right. Each one's cluster is the index of its character."""
        codepoints = [ord(character) for character in line]
        for run in visual_runs(line, leftwards):
            buffer = hb.Buffer()
            buffer.add_codepoints(codepoints, run.start, run.end - run.start)
            buffer.direction = "rtl" if run.level % 2 else "ltr"
            buffer.language = "und"  # Otherwise the machine's locale would choose between regional forms.
            buffer.guess_segment_properties()
            hb.shape(self.font, buffer, _FEATURES)
            for glyph, position in zip(buffer.glyph_infos, buffer.glyph_positions, strict=True):
                if glyph.codepoint == 0:
                    lacking = min(line[glyph.cluster :], key=lambda c: bool(self.font.get_nominal_glyph(ord(c))))
                    label = f"U+{ord(lacking):04X} {unicodedata.name(lacking, '')}".strip()
                    font = f"{self.name}, {self.picture_kind}," if self.picture_kind else self.name
                    raise StratypeError(f"The font {font} lacks {lacking!r} ({label}). Choose a font that has it.")
                yield glyph, position


def _contours(path: pathops.Path) -> Iterator[Points]:
    """The path's contours without their overlaps, in ems, in the form that `Outline` holds."""
    path.simplify(fix_winding=True)
    for contour in path.contours:
        points: list[Points] = []
        for verb, given in contour:
            reached = list(np.array(given) / _UNITS) if given else points[:1]  # Closing is a line to the start.
            if verb != pathops.PathVerb.MOVE and len(reached) == 1:
                if np.array_equal(points[-1], reached[0]):
                    continue
                points.append((points[-1] + reached[0]) / 2)
            points += reached
        yield np.array(points[:-1])


def _wrap(words: list[str], typeface: _Typeface, aspect: float) -> list[str]:
    """Breaks words into the lines that need the smallest box of the given aspect."""
    space, widths = typeface.width(" "), [typeface.width(word) for word in words]

    def fill(limit: float) -> list[str]:
        lines: list[str] = []
        used = math.inf
        for word, width in zip(words, widths, strict=True):
            used += space + width
            if used <= limit + 1e-6:
                lines[-1] += f" {word}"
            else:
                lines.append(word)
                used = width
        return lines

    # A best breaking has a longest line, so it is enough to try the width of each row of words as the limit.
    edges = np.cumsum([0, *(width + space for width in widths)])
    limits = np.unique(edges[:, None] - edges - space)
    limits = limits[limits >= max(widths) - 1e-6]
    return fill(min(limits, key=lambda limit: max(limit / aspect, len(fill(limit)) - _LINE_GAP)))
