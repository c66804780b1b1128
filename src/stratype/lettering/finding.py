"""Finds the text that a prompt asks to have lettered. Where in doubt it finds none: a false alarm spoils a picture."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from stratype.concepts.names import NAME
from stratype.lettering.phrases import cued_phrases
from stratype.lettering.quotations import quotations

_CONCEPT = re.compile(rf"(?<!\\)<{NAME}>")


@dataclass(frozen=True)
class FoundText:
    """A text to letter, which is `prompt[start:end]`."""

    text: str
    start: int
    end: int


def find_texts(prompt: str) -> list[FoundText]:
    """The texts that `prompt` asks for, in its order: in quotes, or after a cue such as "a sign that says"."""
    quoted = list(quotations(prompt))
    unquoted = list(prompt)
    for quotation in quoted:
        unquoted[quotation.start : quotation.end] = '"' * (quotation.end - quotation.start)
    spans = [(quotation.start, quotation.end) for quotation in quoted if quotation.is_lettering]

    found: list[FoundText] = []
    for start, end in sorted([*spans, *cued_phrases("".join(unquoted))]):
        if not (found and start < found[-1].end) and not _CONCEPT.search(prompt, start, end):
            found.append(FoundText(prompt[start:end], start, end))
    return found


def passed_over(prompt: str) -> list[FoundText]:
    """The quotations in `prompt` that are not lettered, in its order."""
    return [
        FoundText(prompt[quotation.start : quotation.end], quotation.start, quotation.end)
        for quotation in quotations(prompt)
        if not quotation.is_lettering
    ]


def with_texts(prompt: str, texts: Iterable[str]) -> str:
    """`prompt`, with a phrase added for each text that is not yet in it as whole words."""
    for text in texts:
        words = " ".join(text.split())
        if words and not _mentions(prompt, words):
            prompt = f"{prompt.rstrip().removesuffix(',')}, {_phrase(words)}" if prompt.strip() else _phrase(words)
    return prompt


def reworded(prompt: str, texts: Iterable[str]) -> str:
    """`prompt`, asking for `texts` in place of its own."""
    for found, text in reversed(list(zip(find_texts(prompt), texts, strict=False))):
        prompt = prompt[: found.start] + " ".join(text.split()) + prompt[found.end :]
    return prompt


def _mentions(prompt: str, words: str) -> bool:
    if any(f" {_folded(words)} " in f" {_folded(found.text)} " for found in find_texts(prompt)):
        return True
    if words.lower() in ("a", "i"):  # Words in their own right: "a sign" does not mention the letter A.
        return False
    prose = re.sub(rf"{_CONCEPT.pattern}|:\s*[\d.]+\s*\)", "|", " ".join(prompt.split()))
    whole = rf"(?<!\w)(?<!\w['’]){re.escape(_folded(words))}(?!['’]?\w)"
    return re.search(whole, _folded(prose)) is not None


def _folded(text: str) -> str:
    """The text as CLIP's tokenizer sees it."""
    return unicodedata.normalize("NFC", text).lower()


def _phrase(words: str) -> str:
    """Plain words go unquoted, as in the captions that the built-in model learned from."""
    noun = "letter" if len(_folded(words)) == 1 else "words" if " " in words else "word"
    if re.fullmatch(r"[\w&%]+", words):
        return f"the {noun} {words}"
    return f"the {noun} “{words}”" if '"' in words else f'the {noun} "{words}"'
