"""Reads a prompt: `<concepts>`, and A1111's `(emphasis)`, `[restraint]`, `(weights:1.3)`, `BREAK` and escapes."""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import groupby

from stratype.concepts.names import NAME, normalise_name
from stratype.core.prompts import Mention, Piece, Prompt, Words
from stratype.errors import StratypeError, option
from stratype.prompts.foreign import excerpt, notes_on_foreign_syntax, refuse_foreign_syntax, without_advice

MAX_CHARACTERS = 10_000
MAX_NESTING = 32
MAX_WEIGHT = 100
EMPHASIS = 1.1

_MENTION = re.compile(rf"<(?P<name>{NAME})>")
_SYNTAX = re.compile(
    rf"""\\(?P<escaped>[][()<>{{}}:;,=|_（）［］：；，｜｛｝\\])
    | <(?P<name>{NAME})>
    | (?<!\w)(?i:embedding):(?:[\w.-]++[/\\](?=\w))*+(?P<embedding>{NAME})(?<![.-])
    | (?P<break>\bBREAK\b)
    | (?P<bar>\|)
    | (?P<open>[(\[（［])
    | (?:(?P<separator>[:;,=])(?P<number>[\s+-]*+[.,]?[0-9][0-9.,\s]{{0,400}}+))?(?P<close>[])）］])""",
    re.VERBOSE,
)
_EMBEDDING_SUFFIX = re.compile(r"\.(pt|bin|safetensors)$", re.IGNORECASE)
_ASCII = str.maketrans("：；，．。｜｛｝０１２３４５６７８９−", ":;,..|{}0123456789-")
"""What Chinese and Japanese keyboards type. Brackets are not here: full-width ones are also ordinary punctuation."""

_A1111_WEIGHT = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)")
_DECIMAL_WEIGHT = re.compile(r"[+-]?([0-9]?\.[0-9]+|[0-9],[0-9]{1,2}|0,[0-9]+)")

Span = tuple[int, int]


def parse(source: str, literal: Iterable[Span] = (), prose_for: str | None = None) -> Prompt:
    """Read `source`, apart from its `literal` spans. As in A1111, a bracket left open runs to the end.

    `prose_for` is the title of a model that reads plain sentences. To it a bracket is punctuation, and whatever can
    only be a weight, a `BREAK` or a concept is refused.
    """
    check_text(source)
    masked = with_spans_masked(source.translate(_ASCII), literal)
    groups = [_Group("", 0)]
    understood: list[Span] = []
    position = 0
    for match in _SYNTAX.finditer(masked):
        groups[-1].items.append(Words(source[position : match.start()]))
        position = match.end()
        if prose_for:
            _refuse_in_prose(groups[-1], match, source, prose_for)
        if match["open"]:
            groups.append(_Group(match["open"], match.start(), in_prose=bool(prose_for)))
            if len(groups) > MAX_NESTING + 1:
                raise StratypeError(f"The prompt nests brackets more than {MAX_NESTING} deep.")
        elif match["close"]:
            if _close_bracket(groups, match, source):
                understood.append((match.start(), match.start("close")))
        else:
            groups[-1].has_bar |= bool(match["bar"])
            groups[-1].items.append(_read_token(match, source))
            if match["escaped"]:
                understood.append(match.span())
            elif match["name"]:
                understood.append(match.span("name"))
    groups[-1].items.append(Words(source[position:]))
    while len(groups) > 1:
        group = groups.pop()
        groups[-1].items += group.as_text("") if group.is_punctuation else group.weighted()
    unread = with_spans_masked(masked, understood)
    refuse_foreign_syntax(source, unread)
    notes = notes_on_foreign_syntax(source, unread)
    return Prompt(source, _sections(groups[0].items), tuple(without_advice(notes) if prose_for else notes))


def parse_plain(source: str, names: Collection[str]) -> Prompt:
    """Read `source` as diffusers would, with no syntax but the mentions of the concepts in `names`."""
    check_text(source)
    known = {normalise_name(name): name for name in names}
    pieces: list[Piece | None] = []
    for index, part in enumerate(_MENTION.split(source)):
        if index % 2 == 0:
            pieces.append(Words(part))
        elif normalise_name(part) in known:
            pieces.append(Mention(known[normalise_name(part)]))
        else:
            pieces.append(Words(f"<{part}>"))
    return Prompt(source, _sections(pieces))


def check_text(source: str) -> None:
    if len(source) > MAX_CHARACTERS:
        raise StratypeError(f"A prompt may have {MAX_CHARACTERS:,} characters, and this one has {len(source):,}.")
    if re.search("[\0\ud800-\udfff]", source):
        raise StratypeError(f"The prompt {source[:60]!r} holds bytes that are not UTF-8 text.")


class _Group:
    """The contents of one pair of brackets. `None` is a `BREAK`."""

    def __init__(self, bracket: str, start: int, in_prose: bool = False) -> None:
        self.bracket = bracket
        self.start = start
        self.round = bracket in ("(", "（")
        self.square = bracket in ("[", "［")
        self.is_punctuation = in_prose or bracket in ("（", "［")
        """Whether it is ordinary text, unless it ends in a weight."""
        self.has_bar = False
        self.items: list[Piece | None] = []

    def weighted(self, factor: float | None = None) -> list[Piece | None]:
        if factor is None:
            factor = EMPHASIS if self.round else 1 / EMPHASIS
        items = [None if item is None else replace(item, weight=item.weight * factor) for item in self.items]
        if math.isinf(factor) or any(item and abs(item.weight) > MAX_WEIGHT for item in items):
            raise StratypeError(rf"A weight may be at most {MAX_WEIGHT}. Write \( and \) for ordinary brackets.")
        return items

    def as_text(self, ending: str) -> list[Piece | None]:
        return [Words(self.bracket), *self.items, Words(ending)]


def with_spans_masked(text: str, spans: Iterable[Span]) -> str:
    """The text with quote marks, which are never syntax, in place of the spans."""
    characters = list(text)
    for start, end in spans:
        characters[start:end] = '"' * (end - start)
    return "".join(characters)


def _refuse_in_prose(group: _Group, match: re.Match[str], source: str, model: str) -> None:
    """`group` is the innermost that is open at `match`."""
    closes_round = group.round and match["close"] in (")", "）")
    is_doubled = closes_round and group.start > 0 and source[group.start - 1] + source[match.end() :][:1] == "()"
    if is_doubled:
        written = excerpt(source, group.start - 1, match.end() + 1)
    elif closes_round and _read_weight(group, match, source) is not None:
        written = excerpt(source, group.start, match.end())
    elif match["break"] or match["name"] or match["embedding"]:
        written = excerpt(source, *match.span())
    else:
        return
    raise StratypeError(
        f"{written} means nothing to {model}, whose text encoder reads plain sentences with no weights, BREAK or "
        f"concepts: say it in words, or give {option('plain')} to pass it on as it is."
    )


def _read_token(match: re.Match[str], source: str) -> Piece | None:
    if match["name"]:
        return Mention(normalise_name(match["name"]))
    if match["embedding"]:  # ComfyUI names the file.
        return Mention(normalise_name(_EMBEDDING_SUFFIX.sub("", match["embedding"])))
    if match["break"]:
        return None
    return Words(source[match.end() - 1])


def _close_bracket(groups: list[_Group], match: re.Match[str], source: str) -> bool:
    """Ends the innermost group if the bracket is of its kind. Returns whether a weight was read."""
    group = groups[-1]
    closes_square = match["close"] in "]］"
    ending = source[match.start() : match.end()]
    if closes_square:
        _refuse_editing(groups, match, source)
    if not (group.square if closes_square else group.round):
        group.items.append(Words(ending))
        return False

    groups.pop()
    weight = None if closes_square else _read_weight(group, match, source)
    if weight is not None:
        groups[-1].items += group.weighted(weight)
    elif group.is_punctuation:
        groups[-1].items += group.as_text(ending)
    else:
        group.items.append(Words(ending[:-1]))
        groups[-1].items += group.weighted()
    return weight is not None


def _refuse_editing(groups: list[_Group], match: re.Match[str], source: str) -> None:
    """A1111 reads `[from:to:when]` and `[one|other]` before any weights, whatever brackets they hold.

    `editing` has taken the sound edits out of a picture's prompts by now.
    """
    group = next((group for group in reversed(groups) if group.square), None)
    if group and (group.has_bar or match["separator"] == ":"):
        raise StratypeError(
            f"A1111's prompt editing, as in {excerpt(source, group.start, match.end())}, is not read. "
            "A picture's prompt cannot alternate. To change it part-way, write [cat:dog:0.5], "
            f"or give {option('layers')} a selector such as all@0.5-1. "
            r"Give a weight as (words:1.3), or write \[ and \] for ordinary brackets."
        )


def _read_weight(group: _Group, match: re.Match[str], source: str) -> float | None:
    """The weight that ends a group, or `None` if it ends in prose, as `（ratio 16：9）` and `(dogs, 2)` do."""
    if not match["number"]:
        return None
    number = match["number"].strip()
    separator = match["separator"]
    before = source[match.start() - 1]
    typed_in_ascii = group.bracket + source[match.start()] + match["close"] == "(:)"
    if before == ":":  # Midjourney's `::`, which is refused later.
        return None
    if typed_in_ascii and _A1111_WEIGHT.fullmatch(number):
        return float(number)
    if separator in ":;" and _DECIMAL_WEIGHT.fullmatch(number):
        return float(number.replace(",", "."))

    # Anything else that starts like a weight is a slip of the hand, or prose. Only its writer knows which.
    starts_like_weight = r"[\s+-]*[.,]?[0-9](?![0-9])" if separator == ":" else r"[01]\.[0-9]{1,2}$"
    if not before.isdigit() and re.match(starts_like_weight, number):
        raise StratypeError(
            f"The weight in {excerpt(source, group.start, match.end())} is not clear. "
            r"Write it as (words:1.3), or write \( and \) for ordinary brackets."
        )
    return None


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
