"""Orders a line that mixes writing directions or scripts, since HarfBuzz shapes only one of each at a time.

This is the implicit part of Unicode's bidirectional algorithm (UAX #9), whose rules the comments name. Explicit
embeddings and isolates are ignored.
"""

import re
import unicodedata
from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import NamedTuple

from fontTools.unicodedata import script

# One letter for each class, so that the rules can be regular expressions. Any other class is neutral, "_".
_CLASSES = {"L": "L", "R": "R", "AL": "A", "EN": "1", "AN": "9", "ES": "+", "ET": "%", "CS": ",", "NSM": "~", "BN": "~"}
_BRACKETS = {"(": ")", "[": "]", "{": "}"}


class Run(NamedTuple):
    """A stretch of a line in one script and direction. An odd level runs from right to left."""

    start: int
    end: int
    level: int


def runs_leftwards(paragraph: str) -> bool:
    """Whether a paragraph is read from right to left, which its first letter decides (P2)."""
    return re.match("[^L]*[RA]", _classify(paragraph)) is not None


def visual_runs(line: str, leftwards: bool) -> list[Run]:
    """The line's runs from left to right, given its paragraph's direction."""
    scripts: Iterator[str] = accumulate(
        map(script, line), lambda last, this: last if this in ("Zyyy", "Zinh") else this
    )
    runs: list[Run] = []
    for (level, _), members in groupby(zip(_levels(line, "R" if leftwards else "L"), scripts, strict=True)):
        start = runs[-1].end if runs else 0
        runs.append(Run(start, start + len(list(members)), level))
    return _reverse_from(1, _reverse_from(2, runs))


def _reverse_from(level: int, runs: list[Run]) -> list[Run]:
    """L2: reverses each row of runs that are at `level` or deeper."""
    rows = groupby(runs, lambda run: run.level >= level)
    return [run for deep, row in rows for run in (reversed(list(row)) if deep else row)]


def _classify(text: str) -> str:
    return "".join(_CLASSES.get(unicodedata.bidirectional(character), "_") for character in text)


def _levels(line: str, base: str) -> list[int]:
    kinds = _resolve_numbers(base + _classify(line)) + base
    sides = _resolve_brackets(f" {line} ", re.sub("[19]", "R", kinds), base)
    sides = re.sub(r"(?<=(.))_+(?=(.))", lambda m: (m[1] if m[1] == m[2] else base) * len(m[0]), sides)  # N1, N2
    levels = {"L": 0 if base == "L" else 2, "R": 1}
    return [2 if kind in "19" else levels[side] for kind, side in zip(kinds, sides, strict=True)][1:-1]  # I1, I2


def _resolve_numbers(kinds: str) -> str:
    kinds = re.sub("([^~])~+", lambda m: m[1] * len(m[0]), kinds)  # W1
    kinds = re.sub("A[^LR]*", lambda m: m[0].replace("1", "9").replace("A", "R"), kinds)  # W2, W3
    kinds = re.sub("(?<=9),(?=9)", "9", re.sub("(?<=1)[+,](?=1)", "1", kinds))  # W4
    kinds = re.sub("[%1]+", lambda m: "1" * len(m[0]) if "1" in m[0] else m[0], kinds)  # W5
    return re.sub("L[^R]*", lambda m: m[0].replace("1", "L"), re.sub("[+,%]", "_", kinds))  # W6, W7


def _resolve_brackets(line: str, sides: str, base: str) -> str:
    """N0: both brackets of a pair take one direction, so that they face each other."""
    pairs, opened = [], []
    for index, character in enumerate(line):
        if character in _BRACKETS:
            opened.append(index)
        elif opened and character == _BRACKETS[line[opened[-1]]]:
            pairs.append((opened.pop(), index))
    for start, end in sorted(pairs):
        if inside := sides[start:end].strip("_"):
            side = base if base in inside else sides[:start].rstrip("_")[-1]
            sides = sides[:start] + side + sides[start + 1 : end] + side + sides[end + 1 :]
    return sides
