"""Decides which quotations are lettering. Each needs a reason in the words that it is attached to."""

from itertools import dropwhile

from stratype.prompts.finding import vocabulary as words_for
from stratype.prompts.finding.bearers import is_attached_to_a_bearer
from stratype.prompts.finding.cjk import has_cjk_cue
from stratype.prompts.finding.context import (
    COMMA,
    QUOTATION,
    Context,
    can_have_writing,
    first,
    is_denied,
    is_shouted,
    last,
    split_words,
    usually_has_writing,
)
from stratype.prompts.finding.figurative import is_figurative
from stratype.prompts.finding.quotations import Quotation
from stratype.prompts.finding.writing import is_introduced_as_writing, is_said_to_be_written


def lettered_quotations(masked: str, quotations: list[Quotation]) -> list[Quotation]:
    """Those that have a reason. `masked` is the prompt with every quotation overwritten by quote marks."""
    contexts = [Context.around(masked, quotation.opening, quotation.closing) for quotation in quotations]
    lettered: list[Quotation] = []
    for members in _lists(masked, quotations):
        if is_denied(contexts[members[0]].clause_before) or _describes(contexts[members[-1]]):
            continue
        candidates = [index for index in members if not _names_a_style(contexts[index], quotations[index].text)]
        follows_a_text = bool(lettered) and lettered[-1] is quotations[members[0] - 1]
        if any(_has_reason(contexts[index], quotations[index].text, follows_a_text) for index in candidates):
            lettered.extend(quotations[index] for index in candidates)
    return lettered


def _lists(masked: str, quotations: list[Quotation]) -> list[list[int]]:
    """The quotations' indices, grouped into lists that share one reason, such as: "tea", "rice" and "salt"."""
    lists: list[list[int]] = []
    has_conjunction = False
    for index in reversed(range(len(quotations))):  # Backwards, since it is a final "and" that makes commas a list.
        quotation = quotations[index]
        is_joined = False
        if lists:
            following = quotations[index + 1]
            gap = split_words(masked[quotation.closing : following.opening])
            if gap in ([], [COMMA]):
                is_joined = has_conjunction or _look_alike(quotation.text, following.text, has_comma=bool(gap))
            elif gap[:-1] in ([], [COMMA]) and gap[-1] in words_for.AND:
                is_joined = True
                has_conjunction = True
        if is_joined:
            lists[-1].append(index)
        else:
            lists.append([index])
            has_conjunction = False
    return [members[::-1] for members in reversed(lists)]


def _look_alike(text: str, following: str, has_comma: bool) -> bool:
    if has_comma:
        return is_shouted(text) and is_shouted(following)
    return text.islower() == following.islower()


def _describes(context: Context) -> bool:
    """As in: the word "cozy" best describes this attic."""
    return any(word in ("describe", "describes") for word in context.clause_after[:3])


def _names_a_style(context: Context, text: str) -> bool:
    """Whether a quotation names a style, as in: "Akira" style, or "Vogue" cover aesthetic."""
    if is_introduced_as_writing(context, text):
        return False
    after = list(dropwhile(usually_has_writing, context.clause_after))
    return first(after) in words_for.STYLE and not words_for.TYPE.any_in(after[:3]) and "text" not in after[:3]


def _has_reason(context: Context, text: str, follows_a_text: bool) -> bool:
    if context.follows_a_colon and text in words_for.BLANKS:
        return False
    if is_figurative(context, text):
        return False
    if is_said_to_be_written(context, text) or has_cjk_cue(context):
        return True
    if _takes_after(context.clause_before):
        return False
    if follows_a_text and _is_a_further_line(context, text):
        return True
    return is_attached_to_a_bearer(context, text)


def _takes_after(clause: list[str]) -> bool:
    """Whether the clause ends by naming a source, as in: in the style of the poster, or from the book."""
    for word in reversed(clause[-6:]):
        if word in words_for.TAKES_AFTER:
            return word not in ("style", "aesthetic") or not can_have_writing(last(clause))
        if word in words_for.WITH or word in words_for.SHOWS or word in words_for.CALLED:
            return False
    return False


def _is_a_further_line(context: Context, text: str) -> bool:
    """A sign that says "OPEN" at the top and "ALL NIGHT" below."""
    sentence = context.sentence_before
    is_placed = words_for.POSITIONS.any_in(context.clause_after[:4]) or words_for.POSITIONS.any_in(sentence[-2:])
    link = last(sentence[:-1]) if last(sentence) in ("it", "that") else last(sentence)
    is_linked = link in (COMMA, "with") or link in words_for.AND or link in words_for.POSITIONS
    return QUOTATION in sentence and is_linked and is_placed and not text.islower()
