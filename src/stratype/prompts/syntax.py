"""Reads a prompt: `<concepts>`, and A1111's `(emphasis)`, `[restraint]`, `(weights:1.3)`, `BREAK` and escapes."""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from stratype.concepts.names import NAME
from stratype.errors import StratypeError

MAX_CHARACTERS = 10_000
MAX_NESTING = 32
MAX_WEIGHT = 100
EMPHASIS = 1.1

_MENTION = re.compile(rf"<(?P<name>{NAME})>")
_SYNTAX = re.compile(
    rf"""\\(?P<escaped>[][()<>\\])
    | <(?P<name>{NAME})>
    | (?P<network><(?:lora|lyco|hypernet):)
    | (?P<break>\bBREAK\b)
    | (?P<schedule>\[[^][()|]*(?:\|[^][]*|:\s*[0-9]*\.?[0-9]+\s*)\])
    | (?P<open>[(\[])
    | :\s*(?P<weight>[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))\s*\)
    | (?P<close>[])])""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Words:
    text: str
    weight: float = 1.0


@dataclass(frozen=True)
class Mention:
    name: str
    weight: float = 1.0


Piece = Words | Mention
Span = tuple[int, int]


@dataclass(frozen=True)
class Prompt:
    source: str
    sections: tuple[tuple[Piece, ...], ...]
    """What lies between `BREAK`s."""

    @property
    def mentions(self) -> set[str]:
        return {piece.name for section in self.sections for piece in section if isinstance(piece, Mention)}


def parse(source: str, literal: Iterable[Span] = ()) -> Prompt:
    """Read `source`, apart from its `literal` spans. As in A1111, a bracket left open runs to the end."""
    check_text(source)
    groups = [_Group("")]
    for text, match in _scan(source, literal):
        group = groups[-1]
        group.items.append(Words(text))
        if match is None:
            break
        if match["open"]:
            groups.append(_Group(match["open"]))
            if len(groups) > MAX_NESTING + 1:
                raise StratypeError(f"The prompt nests brackets more than {MAX_NESTING} deep.")
        elif group.bracket + match[0][-1] in ("()", "[]") and (match["close"] or match["weight"]):
            groups.pop()
            groups[-1].items += group.weighted(match["weight"])
        else:
            group.items.append(_read_token(match))
    while len(groups) > 1:
        group = groups.pop()
        groups[-1].items += group.weighted()
    return Prompt(source, _sections(groups[0].items))


def parse_plain(source: str, names: Collection[str]) -> Prompt:
    """Read `source` as diffusers would, with no syntax but the mentions of the concepts in `names`."""
    check_text(source)
    pieces: list[Piece | None] = []
    for index, part in enumerate(_MENTION.split(source)):
        pieces.append(Words(part) if index % 2 == 0 else Mention(part) if part in names else Words(f"<{part}>"))
    return Prompt(source, _sections(pieces))


def check_text(source: str) -> None:
    if len(source) > MAX_CHARACTERS:
        raise StratypeError(f"A prompt may have {MAX_CHARACTERS:,} characters, and this one has {len(source):,}.")
    if re.search("[\0\ud800-\udfff]", source):
        raise StratypeError(f"The prompt {source[:60]!r} holds bytes that are not UTF-8 text.")


class _Group:
    """The contents of one pair of brackets. `None` is a `BREAK`."""

    def __init__(self, bracket: str) -> None:
        self.bracket = bracket
        self.items: list[Piece | None] = []

    def weighted(self, weight: str | None = None) -> list[Piece | None]:
        factor = float(weight) if weight else EMPHASIS if self.bracket == "(" else 1 / EMPHASIS
        items = [item and replace(item, weight=item.weight * factor) for item in self.items]
        if math.isinf(factor) or any(item and abs(item.weight) > MAX_WEIGHT for item in items):
            raise StratypeError(rf"A weight may be at most {MAX_WEIGHT}. Write \( and \) for ordinary brackets.")
        return items


def _scan(source: str, literal: Iterable[Span]) -> Iterator[tuple[str, re.Match[str] | None]]:
    """Each piece of syntax with the text before it, and last the text that is left."""
    masked = list(source)
    for start, end in literal:
        masked[start:end] = '"' * (end - start)
    position = 0
    for match in _SYNTAX.finditer("".join(masked)):
        yield source[position : match.start()], match
        position = match.end()
    yield source[position:], None


def _read_token(match: re.Match[str]) -> Piece | None:
    if match["network"]:
        raise StratypeError(f"'{match[0]}…>' is not read from prompts. Load a LoRA with --lora FILE:WEIGHT.")
    if match["schedule"]:
        raise StratypeError(
            f"A1111's prompt editing, as in {match[0]}, is not read. Change the prompt part-way with "
            r'--layer "all@0.5-1=PROMPT", or write \[ and \] for ordinary brackets.'
        )
    if match["name"]:
        return Mention(match["name"])
    return None if match["break"] else Words(match["escaped"] or match[0])


def _sections(items: Iterable[Piece | None]) -> tuple[tuple[Piece, ...], ...]:
    sections: list[list[Piece]] = [[]]
    for item in items:
        if item is None:
            sections.append([])
        elif not isinstance(item, Words) or item.text:
            sections[-1].append(item)
    return tuple(tuple(_joined(section)) for section in sections)


def _joined(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Join neighbouring words of one weight, so that they are tokenised as they were written."""
    for (kind, weight), run in groupby(pieces, lambda piece: (type(piece), piece.weight)):
        if kind is Words:
            yield Words("".join(piece.text for piece in run if isinstance(piece, Words)), weight)
        else:
            yield from run
