"""How well a picture spells a text, wherever in it the text may be."""

from collections.abc import Sequence

from PIL import Image

from stratype.lettering.reading import folded, read_line, read_lines


def readings(picture: Image.Image) -> list[str]:
    """Each run of the lines that the detector finds, and the whole picture read as one line.

    The detector often misses a lone character that fills the picture, which the last reading catches.
    """
    lines = read_lines(picture)
    runs = [" ".join(lines[start:end]) for start in range(len(lines)) for end in range(start + 1, len(lines) + 1)]
    return [*runs, read_line(picture)]


def nearest(text: str, candidates: Sequence[str]) -> tuple[float, str]:
    """The least normalised edit distance from `text`, and the reading that has it."""
    return min((edit_distance(folded(text), folded(read)), read) for read in candidates)


def edit_distance(first: str, second: str) -> float:
    """Levenshtein's, divided by the longer length: 0 is a match, and 1 is nothing in common."""
    row = list(range(len(second) + 1))
    for index, letter in enumerate(first, 1):
        above, row = row, [index]
        for at, other in enumerate(second):
            row.append(min(above[at] + (letter != other), above[at + 1] + 1, row[at] + 1))
    return row[-1] / max(len(first), len(second), 1)
