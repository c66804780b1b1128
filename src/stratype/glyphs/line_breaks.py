"""Breaks a paragraph into lines: at its spaces, and between the words of scripts that are written without them."""

import math
import unicodedata
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from icu4py.breakers import LineBreaker

# ICU's phrase rules keep a Chinese, Japanese or Korean word whole, which suits a sign better than breaking anywhere.
# They belong to its Japanese locale. Thai and its neighbours are broken by their own dictionaries in every locale.
_RULES = "ja@lb=strict;lw=phrase"
_UNSPACED_SCRIPTS = ("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "HALFWIDTH KATAKANA")
_TOLERANCE = 1e-6


def segments(paragraph: str) -> list[str]:
    """The pieces that a line may end with. Each keeps the space that follows it, so that they join to `paragraph`."""
    pieces = []
    for word in paragraph.split():
        pieces += _word_segments(word)
        pieces[-1] += " "
    if pieces:
        pieces[-1] = pieces[-1].rstrip()
    return pieces


def wrap(paragraph: str, width_of: Callable[[str], float], aspect: float, line_gap: float) -> list[str]:
    """The lines that need the smallest box of the given aspect. Widths are in ems, and a line is one em high."""
    pieces = segments(paragraph)
    if len(pieces) < 2:
        return [paragraph]
    space_width = width_of(" ")
    widths = np.array([width_of(piece.rstrip()) for piece in pieces])
    spaces = np.array([space_width if piece.endswith(" ") else 0 for piece in pieces])
    ends = np.cumsum(widths + spaces) - spaces
    starts = ends - widths

    def greedy_lines(max_width: float) -> list[str]:
        lines: list[str] = []
        line_start = -math.inf
        for piece, start, end in zip(pieces, starts, ends, strict=True):
            if end - line_start <= max_width + _TOLERANCE:
                lines[-1] += piece
            else:
                lines.append(piece)
                line_start = start
        return [line.rstrip() for line in lines]

    def text_height(max_width: float) -> float:
        return len(greedy_lines(max_width)) - line_gap

    def box_height(max_width: float) -> float:
        return max(max_width / aspect, text_height(max_width))

    # The longest line of the best breaking is a run of consecutive pieces, so only the widths of such runs are tried.
    run_widths = np.unique(ends[:, None] - starts)
    candidates = run_widths[run_widths >= widths.max() - _TOLERANCE].tolist()
    # Longer lines make the text wider and lower. The best lies on one side or the other of where it fits the aspect.
    first_wide = bisect_left(candidates, True, key=lambda width: width / aspect >= text_height(width))
    lowest_tall_height = text_height(candidates[max(first_wide - 1, 0)])
    first_as_low = bisect_left(candidates, True, key=lambda width: text_height(width) <= lowest_tall_height)
    finalists = [candidates[first_as_low], *candidates[first_wide : first_wide + 1]]
    return greedy_lines(min(finalists, key=box_height))


def _word_segments(word: str) -> list[str]:
    """ICU would also break `24/7` and `drive-in`. A word in a script that has spaces stays whole."""
    encodable = word.encode(errors="replace").decode()  # ICU takes no lone surrogate.
    pieces: list[str] = []
    start = 0
    for piece in LineBreaker(encodable, _RULES):
        end = start + len(piece)
        if not pieces or _is_unspaced(word[start - 1]) or _is_unspaced(word[start]):
            pieces.append("")
        pieces[-1] += word[start:end]
        start = end
    return pieces


def _is_unspaced(character: str) -> bool:
    is_wide = unicodedata.east_asian_width(character) in ("W", "F")
    return is_wide or unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)
