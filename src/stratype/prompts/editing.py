"""A1111's prompt editing: `[from:to:when]`, `[to:when]` and `[from::when]`.

As in A1111, edits are resolved in the text, and each version of it is then read as an ordinary prompt.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import product
from typing import NamedTuple

from stratype.core.prompts import Switch
from stratype.errors import StratypeError
from stratype.prompts.foreign import excerpt
from stratype.prompts.syntax import Span, with_spans_masked

MAX_VERSIONS = 32

# An escape, a name in angle brackets and ComfyUI's prefix are matched only to pass over their characters.
_TOKEN = re.compile(r"\\.|<[^][()<>\s]{1,200}>|(?<!\w)(?i:embedding):(?=[^\W\d])|[][():|]", re.DOTALL)
_WHEN = re.compile(r"[0-9]{1,9}|[0-9]{1,9}\.[0-9]*|\.[0-9]+")
_OPENERS = {"]": "[", ")": "("}


class _Edit(NamedTuple):
    whole: Span
    before: Span
    after: Span
    switch: Switch


def versions_of(source: str, literal: Iterable[Span] = ()) -> dict[frozenset[Switch], str]:
    """The text, for each set of switches that a run may have passed. It is empty if the text has no edits."""
    edits = list(_find_edits(with_spans_masked(source, literal)))
    if not edits:
        return {}
    # Which of a share and a step number comes first depends on the run, so each kind is passed on its own.
    switches = sorted({edit.switch for edit in edits})
    shares = [switch for switch in switches if switch.is_share]
    step_numbers = [switch for switch in switches if not switch.is_share]
    if (len(shares) + 1) * (len(step_numbers) + 1) > MAX_VERSIONS:
        raise StratypeError(f"A prompt's edits may make {MAX_VERSIONS} versions of it. Let more of them share a step.")

    versions = {}
    for share_count, step_count in product(range(len(shares) + 1), range(len(step_numbers) + 1)):
        passed = frozenset(shares[:share_count] + step_numbers[:step_count])
        versions[passed] = _version(source, edits, passed)
    return versions


def _find_edits(text: str) -> Iterator[_Edit]:
    groups: list[list[int]] = []  # For each open bracket, its position and those of its own colons and bars.
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token in ("[", "("):
            groups.append([match.start()])
        elif groups and token in (":", "|"):
            groups[-1].append(match.start())
        elif groups and text[groups[-1][0]] == _OPENERS.get(token):
            marks = [*groups.pop(), match.start()]
            if edit := _read_edit(text, marks):
                yield edit


def _read_edit(text: str, marks: Sequence[int]) -> _Edit | None:
    """`marks` are the positions of a pair of brackets, and of the separators between them."""
    start = marks[0]
    last_colon, end = marks[-2:]
    when = text[last_colon + 1 : end].strip()
    if "".join(text[mark] for mark in marks) not in ("[:]", "[::]") or not _WHEN.fullmatch(when):
        return None
    switch = Switch(float(when), is_share="." in when)
    if switch.is_share and switch.when > 1:
        raise StratypeError(
            f"In A1111's prompt editing, {excerpt(text, start, end + 1)} switches during the hires fix, which is not "
            "run here. Give a share of the steps up to 1, or a whole step number. Write a weight as (words:1.3)."
        )
    middle = marks[-3]  # The opening bracket itself, if there is nothing to switch from.
    return _Edit((start, end + 1), (start + 1, middle), (middle + 1, last_colon), switch)


def _version(source: str, edits: Iterable[_Edit], passed: Collection[Switch]) -> str:
    dropped: set[int] = set()
    for edit in edits:
        kept = edit.after if edit.switch in passed else edit.before
        dropped.update(range(edit.whole[0], kept[0]), range(kept[1], edit.whole[1]))
    return "".join(character for position, character in enumerate(source) if position not in dropped)
