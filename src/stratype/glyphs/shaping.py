"""Shapes a text with HarfBuzz, and takes its outlines from a TrueType or CFF font as quadratic curves."""

import functools
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import pathops
import uharfbuzz as hb
from fontTools.pens.cu2quPen import Cu2QuPen
from fontTools.pens.transformPen import TransformPen

from stratype.errors import StratypeError
from stratype.glyphs.directions import is_right_to_left, visual_runs
from stratype.glyphs.font_files import open_face, picture_kind
from stratype.glyphs.line_breaks import wrap
from stratype.glyphs.outlines import Glyphs, Outline, Points

BUNDLED_FONT = Path(__file__).parent / "fonts" / "DejaVuSans-Bold.ttf"
MAX_CHARACTERS = 500

_UNITS_PER_EM = 2048  # HarfBuzz positions glyphs in whole units.
_CURVE_TOLERANCE = _UNITS_PER_EM / 500  # How far quadratic curves may stray from the cubic one that they replace.
_LINE_GAP = 0.2  # The least room between the ink of one line and that of the next, in ems.
_FEATURES = {"liga": False}  # "fi" stays two characters. The ligatures that a script demands are another feature.
_VISIBLE_CATEGORIES = ("L", "N", "P", "S")  # Unicode's letters, numbers, punctuation and symbols.


def shape_text(text: str, font: Path | None = None, *, aspect: float | None = None) -> Glyphs:
    """Sets `text` in centred lines, measured in ems.

    Lines break at its newlines. If it has none, and `aspect` gives a box's width over its height, they break between
    the words that let the text be largest in that box.
    """
    if len(text) > MAX_CHARACTERS:
        raise StratypeError(f"A text to letter may have up to {MAX_CHARACTERS} characters, not {len(text)}.")
    font = font or BUNDLED_FONT
    typeface = _bundled_typeface(font) if font.parent == BUNDLED_FONT.parent else _Typeface(font)
    composed = unicodedata.normalize("NFC", text).strip()
    paragraphs = [" ".join(paragraph.split()) for paragraph in composed.splitlines()]

    lines = []
    rows = []
    for paragraph in paragraphs:
        paragraph_lines = [paragraph]
        if aspect is not None and len(paragraphs) == 1:
            paragraph_lines = wrap(paragraph, typeface.width, aspect, _LINE_GAP)
        for line in paragraph_lines:
            lines.append(line)
            row = typeface.set_line(line, is_right_to_left(paragraph))
            if row.outlines:
                rows.append(row)
    if not rows:
        raise StratypeError(f"The text {text!r} has nothing to draw.")
    return _stacked("\n".join(lines), rows)


def check_font(path: Path) -> None:
    open_face(path)


def _stacked(text: str, rows: Sequence[Glyphs]) -> Glyphs:
    """The rows, centred one under another, with their baselines evenly spaced."""
    lefts, tops, rights, bottoms = np.array([row.outline.bounds for row in rows]).T
    centres = (lefts + rights) / 2
    line_height = (bottoms[:-1] - tops[1:]).max(initial=0) + _LINE_GAP

    characters: list[str] = []
    outlines: list[Outline] = []
    for index, row in enumerate(rows):
        shift = np.array([-centres[index], index * line_height])
        characters += row.characters
        outlines += row.transformed(np.eye(2), shift).outlines
    return Glyphs(text, tuple(characters), tuple(outlines))


class _Typeface:
    """A font file, open for shaping."""

    def __init__(self, path: Path) -> None:
        face = open_face(path)
        self.picture_kind = picture_kind(face)
        self.name = path.name
        self.font = hb.Font(face)
        self.font.scale = (_UNITS_PER_EM, _UNITS_PER_EM)
        self.set_line = functools.lru_cache(maxsize=64)(self._set_line)

    def width(self, line: str) -> float:
        """How far the pen advances over `line`, in ems."""
        advances = [position.x_advance for _, position in self._shape(line, right_to_left=False)]
        return float(sum(advances) / _UNITS_PER_EM)

    def _set_line(self, line: str, right_to_left: bool) -> Glyphs:
        """The line's outlines on a baseline at zero. A blank line has none."""
        paths = self._paths_by_cluster(line, right_to_left)
        characters = []
        outlines = []
        for start, end in pairwise([*sorted(paths), len(line)]):
            character = line[start:end]
            contours = tuple(_contours(paths[start]))
            if contours:
                characters.append(character)
                outlines.append(Outline(contours))
            elif unicodedata.category(character[0]).startswith(_VISIBLE_CATEGORIES):
                cause = f"It is {self.picture_kind}." if self.picture_kind else "It leaves that character blank."
                raise StratypeError(f"The font {self.name} has no outline for {character!r}. {cause} Choose another.")
        return Glyphs(line, tuple(characters), tuple(outlines))

    def _paths_by_cluster(self, line: str, right_to_left: bool) -> dict[int, pathops.Path]:
        """A path for each character, by its index in the line. A letter and its accents share one."""
        paths: dict[int, pathops.Path] = {}
        x = 0
        for glyph, position in self._shape(line, right_to_left):
            path = paths.setdefault(glyph.cluster, pathops.Path())
            quadratic_pen = Cu2QuPen(path.getPen(), max_err=_CURVE_TOLERANCE)
            transform = (1, 0, 0, -1, x + position.x_offset, -position.y_offset)  # A font's y points up.
            self.font.draw_glyph_with_pen(glyph.codepoint, TransformPen(quadratic_pen, transform))
            x += position.x_advance
        return paths

    def _shape(self, line: str, right_to_left: bool) -> Iterator[tuple[hb.GlyphInfo, hb.GlyphPosition]]:
        """The line's glyphs from left to right. Each one's cluster is the index of its character."""
        codepoints = [ord(character) for character in line]
        for run in visual_runs(line, right_to_left):
            buffer = hb.Buffer()
            buffer.add_codepoints(codepoints, run.start, run.end - run.start)
            buffer.direction = "rtl" if run.embedding_level % 2 else "ltr"
            buffer.language = "und"  # Otherwise the machine's locale would choose between regional forms.
            buffer.guess_segment_properties()
            hb.shape(self.font, buffer, _FEATURES)
            for glyph, position in zip(buffer.glyph_infos, buffer.glyph_positions, strict=True):
                if glyph.codepoint == 0:  # Glyph 0 stands for a missing one.
                    raise self._missing_character_error(line[glyph.cluster :])
                yield glyph, position

    def _missing_character_error(self, text: str) -> StratypeError:
        """Names the first character of `text` that the font lacks, which may be an accent on its first letter."""
        lacking = [character for character in text if not self.font.get_nominal_glyph(ord(character))]
        character = lacking[0] if lacking else text[0]
        label = f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip()
        font = f"{self.name}, {self.picture_kind}," if self.picture_kind else self.name
        return StratypeError(f"The font {font} lacks {character!r} ({label}). Choose a font that has it.")


@functools.cache
def _bundled_typeface(path: Path) -> _Typeface:
    """Placing a text shapes it many times. A user's font is opened afresh, since its file may have changed."""
    return _Typeface(path)


def _contours(path: pathops.Path) -> Iterator[Points]:
    """The path's contours without their overlaps, in ems, in the form that `Outline` holds."""
    path.simplify(fix_winding=True)
    for contour in path.contours:
        points: list[Points] = []
        for verb, coordinates in contour:
            is_closing = verb == pathops.PathVerb.CLOSE
            new_points = [points[0]] if is_closing else list(np.array(coordinates) / _UNITS_PER_EM)
            if is_closing or verb == pathops.PathVerb.LINE:
                [end] = new_points
                if np.array_equal(points[-1], end):
                    continue
                points.append((points[-1] + end) / 2)  # A line's control point is its middle.
            points += new_points
        yield np.array(points[:-1])  # The last point repeats the first.
