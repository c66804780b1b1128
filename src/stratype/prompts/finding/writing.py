"""The first reason to letter a quotation: the prompt says that it is written."""

from itertools import pairwise, takewhile

from stratype.prompts.finding import vocabulary as words_for
from stratype.prompts.finding.context import (
    COMMA,
    Context,
    can_have_writing,
    first,
    is_shouted,
    last,
    noun_phrase,
    thing_says,
    verb_after,
)


def is_said_to_be_written(context: Context, text: str) -> bool:
    return is_introduced_as_writing(context, text) or is_shown_as_writing(context, text)


def is_shown_as_writing(context: Context, text: str) -> bool:
    """Whether the words after a quotation say so."""
    return _is_written(context) or _is_set_in_type(context, text)


def is_introduced_as_writing(context: Context, text: str) -> bool:
    """Whether the words before a quotation say so, whatever comes after it."""
    if context.follows_a_colon and _tells_where_writing_is(context.clause_before):
        return True
    return _follows_a_word_for_writing(context, text) or _is_what_a_thing_says(context, text)


def _tells_where_writing_is(clause: list[str]) -> bool:
    """As in: text on the lid, or a chalkboard outside a pub."""
    if words_for.DENIALS.any_in(clause) or words_for.TAKES_AFTER.any_in(clause) or len(clause) > 10:
        return False
    for word, following in pairwise(clause):
        is_writing = word in words_for.WRITING or word in words_for.WRITTEN or word in words_for.SIGNS
        if is_writing and following in words_for.PLACING and following not in ("with", "by"):
            return True
    return False


def _follows_a_word_for_writing(context: Context, text: str) -> bool:
    """The word "OPEN"; the text on the door is "OPEN"; engraved with "OPEN"; clouds in the shape of "OPEN"."""
    clause = context.clause_before
    if not clause and context.before[-3:-1] in (["the", "words"], ["the", "text"], ["the", "phrase"]):
        return last(context.before) == COMMA
    if last(clause) in words_for.BEING:
        subject = list(takewhile(lambda word: word not in words_for.ON and word not in words_for.IN, clause[:-1]))
        return last(subject) in words_for.WRITING or last(subject) in words_for.WRITTEN
    if last(clause) == "of":
        return last(clause[:-1]) in words_for.WRITING and not text.islower()
    if last(clause) == "shape-of" or last(clause) in words_for.FORMING:
        return last(clause) == "shape-of" or is_shouted(text)
    if last(clause) == "out":
        return last(clause[:-1]).startswith(("spell", "spelt", "writ"))
    if last(clause) in words_for.WITH:
        return last(clause[:-1]) in words_for.WRITTEN
    return last(clause) in words_for.WRITING or last(clause) in words_for.WRITTEN or _is_written_somewhere(clause, text)


def _is_written_somewhere(clause: list[str], text: str) -> bool:
    """Written on the wall: "OPEN"; text at the top "OPEN"; on the sign in big letters "OPEN"."""
    for index, word in enumerate(clause):
        place = clause[index + 1 :]
        if (word in words_for.WRITTEN or word in words_for.WRITING) and 1 < len(place) <= 5 and not text.islower():
            is_a_place = place[0] in words_for.ON or place[0] in words_for.IN
            is_its_end = can_have_writing(place[-1]) or place[-1] in words_for.POSITIONS or place[-1] == "it"
            if is_a_place and (is_its_end or place[-1] in words_for.TYPE):
                return True
    return False


def _is_what_a_thing_says(context: Context, text: str) -> bool:
    """A sign that says "OPEN"; a cat says "hi", with a speech bubble."""
    before = context.before[:-1] if last(context.before) == COMMA else context.before
    if last(before) in words_for.SAYS and any("-bubble" in word for word in [*before, *context.after]):
        return True
    if first(context.after) in words_for.SAYS:  # German and Dutch put the verb last: ein Schild, auf dem "X" steht.
        return first(context.after) in ("steht", "staat") and any(map(can_have_writing, context.sentence_before))
    return thing_says(before, text)


def _is_written(context: Context) -> bool:
    """As in: "OPEN" is neatly written, but not: "Dune" written by Frank Herbert."""
    verb, following = verb_after(context)
    has_an_author = first(following) == "by" and "hand" not in following[:2]
    is_an_author = verb in ("write", "writes", "wrote")
    return verb in words_for.WRITTEN and not has_an_author and not is_an_author


def _is_set_in_type(context: Context, text: str) -> bool:
    """As in: "OPEN" in bold red letters; "OPEN" in neon."""
    after = context.clause_after
    if first(after) in words_for.MARKED or first(after) in ("glowing", "rendered", "made", "formed", "set"):
        after = after[1:]
    if first(after) not in ("in", "en", "em", "as", "of", "from"):
        return any(word in ("буквами", "шрифтом") for word in after[:3])
    description = noun_phrase(after[1:], limit=6)
    if words_for.WRITING.any_in(description) or "font" in description:
        return True
    if last(description) in words_for.MATERIALS:
        follows_a_sign = not context.clause_before and words_for.SIGNS.any_in(context.previous_clause)
        may_be_lighting = last(description) in ("neon", "lights")
        has_bearer = (follows_a_sign and not may_be_lighting) or last(context.clause_before) in words_for.WITH
        return is_shouted(text) or (has_bearer and not text.islower())
    return last(description) in words_for.TYPE and not text.islower()
