"""Recognises words for writing that do not mean writing in the picture. A text in capitals always does."""

from stratype.prompts.finding import vocabulary as words_for
from stratype.prompts.finding.context import (
    Context,
    first,
    is_shouted,
    last,
    noun_phrase,
    usually_has_writing,
    verb_after,
)
from stratype.prompts.finding.writing import is_shown_as_writing

_LONGEST_PRINTED_CAPTION = 8
"""In words. A longer caption with nothing to carry it is taken to describe the picture."""


def is_figurative(context: Context, text: str) -> bool:
    if is_shouted(text):
        return False
    if _shows_on_a_face(context, text):
        return True
    if is_shown_as_writing(context, text):
        return False
    return _is_a_topic(context) or _is_a_verdict(context, text) or _describes_the_picture(context, text)


def _shows_on_a_face(context: Context, text: str) -> bool:
    """As in: "fear" written all over his face, or "sorrow" etched in her eyes."""
    verb, following = verb_after(context)
    if verb not in ("written", "etched", "engraved", "carved"):
        return False
    if usually_has_writing(last(context.clause_before)):
        return False
    if following[:2] == ["all", "over"]:
        place = noun_phrase(following[2:])
        return last(place) in words_for.FEATURES or (place == ["it"] and text.islower())
    place = noun_phrase(following[1:])
    return last(place) in words_for.FEATURES and text.islower()


def _is_a_topic(context: Context) -> bool:
    """As in: emphasis on the word "cozy", or a room that embodies the phrase "less is more"."""
    clause = context.clause_before
    if clause[-2:] not in (["the", "word"], ["the", "words"], ["the", "phrase"]):
        return False
    lead = clause[:-2]
    if last(lead) in ("on", "of", "by"):
        lead = lead[:-1]
    is_placed = first(context.clause_after) in words_for.ON
    return last(lead) in words_for.MEANING and not is_placed


def _is_a_verdict(context: Context, text: str) -> bool:
    """As in: a plant that botanists label "impossible", or a plan labelled "mad" by its critics."""
    clause = context.clause_before
    if not text.islower():
        return False
    subject = last(clause[:-1])
    if last(clause) in ("labelled", "labeled"):
        has_a_judge = first(context.clause_after) == "by" and "hand" not in context.clause_after[:3]
        return has_a_judge or subject in words_for.SPEAKERS
    if last(clause) in ("label", "notice", "sign"):  # Each is a verb too, if a subject comes before it.
        is_plural = subject.endswith("s") and not subject.endswith(("ss", "us", "as", "'s", "’s"))
        return is_plural or subject in words_for.BEFORE_A_VERB
    return False


def _describes_the_picture(context: Context, text: str) -> bool:
    """Datasets and captioning tools call a whole prompt a caption, as in: caption: "a dog on a beach"."""
    if last(context.clause_before) != "caption" or len(context.clause_before) > 2:
        return False
    if text.istitle() or any(map(usually_has_writing, context.before[:-1])):
        return False
    words = text.lower().split()
    return first(words) in ("a", "an") or len(words) > _LONGEST_PRINTED_CAPTION
