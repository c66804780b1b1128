"""Pairs a prompt's quote marks, telling them from apostrophes and inches."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

_DOUBLE = '"“”„‟＂'
_SINGLE = "'‘’‚＇"
_BRACKETS = {"«": "»", "»": "«", "‹": "›", "「": "」", "『": "』", "｢": "｣", "《": "》", "〝": "〞〟", "`": "`"}
QUOTE_MARKS = _DOUBLE + _SINGLE + "".join(_BRACKETS) + "".join(_BRACKETS.values())

_MAX_INNER_MARKS = 16  # The search for a closing mark gives up after this many others, so its time is linear.

_MARK = re.compile(f"[{QUOTE_MARKS}]")
_TYPEWRITER_QUOTATION = re.compile(r"(?<![\w'])(?:''|``)((?:[^'`]|'(?!'))++)''")
_SPACED_LETTER = re.compile(r"[^\W\u0e00-\u0e7f\u3000-\u9fff\uac00-\ud7af]")  # Thai and CJK touch their quote marks.
_ELISION = re.compile(r"(?:n|em|til|till|tis|twas|cause|bout|round|\d0s|\d\d(?!['’]))\b", re.IGNORECASE)
_NEXT_WORD = re.compile(r"\s+(\w+)")
_FOLLOWS_A_QUOTATION = {"on", "in", "at", "and", "or", "with", "written", "printed", "painted", "is", "are"}


class Quotation(NamedTuple):
    """`text` is `prompt[start:end]`. With its quote marks it is `prompt[opening:closing]`."""

    text: str
    start: int
    end: int
    opening: int
    closing: int


def find_quotations(prompt: str) -> Iterator[Quotation]:
    """The prompt's outermost quotations, in order."""
    position = 0
    while mark := _MARK.search(prompt, position):
        closing = _end_of_quotation(prompt, mark.start())
        if closing is None:
            position = mark.end()
            continue
        start, end = _text_within(prompt, mark.start(), closing)
        if start < end:
            yield Quotation(prompt[start:end], start, end, mark.start(), closing)
        position = closing


def _end_of_quotation(prompt: str, opening: int) -> int | None:
    """Where the quotation that the mark at `opening` starts ends, if it starts one."""
    if typewritten := _TYPEWRITER_QUOTATION.match(prompt, opening):
        return typewritten.end()
    if prompt[opening] in _DOUBLE:
        closing_mark = _closing_double(prompt, opening)
    elif prompt[opening] in _SINGLE:
        closing_mark = _closing_single(prompt, opening)
    else:
        closing_mark = _closing_bracket(prompt, opening)
    return None if closing_mark is None else closing_mark + 1


def _closing_double(prompt: str, opening: int) -> int | None:
    if _is_inches(prompt, opening) or (_is_letter(prompt, opening - 1) and not _at(prompt, opening + 1).isalnum()):
        return None
    depth = 1
    marks = _marks_after(prompt, opening, _DOUBLE)
    for number, index in enumerate(marks):
        if _opens_inner_double(prompt, index, opening):
            depth += 1
        elif not (_is_inches(prompt, index) and depth == 1 and _is_stray_closer(prompt, marks[number + 1 :])):
            depth -= 1
        if depth == 0:
            return index
    return None


def _opens_inner_double(prompt: str, index: int, opening: int) -> bool:
    start = index
    while start > opening and prompt[start - 1] in _DOUBLE:  # A spreadsheet doubles its quote marks.
        start -= 1
    starts_a_word = prompt[index : index + 4].lstrip(_DOUBLE)[:1].isalnum()
    is_nested_curly = prompt[index] == prompt[opening] == "“"
    return starts_a_word and (start == opening or prompt[start - 1].isspace() or is_nested_curly)


def _is_inches(prompt: str, index: int) -> bool:
    if prompt[index] not in '"”':
        return False
    is_spaced = _at(prompt, index - 1) == _at(prompt, index + 1) == " "
    return _at(prompt, index - 2 if is_spaced else index - 1).isdigit()


def _is_stray_closer(prompt: str, marks: list[int]) -> bool:
    """Whether the first of `marks` can only close a quotation, as the last does in: "12" PIZZA"."""
    if not marks:
        return False
    return (
        _is_letter(prompt, marks[0] - 1)
        and not _is_inches(prompt, marks[0])
        and not _at(prompt, marks[0] + 1).isalnum()
    )


def _closing_single(prompt: str, opening: int) -> int | None:
    if not _opens_single(prompt, opening):
        return None
    possessive = None
    for index in _marks_after(prompt, opening, _SINGLE):
        if prompt[index - 1].isspace():
            if _ELISION.match(prompt, index + 1):
                continue
            break
        if _is_letter(prompt, index + 1):
            if _is_letter(prompt, index - 1):
                continue
            break
        if not _may_be_possessive(prompt, index):
            return index
        possessive = possessive or index
    return possessive


def _opens_single(prompt: str, index: int) -> bool:
    if _is_letter(prompt, index - 1) or _at(prompt, index - 1) in ".!?)>'’":
        return False
    if _at(prompt, index + 1).isspace() or _at(prompt, index + 1) in _SINGLE:
        return False
    is_elision = _ELISION.match(prompt, index + 1) is not None
    follows_a_cue = prompt.endswith(("letter ", "says ", "saying ", "reads ", "text ", "words "), 0, index)
    return follows_a_cue or not is_elision


def _may_be_possessive(prompt: str, index: int) -> bool:
    """Whether the mark may be an apostrophe, as in: Kids' Room, or Lovin' it."""
    following = _NEXT_WORD.match(prompt, index + 1)
    if following is None or following[1].lower() in _FOLLOWS_A_QUOTATION:
        return False
    return prompt[index - 1] in "sSnNoO0123456789"


def _closing_bracket(prompt: str, opening: int) -> int | None:
    mark = prompt[opening]
    if mark not in _BRACKETS or (mark in "`»" and _is_letter(prompt, opening - 1)):
        return None
    depth = 1
    for index in _marks_after(prompt, opening, mark + _BRACKETS[mark]):
        depth += -1 if prompt[index] in _BRACKETS[mark] else 1
        if depth == 0:
            return index
    return None


def _marks_after(prompt: str, opening: int, marks: str) -> list[int]:
    found = re.compile(f"[{marks}]").finditer(prompt, opening + 1)
    return [mark.start() for mark in islice(found, _MAX_INNER_MARKS)]


def _text_within(prompt: str, opening: int, closing: int) -> tuple[int, int]:
    """The span inside the marks, less spaces, a closing comma, the backslash of an escape and further marks."""
    start = opening + 1
    end = closing - 1
    for _ in range(_MAX_INNER_MARKS):
        inside = prompt[start:end]
        start += len(inside) - len(inside.lstrip())
        end = start + len(inside.strip().removesuffix("\\").rstrip().rstrip(",").rstrip())
        if not _is_wrapped(prompt[start:end]):
            break
        start += 1
        end -= 1
    return start, end


def _is_wrapped(text: str) -> bool:
    """Whether one more pair of marks holds all of a text, as it does not in: 'this' or 'that'."""
    if len(text) < 2 or text[0] not in QUOTE_MARKS or text[-1] not in QUOTE_MARKS:
        return False
    return f" {text[0]}" not in text


def _at(prompt: str, index: int) -> str:
    """The character at `index`, with spaces beyond both ends."""
    return prompt[index] if 0 <= index < len(prompt) else " "


def _is_letter(prompt: str, index: int) -> bool:
    return _SPACED_LETTER.match(_at(prompt, index)) is not None
