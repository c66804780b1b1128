"""Finds the text that a prompt asks to have lettered. Where in doubt it finds none: a false alarm spoils a picture."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from stratype.concepts.names import NAME
from stratype.prompts.finding.context import QUOTATION
from stratype.prompts.finding.phrases import Span, cued_phrases
from stratype.prompts.finding.quotations import QUOTE_MARKS, Quotation, find_quotations
from stratype.prompts.finding.reasons import lettered_quotations

_CONCEPT = re.compile(rf"(?<!\\)<{NAME}>")
_WEIGHT = re.compile(r":\s*[\d.]+\s*\)")


@dataclass(frozen=True)
class FoundText:
    """A text, which is `prompt[start:end]`."""

    text: str
    start: int
    end: int


def find_texts(prompt: str) -> list[FoundText]:
    """The texts that `prompt` says are written, in its order, and as often as it gives them."""
    return [found for found in _written_texts(prompt) if not _CONCEPT.search(found.text)]


def passed_over(prompt: str) -> list[FoundText]:
    """The quotations in `prompt` that are not lettered, in its order."""
    text_starts = {found.start for found in find_texts(prompt)}
    return [
        FoundText(quotation.text, quotation.start, quotation.end)
        for quotation in find_quotations(prompt)
        if text_starts.isdisjoint(range(quotation.start, quotation.end))
    ]


def with_texts(prompt: str, texts: Iterable[str]) -> str:
    """`prompt`, with a phrase added for each text that is not yet in it as whole words."""
    wanted = [_on_one_line(text) for text in texts if text.strip()]
    while True:
        missing = next((words for words in wanted if not _mentions(prompt, words)), None)
        if missing is None:
            return prompt
        opening = f"{prompt.rstrip().removesuffix(',')}, " if prompt.strip() else ""
        prompt = opening + _phrase(missing)
        wanted.remove(missing)


def reworded(prompt: str, texts: Iterable[str]) -> str:
    """`prompt`, asking for `texts` in place of its own."""
    quoted_starts = {quotation.start for quotation in find_quotations(prompt)}
    replacements = list(zip(_written_texts(prompt), texts, strict=False))
    for found, text in reversed(replacements):
        words = _on_one_line(text)
        before = prompt[: found.start]
        after = prompt[found.end :]
        prompt = before + words + after
        is_quoted = found.start in quoted_starts or before.endswith(tuple(QUOTE_MARKS))
        if words and not is_quoted and FoundText(words, len(before), len(before + words)) not in find_texts(prompt):
            prompt = before + _quoted(words) + after
    return prompt


def _written_texts(prompt: str) -> list[FoundText]:
    texts: list[FoundText] = []
    for start, end in sorted(_spans(prompt)):
        if not texts or start >= texts[-1].end:
            texts.append(FoundText(prompt[start:end], start, end))
    return texts


def _spans(prompt: str) -> Iterator[Span]:
    quotations = list(find_quotations(prompt))
    masked = _masked(prompt, quotations)
    quotations = [quotation for quotation in quotations if not _is_a_key(prompt, quotation)]
    yield from cued_phrases(masked)

    lettered = set(lettered_quotations(masked, quotations))
    for quotation in quotations:
        if quotation in lettered:
            yield quotation.start, quotation.end
        elif _may_be_a_prompt(quotation.text):
            for start, end in _spans(quotation.text):
                yield quotation.start + start, quotation.start + end


def _masked(prompt: str, quotations: list[Quotation]) -> str:
    """The prompt with its quotations overwritten, so that no word in one is taken for a cue."""
    characters = list(prompt)
    for quotation in quotations:
        length = quotation.closing - quotation.opening
        mask = quotation.text.rjust(length) if _is_a_key(prompt, quotation) else QUOTATION * length
        characters[quotation.opening : quotation.closing] = mask
    return "".join(characters)


def _is_a_key(prompt: str, quotation: Quotation) -> bool:
    """In a prompt that is typed as JSON, a key is an ordinary word, and may be a cue: {"sign": "OPEN"}."""
    is_a_name = quotation.text.isidentifier() and quotation.text.islower()
    return is_a_name and prompt.startswith((': "', ':"'), quotation.closing)


def _may_be_a_prompt(text: str) -> bool:
    """Whether a quotation could be a prompt that was pasted in its quotes, rather than a title."""
    return not text.istitle()


def _mentions(prompt: str, words: str) -> bool:
    folded_prompt = _folded(_on_one_line(prompt))
    folded_words = _folded(words)
    in_quotes = rf"[{QUOTE_MARKS}] ?{re.escape(folded_words)}[ ,\\]*[{QUOTE_MARKS}]"
    if re.search(in_quotes, folded_prompt) or _has_whole(folded_prompt, _folded(_phrase(words))):
        return True
    if any(f" {folded_words} " in f" {_folded(found.text)} " for found in find_texts(prompt)):
        return True
    if folded_words in ("a", "i"):  # Words in their own right: "a sign" does not mention the letter A.
        return False
    prose = _WEIGHT.sub("\n", _CONCEPT.sub("\n", folded_prompt))
    return _has_whole(prose, folded_words)


def _has_whole(prose: str, words: str) -> bool:
    return re.search(rf"(?<!\w)(?<!\w['’]){re.escape(words)}(?!['’]?\w)", prose) is not None


def _on_one_line(text: str) -> str:
    return " ".join(text.split())


def _folded(text: str) -> str:
    """The text as CLIP's tokenizer sees it."""
    return unicodedata.normalize("NFC", text).lower()


def _phrase(words: str) -> str:
    """Plain words go unquoted, as in the captions that the built-in model learned from."""
    noun = "words" if " " in words else "word"
    if len(_folded(words)) == 1:
        noun = "letter"
    is_plain = re.fullmatch(r"[\w&%]+", words)
    return f"the {noun} {words if is_plain else _quoted(words)}"


def _quoted(words: str) -> str:
    return f"“{words}”" if '"' in words else f'"{words}"'
