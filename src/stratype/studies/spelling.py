"""How well a picture spells a text, wherever in it the text may be."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from PIL import Image

from stratype.lettering.reading import folded, read_line, read_lines


class Match(NamedTuple):
    distance: float
    """The normalised edit distance between the text and the reading."""
    reading: str


class _Reading(NamedTuple):
    words: str
    lines: frozenset[int]
    """Which of the detector's lines it takes up."""


def readings(picture: Image.Image) -> list[str]:
    """Each run of the lines that the detector finds, and the whole picture read as one line.

    The detector often misses a lone character that fills the picture, which the last reading catches.
    """
    return [reading.words for reading in _read(picture)]


def nearest(text: str, candidates: Sequence[str]) -> Match:
    """The candidate that is the fewest edits from `text`."""
    return min(Match(edit_distance(folded(text), folded(candidate)), candidate) for candidate in candidates)


def match_texts(texts: Sequence[str], picture: Image.Image) -> list[Match]:
    """The nearest reading of each text. A text that is listed twice has to be in the picture twice."""
    found = _read(picture)
    matches = {text: _match_copies(text, copies, found) for text, copies in Counter(texts).items()}
    return [matches[text].pop(0) for text in texts]


def edit_distance(first: str, second: str) -> float:
    """The Levenshtein distance, divided by the longer length: 0 is a match, and 1 is nothing in common."""
    row = list(range(len(second) + 1))
    for row_number, letter in enumerate(first, 1):
        above = row
        row = [row_number]
        for column, other_letter in enumerate(second):
            substitution = above[column] + (0 if letter == other_letter else 1)
            deletion = above[column + 1] + 1
            insertion = row[column] + 1
            row.append(min(substitution, deletion, insertion))
    return row[-1] / max(len(first), len(second), 1)


def _read(picture: Image.Image) -> list[_Reading]:
    lines = read_lines(picture)
    found = []
    for start, end in combinations(range(len(lines) + 1), 2):
        found.append(_Reading(" ".join(lines[start:end]), frozenset(range(start, end))))
    every_line = frozenset(range(max(len(lines), 1)))
    return [*found, _Reading(read_line(picture), every_line)]


def _match_copies(text: str, copies: int, found: Sequence[_Reading]) -> list[Match]:
    """Each copy takes lines that no other has taken, unless they fit better side by side in one reading."""
    apart = []
    free = list(found)
    for _ in range(copies):
        if not free:
            apart.append(Match(1.0, ""))
            continue
        match = nearest(text, [reading.words for reading in free])
        taken = next(reading.lines for reading in free if reading.words == match.reading)
        free = [reading for reading in free if reading.lines.isdisjoint(taken)]
        apart.append(match)

    together = nearest(" ".join([text] * copies), [reading.words for reading in found])
    if together.distance < fmean(match.distance for match in apart):
        return [together] * copies
    return apart
