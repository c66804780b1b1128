"""Orders a line that mixes writing directions or scripts, since HarfBuzz shapes only one of each at a time.

This is the implicit part of Unicode's bidirectional algorithm (UAX #9), whose rules the comments name. Explicit
embeddings and isolates are ignored.
"""

import re
import unicodedata
from itertools import groupby
from typing import NamedTuple

from fontTools.unicodedata import script

# One symbol for each bidirectional class, so that the rules can be regular expressions. Any other class is neutral.
_CLASS_SYMBOLS = {
    "L": "L",  # A left-to-right letter.
    "R": "R",  # A right-to-left letter.
    "AL": "A",  # An Arabic letter.
    "EN": "1",  # A European digit.
    "AN": "9",  # An Arabic digit.
    "ES": "+",  # A plus or minus sign.
    "ET": "%",  # A unit or a currency sign.
    "CS": ",",  # A separator within a number.
    "NSM": "~",  # A combining mark.
    "BN": "~",  # An invisible control character.
}
_NEUTRAL = "_"
_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_SHARED_SCRIPTS = ("Zyyy", "Zinh")  # Unicode's Common and Inherited, such as spaces and accents.


class Run(NamedTuple):
    """A stretch of a line in one script and direction. An odd embedding level runs from right to left."""

    start: int
    end: int
    embedding_level: int


def is_right_to_left(paragraph: str) -> bool:
    """P2: a paragraph has the direction of its first letter."""
    return re.match("[^L]*[RA]", _classify(paragraph)) is not None


def visual_runs(line: str, right_to_left: bool) -> list[Run]:
    """The line's runs from left to right, given its paragraph's direction."""
    levels = _embedding_levels(line, base="R" if right_to_left else "L")
    runs = []
    start = 0
    for (level, _), characters in groupby(zip(levels, _scripts(line), strict=True)):
        end = start + len(list(characters))
        runs.append(Run(start, end, level))
        start = end
    for level in (2, 1):
        runs = _reverse_from(level, runs)
    return runs


def _scripts(line: str) -> list[str]:
    """Each character's script. One that scripts share takes the script of the character before it."""
    scripts: list[str] = []
    for character in line:
        name = script(character)
        scripts.append(scripts[-1] if scripts and name in _SHARED_SCRIPTS else name)
    return scripts


def _reverse_from(level: int, runs: list[Run]) -> list[Run]:
    """L2: reverses each sequence of runs that are at `level` or higher."""
    reordered: list[Run] = []
    for is_reversed, group in groupby(runs, lambda run: run.embedding_level >= level):
        sequence = list(group)
        reordered += reversed(sequence) if is_reversed else sequence
    return reordered


def _classify(text: str) -> str:
    return "".join(_CLASS_SYMBOLS.get(unicodedata.bidirectional(character), _NEUTRAL) for character in text)


def _embedding_levels(line: str, base: str) -> list[int]:
    """`base` is the paragraph's direction, L or R. The rules see it beyond each end of the line."""
    classes = _resolve_weak_classes(base + _classify(line)) + base
    directions = re.sub("[19]", "R", classes)  # Numbers act on neutrals as right-to-left letters do.
    directions = _resolve_brackets(f" {line} ", directions, base)
    directions = _resolve_neutrals(directions, base)

    levels = []
    for symbol, direction in zip(classes[1:-1], directions[1:-1], strict=True):  # I1 and I2.
        if symbol in "19":
            levels.append(2)
        elif direction == "R":
            levels.append(1)
        else:
            levels.append(0 if base == "L" else 2)
    return levels


def _resolve_weak_classes(classes: str) -> str:
    # W1: a mark takes the class of what it follows.
    classes = re.sub("([^~])~+", lambda match: match[1] * len(match[0]), classes)
    # W2, W3: digits after an Arabic letter are Arabic, and that letter is right-to-left.
    classes = re.sub("A[^LR]*", lambda match: match[0].replace("1", "9").replace("A", "R"), classes)
    # W4: one separator between two digits is part of the number.
    classes = re.sub("(?<=1)[+,](?=1)", "1", classes)
    classes = re.sub("(?<=9),(?=9)", "9", classes)
    # W5: so are the units beside a European number.
    classes = re.sub("[%1]+", lambda match: "1" * len(match[0]) if "1" in match[0] else match[0], classes)
    # W6: other separators and units are neutral.
    classes = re.sub("[+,%]", _NEUTRAL, classes)
    # W7: European digits after a left-to-right letter are left-to-right.
    return re.sub("L[^R]*", lambda match: match[0].replace("1", "L"), classes)


def _resolve_brackets(line: str, directions: str, base: str) -> str:
    """N0: both brackets of a pair take one direction, so that they face each other."""
    for start, end in _bracket_pairs(line):
        inside = directions[start:end].strip(_NEUTRAL)
        if inside:
            preceding = directions[:start].rstrip(_NEUTRAL)[-1]
            direction = base if base in inside else preceding
            between = directions[start + 1 : end]
            directions = directions[:start] + direction + between + direction + directions[end + 1 :]
    return directions


def _bracket_pairs(line: str) -> list[tuple[int, int]]:
    pairs = []
    open_brackets = []
    for index, character in enumerate(line):
        if character in _BRACKETS:
            open_brackets.append(index)
        elif open_brackets and character == _BRACKETS[line[open_brackets[-1]]]:
            pairs.append((open_brackets.pop(), index))
    return sorted(pairs)


def _resolve_neutrals(directions: str, base: str) -> str:
    """N1, N2: neutrals take the direction of their neighbours if those agree, and otherwise the paragraph's."""

    def resolve(match: re.Match[str]) -> str:
        before, after = match.groups()
        direction = before if before == after else base
        return direction * len(match[0])

    return re.sub(f"(?<=(.)){_NEUTRAL}+(?=(.))", resolve, directions)
