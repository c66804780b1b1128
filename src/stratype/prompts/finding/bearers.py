"""The second reason to letter a quotation: it is attached to a bearer, a thing that carries writing.

Tags are mostly typed in lower case, and names in title case. So the weaker a cue is, the more it asks of the text:
any text will do for a sign, one with a capital or a digit for a poster, and only one in capitals for a wall.
"""

from itertools import takewhile

from stratype.prompts.finding import vocabulary as words_for
from stratype.prompts.finding.context import (
    COMMA,
    QUOTATION,
    Context,
    can_have_writing,
    first,
    is_shouted,
    last,
    noun_phrase,
    usually_has_writing,
    verb_after,
)


def is_attached_to_a_bearer(context: Context, text: str) -> bool:
    rules = (
        _follows_its_bearer,
        _is_the_tag_after_a_sign,
        _is_a_printed_name,
        _precedes_its_bearer,
        _is_placed_on_a_bearer,
        _is_marked,
    )
    return any(rule(context, text) for rule in rules)


def _suits(noun: str, text: str) -> bool:
    """Whether a quotation that is attached to this noun is written on it."""
    if noun in words_for.SIGNS or noun in words_for.WRITING:
        return True
    if noun in words_for.PRINTED:
        return not text.islower()
    return noun in words_for.SURFACES and (is_shouted(text) or text.isdigit())


def _follows_its_bearer(context: Context, text: str) -> bool:
    """A sign "OPEN"; a billboard with a big red "X"; a screen in the hall displays "OPEN"."""
    clause = context.clause_before
    if _suits(last(clause), text):
        return True
    if last(clause) in words_for.SHOWS:
        is_displayed = last(clause).startswith("display")
        return any(is_displayed or _suits(word, text) for word in clause[-6:-1] if usually_has_writing(word))
    if last(clause) in words_for.MARKED or (last(clause) in words_for.WITH and last(clause[:-1]) in words_for.MARKED):
        return is_shouted(text) or (any(map(can_have_writing, clause)) and not text.islower())
    if noun_phrase(context.clause_after) and not verb_after(context)[0].endswith(("ed", "ing")):
        return False  # The quotation describes another noun, as in: a poster with "Ghibli" colours.
    modifiers = noun_phrase(clause[::-1])
    owner = clause[: len(clause) - len(modifiers)]
    if last(owner) not in words_for.WITH or (modifiers and not (is_shouted(text) or text.isdigit())):
        return False
    bearer = last(owner[:-1])
    return _suits(bearer, text) or (bearer == "cake" and not text.islower())


def _is_the_tag_after_a_sign(context: Context, text: str) -> bool:
    """Roadside sign, "NO VACANCY"; speech bubble, "Not today!"; typography, "Dream Big". Any other is just a tag."""
    tag = context.previous_clause
    if last(context.before) != COMMA or context.clause_after or words_for.DENIALS.any_in(tag):
        return False
    if last(tag) in words_for.LETTER_ARTS and text.istitle():
        words = text.lower().split()
        return not (_is_a_look(text) or words_for.STYLE.any_in(words) or words_for.QUALITY_TAGS.any_in(words))
    is_one_sign = (last(tag) in words_for.SIGNS or last(tag) in words_for.WRITING) and not last(tag).endswith("s")
    return is_one_sign and (is_shouted(text) or text.endswith(("!", "?")))


def _is_a_printed_name(context: Context, text: str) -> bool:
    """A book titled "Dune"; a cake with the name "Anna"; a logo for a bakery called "Crumbs"."""
    clause = context.clause_before
    cue = last(clause)
    if cue in ("number", "numbered") and any(map(str.isdigit, text)):
        return True
    is_in_another_script = not any(character.islower() or character.isupper() for character in text)
    if cue in ("character", "symbol") and len(text) == 1:
        return True
    if cue == "characters" and is_in_another_script and words_for.WITH.any_in(clause[-4:]):
        return True
    if cue in words_for.NAMING:
        has_bearer = any(map(usually_has_writing, context.before))
        is_a_heading = has_bearer and (cue.startswith(("tit", "tít", "quote")) or clause == ["the", "name"])
        is_on_a_thing = any(map(can_have_writing, clause)) and words_for.WITH.any_in(clause[-4:])
        is_in_capitals = has_bearer and is_shouted(text)
        return is_a_heading or is_on_a_thing or is_in_capitals or _names_a_place(context.clause_after)
    if cue in words_for.CALLED:
        named = clause[:-1] or context.previous_clause
        if cue in ("named", "called"):
            return usually_has_writing(last(named)) or _is_design_for(named)
        return any(map(usually_has_writing, named))
    return _is_design_for(clause) and (not text.islower() or last(clause[:-1]) in words_for.SIGNS)


def _is_design_for(clause: list[str]) -> bool:
    """Whether the clause ends as in: a poster for the film, or the cover of."""
    if last(clause) == "of":
        return last(clause[:-1]) in ("logo", "cover", "advert", "advertisement", "promotional-video")
    if "for" not in clause[-6:]:
        return False
    index = len(clause) - 1 - clause[::-1].index("for")
    purpose = clause[index + 1 :]
    is_one_phrase = noun_phrase(purpose, limit=5) == purpose
    thing = clause[:index]
    if last(thing) in words_for.DESIGNS:
        thing = thing[:-1]
    return is_one_phrase and usually_has_writing(last(thing))


def _precedes_its_bearer(context: Context, text: str) -> bool:
    """An "OPEN" neon sign; a "Jaws" poster; "OPEN" text."""
    if _is_a_look(text) or _is_a_gesture(context, text):
        return False
    nouns = list(takewhile(lambda word: word not in words_for.ARTICLES, noun_phrase(context.clause_after)))
    if text.islower():  # It is more likely to describe the thing, unless it stands right before one single sign.
        noun = first(nouns)
        is_a_kind = noun == "letter"  # A "love" letter.
        has_another_text = QUOTATION in context.after[:5] and not words_for.AND.any_in(context.after[:5])
        return _suits(noun, text) and not (noun.endswith("s") or is_a_kind or has_another_text)
    if _names_a_kind(text, nouns):
        return False
    is_title = first(nouns) == "title"
    return is_title or any(_suits(noun, text) for noun in nouns if noun != "neon" or noun == nouns[-1])


def _is_a_look(text: str) -> bool:
    return "-".join(text.lower().split()) in words_for.LOOKS


def _names_a_kind(text: str, nouns: list[str]) -> bool:
    """Whether one word with a capital tells what kind of thing follows, as in: a "Hawaiian" shirt."""
    if not (text.istitle() and text.isalpha()) or words_for.SIGNS.any_in(nouns):
        return False
    return words_for.GARMENTS.any_in(nouns) or text.lower() in words_for.PROPER_ADJECTIVES


def _is_a_gesture(context: Context, text: str) -> bool:
    """As in: he makes the "OK" sign, or a girl with a "peace" sign."""
    if text.lower() not in words_for.GESTURES:
        return False
    is_made = words_for.GESTURING.any_in(context.clause_before[-3:])
    return is_made or (text.islower() and words_for.SPEAKERS.any_in(context.before))


def _is_placed_on_a_bearer(context: Context, text: str) -> bool:
    """As in: "OPEN" on a sign; a mug with "Boss" on it; on the sign is "OPEN"."""
    after = context.clause_after
    before = context.clause_before
    if last(before) in words_for.BEING and first(before) in words_for.ON:
        return _suits(last(before[:-1]), text)
    if first(after) in words_for.BEING or first(after) in ("appears", "glowing", "glows", "visible", "shown"):
        after = after[1:]
    if first(after) not in words_for.ON and first(after) not in words_for.IN:
        return False
    if last(before) in words_for.CALLED or last(before) in words_for.SPEAKERS:
        return False
    place = noun_phrase(after[1:], limit=5)
    if first(after) in words_for.IN and not words_for.POSITIONS.any_in(place):
        return any("-bubble" in word or "-balloon" in word for word in place)
    if _suits(last(place), text):
        return True
    if is_shouted(text) and last(place) in words_for.POSITIONS and any(map(usually_has_writing, context.before)):
        return True
    has_it = last(before) in words_for.WITH or last(before) in words_for.SHOWS
    if has_it and last(place) == "it" and any(map(can_have_writing, before[-3:])):
        return True
    is_on_a_thing = _names_a_place(after) or can_have_writing(last(before[:-1]))
    is_on_a_person = last(before[:-1]) in words_for.SPEAKERS and last(place) in words_for.POSITIONS
    return has_it and is_on_a_thing and not is_on_a_person and not text.islower()


def _is_marked(context: Context, text: str) -> bool:
    """As in: "Boss" printed on a mug, but not: "Mona Lisa" painted in oils."""
    verb, following = verb_after(context)
    if verb not in words_for.MARKED or first(following) == "by":
        return False
    how = following[:5]
    if is_shouted(text) or any(map(usually_has_writing, how)) or "icing" in how or "frosting" in how:
        return True
    is_on_something = first(following) in words_for.ON or first(following) == "into" or _names_a_place(following)
    has_bearer = last(context.clause_before) in words_for.WITH
    if text.islower():
        return is_on_something and has_bearer and verb not in ("painted", "drawn", "displayed", "projected")
    is_a_picture = verb in ("painted", "drawn") and "the" not in following[:2] and not _names_a_place(following)
    return has_bearer or (is_on_something and not is_a_picture)


def _names_a_place(words: list[str]) -> bool:
    """Whether the words start as in: on it, in the sand, or at the top."""
    if first(words) not in words_for.ON and first(words) not in words_for.IN:
        return False
    place = noun_phrase(words[1:], limit=5)
    return first(place) in ("it", "its", "them") or last(place) in words_for.POSITIONS or can_have_writing(last(place))
