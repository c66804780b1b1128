"""The words on either side of a place in a prompt, and what they say about who or what carries writing."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from typing import Self

from stratype.prompts.finding import vocabulary as words_for

REACH = 160
"""How many characters are read on each side. The limit keeps the time linear in the prompt's length."""

COMMA = ","
FULL_STOP = "."
QUOTATION = '"'

_SMALL_WORDS = (words_for.WITH, words_for.ON, words_for.IN, words_for.AND, words_for.PLACING, words_for.BEING)

_WEIGHT = re.compile(r":\s*[+-]?[\d.]+\s*(?=[)\]])")
_ENDS_A_SENTENCE = re.compile(r"[.!?](?!\w)|[。;|]|\bBREAK\b|<[^<>:]*:[^<>]*>")
_SWITCHED_OFF = re.compile(r"\([^():]*:\s*(?:0(?:\.0*)?|-[\d.]+)\s*\)")
_ENDS_A_CLAUSE = re.compile(r"(?<!:)\n|、|\)\s*\(")
_COMPOUND = re.compile(rf"\b(?:{'|'.join(words_for.COMPOUNDS)})(?=s?\b)")
_TOKEN = re.compile(r'\w+(?:-\w+)*(?:[\'’][st]\b)?|[,.&+/]|"+')


@dataclass(frozen=True)
class Context:
    """Words in lower case and reading order, with commas and full stops. Weights and brackets are left out."""

    before: list[str]
    after: list[str]
    follows_a_colon: bool = False

    @classmethod
    def around(cls, prompt: str, start: int, end: int) -> Self:
        before = prompt[max(0, start - REACH) : start]
        after = prompt[end : end + REACH]
        return cls(split_words(before), split_words(after), before.rstrip().endswith(":"))

    @property
    def sentence_before(self) -> list[str]:
        return _up_to(self.before[::-1], FULL_STOP)[::-1]

    @property
    def clause_before(self) -> list[str]:
        return _up_to(self.before[::-1], FULL_STOP, COMMA)[::-1]

    @property
    def previous_clause(self) -> list[str]:
        """The clause that ends at the comma before `clause_before`."""
        earlier = self.sentence_before[: -len(self.clause_before) - 1]
        return _up_to(earlier[::-1], COMMA)[::-1]

    @property
    def clause_after(self) -> list[str]:
        return _up_to(self.after, FULL_STOP, COMMA, QUOTATION)


def split_words(text: str) -> list[str]:
    text = unicodedata.normalize("NFKC", text)
    text = _SWITCHED_OFF.sub(COMMA, text)
    text = _WEIGHT.sub("", text)
    text = _ENDS_A_SENTENCE.sub(f" {FULL_STOP} ", text)
    text = _ENDS_A_CLAUSE.sub(COMMA, text)
    text = " ".join(text.lower().replace("_", " ").split())
    text = _COMPOUND.sub(lambda compound: compound[0].replace(" ", "-"), text)
    return [QUOTATION if QUOTATION in token else token for token in _TOKEN.findall(text)]


def first(words: list[str]) -> str:
    return words[0] if words else ""


def last(words: list[str]) -> str:
    return words[-1] if words else ""


def verb_after(context: Context) -> tuple[str, list[str]]:
    """The first word after the quotation that is no adverb or form of "to be", and the words that follow it."""
    clause = context.clause_after
    if not clause and first(context.after[1:]) in words_for.BEING:  # Her name, "Mary Ellen", is painted on the bow.
        clause = Context([], context.after[1:]).clause_after
    words = list(dropwhile(lambda word: word in words_for.BEING or word.endswith("ly"), clause))
    return first(words), words[1:]


def noun_phrase(words: list[str], limit: int = 3) -> list[str]:
    """The leading words, up to a preposition or a conjunction."""
    return list(takewhile(lambda word: not _is_small(word), words[:limit]))


def _is_small(word: str) -> bool:
    is_link = word in ("of", "for", "from", "as", QUOTATION) or word in words_for.ACTING
    return is_link or any(word in kind for kind in _SMALL_WORDS)


def usually_has_writing(word: str) -> bool:
    return word in words_for.SIGNS or word in words_for.WRITING or word in words_for.PRINTED


def can_have_writing(word: str) -> bool:
    return usually_has_writing(word) or word in words_for.SURFACES or word in words_for.VEHICLES_AND_PLACES


def is_shouted(text: str) -> bool:
    """Whether a text is in capitals, and is not a tag that always is, such as HDR."""
    is_tag = all(word in words_for.QUALITY_TAGS for word in text.lower().split())
    return text.isupper() and not is_tag


def is_denied(before: list[str]) -> bool:
    """Whether the words end in a denial, as in: without the word."""
    skipped = (words_for.ARTICLES, words_for.WRITING, words_for.WRITTEN, words_for.SAYS, words_for.READS)
    for word in reversed(before):
        if word in words_for.DENIALS:
            return True
        if not any(word in kind for kind in skipped):
            return False
    return False


def casts_a_spell(before: list[str]) -> bool:
    """Whether a "spell" after these words is the noun."""
    return any(word.startswith(("cast", "magic")) for word in before[-3:])


def thing_says(before: list[str], text: str) -> bool:
    """Whether the words end in "says" or "reads" with a thing for its subject, rather than a person."""
    verb = last(before)
    if verb not in words_for.SAYS and verb not in words_for.READS:
        return False
    earlier = before[:-1]
    if verb.startswith("spell") and casts_a_spell(earlier):
        return False
    is_relative = last(earlier) in words_for.RELATIVES
    if is_relative:
        earlier = earlier[:-1]
    if last(earlier) == COMMA:
        return _clause_before_says(Context(earlier[:-1], []).clause_before, is_relative)

    subject = Context(earlier, []).clause_before
    if last(subject) == "and" and words_for.SPEAKERS.any_in(subject) and not words_for.RELATIVES.any_in(subject):
        return False  # A teacher stands at a blackboard and says.
    if not subject or last(subject) in ("another", "other", "one", "and", "they"):  # The subject was named earlier.
        has_subject = is_relative or bool(subject)
        return has_subject and (any(map(usually_has_writing, earlier)) or (is_shouted(text) and "they" not in subject))
    if last(subject) in words_for.SPEAKERS:
        return verb in words_for.SAYS and _shows_speech(subject)
    if is_relative:
        may_be_an_impression = verb in ("say", "says") and text.islower()  # A room that says "luxury".
        return not may_be_an_impression or any(map(can_have_writing, subject)) or _wears_or_holds(subject)
    if not words_for.SPEAKERS.any_in(subject):
        has_a_prop = verb == "says" and "with" in subject  # A mouse with a flashlight says.
        return has_a_prop or any(map(can_have_writing, subject))
    return _held_thing_says(subject, verb, text)


def _clause_before_says(clause: list[str], is_relative: bool) -> bool:
    """Judges: a sign on a post, reading. In a list of tags, the one before the comma is seldom the subject."""
    if is_relative:
        return last(clause) not in words_for.SPEAKERS
    is_sign = words_for.SIGNS.any_in(clause) or words_for.WRITING.any_in(clause)
    return is_sign and last(clause) not in words_for.SPEAKERS


def _held_thing_says(subject: list[str], verb: str, text: str) -> bool:
    """Judges a subject that names a person and then a thing, as in: a boy holds a sign saying."""
    if words_for.SIGNS.any_in(subject) or words_for.WRITING.any_in(subject):
        return True
    if verb == "reading":  # People read too, and what they read is not to be lettered.
        is_worn = last(subject) in words_for.PRINTED and "wearing" in subject
        return is_worn or (can_have_writing(last(subject)) and is_shouted(text))
    if words_for.PRINTED.any_in(subject[-4:]):
        return True
    is_worn_or_held = _wears_or_holds(subject) and last(subject) != "phone"
    return last(subject) in words_for.SURFACES and (is_worn_or_held or is_shouted(text))


def _wears_or_holds(subject: list[str]) -> bool:
    return any(word.startswith(("wear", "hold")) for word in subject)


def _shows_speech(subject: list[str]) -> bool:
    """Whether the speaker is in a picture that prints speech, as in: a cartoon of a dog."""
    picture = last(_up_to(subject, "of")) if "of" in subject else ""
    return picture in words_for.PRINTED or picture == "cartoon"


def _up_to(words: list[str], *stops: str) -> list[str]:
    return list(takewhile(lambda word: word not in stops, words))
