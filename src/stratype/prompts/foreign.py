"""Recognises other tools' prompt syntax, and mistyped weights, so that neither is drawn as words in silence."""

import re
from collections.abc import Iterable, Iterator

from stratype.errors import StratypeError, option

_WEIGHTS = "Write a weight as (words:1.3)."
_LETTER = r"[^\W\d_]"
_ENDS_TAG = r"(?=[\s,.)\]]|$)"

_Forms = tuple[tuple[str, str], ...]
"""Patterns, each with its complaint. They are tried with the escapes, lettered texts and valid weights blanked out."""


def _refused_forms() -> _Forms:
    """A1111 would act on these, or draw nothing like what was meant, so they stop the run."""
    return (
        (
            r"(?i)<(?:lora|lyco|hypernet):[^<>]{0,100}>?",
            f"is not read from prompts. Load a LoRA with {option('loras')}, as FILE:WEIGHT.",
        ),
        (
            rf"<{_LETTER}[\w.-]{{0,63}}:[^\s<>][^<>]{{0,100}}>",
            "is not read. Write a concept as <name>, and weight it as (<name>:1.3).",
        ),
        (
            r"(?<!\w)__[^\W_][\w/*.-]{0,100}__(?!\w)",
            f"is a wildcard, which is not read. List the prompts with {option('prompts')}.",
        ),
    )


def _noted_forms() -> _Forms:
    """A1111 reads these as words too, and shared prompts are full of them."""
    return (
        (r"\{\{[^{}]{1,100}\}", f"is NovelAI's emphasis, which is not read. {_WEIGHTS}"),
        (r"（（[^（）]{0,100}）?", "has full-width brackets, which give no emphasis. Type ( and ) instead."),
        (
            r"::\s?[+-]?\.?\d[\d.]*|(?<=\w)::(?=\s|$)|(?<![\w.])\d(?:\.\d+)?::",
            f"is Midjourney's or NovelAI's weighting, which is not read. {_WEIGHTS}",
        ),
        (
            r"(?<!\S)--(?:ar|aspect|v|no|niji|style|stylize|chaos|seed|[nwhdlsq])\s+\S{1,20}",
            "is another tool's option, which is not read from prompts.",
        ),
        (
            rf"\)(?:\++|-+|\d?\.\d+|\d)(?![.,]\d){_ENDS_TAG}"
            rf"|(?<={_LETTER}{{3}})(?<!(?i:notepad))(?:\+\++{_ENDS_TAG}|--+(?=,|$))",
            f"is Compel's weighting, which is not read. {_WEIGHTS}",
        ),
        (
            r"\.(?:blend|swap|and)\(",
            f"is Compel's syntax, which is not read. Mix prompts with {option('layers')} or `mix`.",
        ),
        (
            rf"(?<={_LETTER}{{2}}):[01]?\.\d\d?{_ENDS_TAG}(?!\.\d)|(?<={_LETTER}):\s?[01]?\.\d\d?\s?\}}"
            rf"|(?<=[)\]>]):\s?\d?\.\d+{_ENDS_TAG}",
            rf"is a weight without brackets of its own. {_WEIGHTS} Write \: for an ordinary colon.",
        ),
    )


def refuse_foreign_syntax(source: str, masked: str) -> None:
    """`masked` is as long as `source`, with quote marks in place of all that has been understood."""
    for complaint in _complaints(_refused_forms(), source, masked):
        raise StratypeError(complaint)
    _refuse_choices(source, masked)


def notes_on_foreign_syntax(source: str, masked: str) -> Iterator[str]:
    yield from _complaints(_noted_forms(), source, masked)
    yield from _compositions(source, masked)


def without_advice(notes: Iterable[str]) -> Iterator[str]:
    """For a model with no weights or `BREAK` to offer instead: only that some syntax is not read."""
    for note in notes:
        finding, is_not_read, _ = note.rpartition("which is not read")
        if is_not_read:
            yield f"{finding}{is_not_read}."


def _complaints(forms: _Forms, source: str, masked: str) -> Iterator[str]:
    for pattern, complaint in forms:
        match = re.search(pattern, masked)
        if match:
            yield f"{excerpt(source, *match.span())} {complaint}"


def excerpt(source: str, start: int, end: int) -> str:
    """A part of the prompt in quotes, from the start of its first word."""
    lead = re.split(r"[\s,]", source[max(start - 20, 0) : start])[-1]
    text = lead + source[start:end]
    return f"'{text}'" if len(text) <= 80 else f"'{text[:40]}…{text[-40:]}'"


def _refuse_choices(source: str, masked: str) -> None:
    """Dynamic Prompts and ComfyUI pick one of `{red|blue}` at random."""
    open_braces: list[int] = []
    last_bar = -1
    for match in re.finditer(r"[{|}]", masked):
        if match[0] == "{":
            open_braces.append(match.start())
        elif match[0] == "|":
            last_bar = match.start()
        elif open_braces:
            start = open_braces.pop()
            if start < last_bar:
                raise StratypeError(
                    f"{excerpt(source, start, match.end())} is a random choice, which is not read. "
                    f"List the prompts with {option('prompts')}, "
                    r"or write \{ and \} for ordinary braces."
                )


def _compositions(source: str, masked: str) -> Iterator[str]:
    """A1111 denoises each side of an `AND` apart. Between words in capitals it is only a word: `BLACK AND WHITE`."""
    for match in re.finditer(r"(?<![\w-])AND(?![\w-])", masked):
        before = source[max(match.start() - 20, 0) : match.start()].split()[-1:]
        after = source[match.end() : match.end() + 20].split()[:1]
        if before and after and not (before[0].isupper() and after[0].isupper()):
            yield (
                f"The AND in '{before[0]} AND {after[0]}' is A1111's composition of prompts, which is not read. "
                "Write 'and' for the word, or BREAK to encode the parts apart."
            )
