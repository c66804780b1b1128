"""Finds text that a prompt gives without quotes, from English cues: "the letter A", "a sign that says Open Late"."""

import re
from collections.abc import Iterator

from stratype.prompts.finding import vocabulary as words_for
from stratype.prompts.finding.context import (
    Context,
    can_have_writing,
    casts_a_spell,
    is_denied,
    is_shouted,
    last,
    thing_says,
    usually_has_writing,
)
from stratype.prompts.finding.quotations import QUOTE_MARKS
from stratype.prompts.finding.runs import (
    Words,
    capital_run,
    ends_here,
    ends_whole,
    running_words,
    starts_whole,
    text_of,
    words_from,
)
from stratype.prompts.finding.vocabulary import WordList

Span = tuple[int, int]

_FUNCTION_WORDS = WordList("of for from to as and or but which is are was its them a an the this his her their")
_DESCRIBES_A_TEXT = WordList("cloud search art centered centred blurred removed hidden aligned faded visible missing")
_NAMES_A_TEXT = re.compile(r"the (?:words?|letters?|number|phrase) ", re.IGNORECASE)

_GAP = r"(?:\s*+:\s*+(?![+-]?[\d.]+\s*[)\]])|\s++)\(*+"  # A colon may introduce a text, or else a weight.
_LONE_CHARACTER = rf"[^\s,.;:()\[\]<>|\\{QUOTE_MARKS}-](?![\w'’-]|[.&]\w)"

_CHARACTER_CUE = re.compile(
    rf"\b(?P<the>the )?(?:letters?|(?:upper|lower)[ -]?case|capital|digit|numeral|symbol){_GAP}(?={_LONE_CHARACTER})",
    re.IGNORECASE,
)
_NEXT_CHARACTER = re.compile(r"(?:,? and |,? & |, ?| )(?=[^\W_a-z](?![\w'’-]))")
_NUMBER_CUE = re.compile(
    rf"(?:^|\b(?:(?P<the>the)|a|with) (?:\w+ ){{0,2}})(?:number|digits?|numeral){_GAP}(?=\d)", re.IGNORECASE
)
_NOUN_CUE = re.compile(
    rf"""\b(?P<the>(?:with\ )?the\ )?
    (?P<cue>words?|letters|text|phrase|caption(?:ed)?|slogan|inscription|headline
    | (?<!\ba\ )labell?ed | (?<!\ban\ )inscribed
    | (?<=with\ the\ )(?:name|title|message)){_GAP}""",
    re.VERBOSE | re.IGNORECASE,
)
_VERB_CUE = re.compile(rf"\b(?P<cue>says?|saying|reads|reading|spell(?:s|ing)?)(?P<out> out)?{_GAP}", re.IGNORECASE)
_START_OF_CAPITALS = re.compile(r"(?<![^\s(\[])(?P<with>with )?(?=[^\sa-z_(\[])")
_WRITTEN_AFTER = re.compile(
    r" (?:is )?(?:(?:written|spel(?:led|t)|inscribed|lettered)(?! by)|in (?:\w+ ){0,3}letters)\b"
)


def cued_phrases(prompt: str) -> Iterator[Span]:
    """The spans that a cue points to, in no order. They may overlap."""
    for rule in (_characters, _numbers, _named, _said, _written):
        yield from rule(prompt)


def _characters(prompt: str) -> Iterator[Span]:
    """Finds "the letter A" and "the letters X, Y and Z", but not "the letter a friend wrote"."""
    end = 0
    for cue in _cues(_CHARACTER_CUE, prompt):
        start = cue.end()
        character = prompt[start]
        is_no_word = character not in "aiI" and (cue["the"] or character.isupper())
        if start < end or not (is_no_word or ends_here(prompt, start + 1)):
            continue
        word = text_of(words_from(prompt, start)[:1])
        end = start + max(len(word.rstrip("!?")), 1)  # An accent or a sign may follow, as in A+.
        yield start, end
        while "letters" in cue[0].lower() and (following := _NEXT_CHARACTER.match(prompt, end)):
            end = following.end() + 1
            yield following.end(), end


def _numbers(prompt: str) -> Iterator[Span]:
    """Finds "the number 42", but not "a number 2 pencil", "the number 1 fan" or "Chanel number 5"."""
    for cue in _cues(_NUMBER_CUE, prompt):
        number, *following = words_from(prompt, cue.end())
        if following and following[0][0][0].isdigit():
            continue
        if ends_here(prompt, number.end()) or (cue["the"] and number[0] != "1"):
            yield number.span()


def _named(prompt: str) -> Iterator[Span]:
    """Finds "the word STOP" and "with the text hello", but not "the word of God" or "in bold red letters"."""
    for cue in _cues(_NOUN_CUE, prompt):
        if cue["cue"].lower() in ("name", "title") and not _is_on_a_thing(cue):
            continue
        capitals = _capitalised(prompt, cue)
        words = _named_in_capitals(cue, capitals) if capitals else _named_in_lower_case(prompt, cue)
        is_the_one_word = cue["cue"].lower() == "word" and len(words) == 1 and not is_shouted(text_of(words))
        if words and (is_the_one_word or ends_whole(prompt, words)):
            yield _span(words)


def _is_on_a_thing(cue: re.Match[str]) -> bool:
    """Tells "a cake with the name Anna" from "a girl with the name Anna"."""
    return can_have_writing(last(Context.around(cue.string, *cue.span()).clause_before))


def _named_in_capitals(cue: re.Match[str], capitals: Words) -> Words:
    noun = cue["cue"].lower()
    if is_shouted(text_of(capitals)):
        return capitals
    if noun == "word":
        return capitals[:1]
    # A bare noun may close a phrase that a style tag follows: "red letters 4K", "text Helvetica".
    return capitals if cue["the"] or noun.endswith("ed") or ":" in cue[0] else []


def _named_in_lower_case(prompt: str, cue: re.Match[str]) -> Words:
    noun = cue["cue"].lower()
    article = (cue["the"] or "").lower()
    if "with" not in article and not (article and noun in ("word", "words", "phrase")):
        return []
    words = running_words(prompt, cue.end())
    opening = text_of(words[:1]).lower()
    if opening in _FUNCTION_WORDS or opening in _DESCRIBES_A_TEXT or opening in words_for.PLACING:
        return []
    return words if noun != "word" or len(words) == 1 else []


def _said(prompt: str) -> Iterator[Span]:
    """Finds "a sign that says keep out", but not "a man saying goodbye" or "a girl reading Hamlet"."""
    for cue in _cues(_VERB_CUE, prompt):
        words = _capitalised(prompt, cue) or running_words(prompt, cue.end())
        if not words or _NAMES_A_TEXT.match(prompt, cue.end()):
            continue
        if _means_writing(cue, text_of(words)) and ends_whole(prompt, words):
            yield _span(words)


def _means_writing(cue: re.Match[str], text: str) -> bool:
    """Without quotes the verb has more meanings: a wizard casts spells out of a book, and a robot reads books."""
    verb = cue["cue"].lower()
    context = Context.around(cue.string, cue.start(), cue.end())
    clause = context.clause_before
    is_prose = text.split()[0] in _FUNCTION_WORDS
    if verb.startswith("spell"):
        if is_prose or casts_a_spell(clause):
            return False
        if cue["out"]:
            return True
        verb = "says"
    elif cue["out"]:
        return False
    is_relative = last(clause) in words_for.RELATIVES
    has_bearer = any(map(usually_has_writing, clause))
    if not (has_bearer or is_shouted(text) or (is_relative and verb in words_for.SAYS)):
        return False
    if verb == "reading" and not is_shouted(text):
        is_a_setting = words_for.SPEAKERS.any_in(clause) and not any(word.startswith("hold") for word in clause)
        if is_prose or is_a_setting or not (words_for.SIGNS.any_in(clause) or text[0].isupper()):
            return False
    return thing_says([*context.before, verb], text)


def _written(prompt: str) -> Iterator[Span]:
    """Finds "SALE written on a window" and "with Good Luck written on it", but not "Poems written by hand"."""
    end = 0
    for cue in _START_OF_CAPITALS.finditer(prompt):
        words = capital_run(words_from(prompt, cue.end())) if cue.end() >= end else []
        if not words:
            continue
        end = words[-1].end()
        is_set_apart = cue["with"] or (len(text_of(words)) > 1 and is_shouted(text_of(words)))
        if is_set_apart and _WRITTEN_AFTER.match(prompt, end) and starts_whole(prompt, words) and not _is_denied(cue):
            yield _span(words)


def _cues(pattern: re.Pattern[str], prompt: str) -> Iterator[re.Match[str]]:
    return (cue for cue in pattern.finditer(prompt) if not _is_denied(cue))


def _is_denied(cue: re.Match[str]) -> bool:
    return is_denied(Context.around(cue.string, *cue.span()).clause_before)


def _capitalised(prompt: str, cue: re.Match[str]) -> Words:
    """The words after a cue that capitals set apart. Where the cue itself has them, they set nothing apart."""
    is_title_case = cue["cue"].istitle() and cue.start("cue") > 0 and ":" not in cue[0]
    if cue["cue"].isupper() or is_title_case:
        return []
    run = capital_run(words_from(prompt, cue.end()))
    text = text_of(run)
    starts_a_sentence = len(run) == 1 and (text.istitle() or not any(map(str.isalpha, text)))
    if starts_a_sentence:
        return running_words(prompt, cue.end()) or run
    return run


def _span(words: Words) -> Span:
    return words[0].start(), words[-1].end()
