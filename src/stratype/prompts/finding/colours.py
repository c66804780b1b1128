"""Finds the colour that a prompt gives a text, as in `"OPEN" in yellow letters`. Where in doubt it finds none."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from PIL import ImageColor

from stratype.prompts.finding.quotations import QUOTE_MARKS
from stratype.prompts.finding.texts import FoundText, find_texts

_HUES = (
    "black|white|grey|gray|red|orange|yellow|green|teal|cyan|turquoise|blue|navy|purple|violet|magenta|pink|brown|beige"
    "|crimson|maroon|lime|indigo|golden|gold|silver"
)
_STYLES = (
    "big|large|huge|small|tiny|bold|thick|thin|bright|vivid|glowing|neon|capital|uppercase|lowercase|block|cursive"
    "|italic|serif|sans-serif|handwritten|painted|printed|embroidered|coloured|colored"
)
_WRITING = "text|letters?|lettering|words?|writing|font|typeface|typography|capitals|digits?|numbers?|title|inscription"
_MEDIA = "ink|paint|chalk|neon|type|print|script|marker|thread"
_VERBS = "written|painted|printed|embroidered|lettered|set"

_COLOUR = rf"(?:(?P<shade>light|dark)[ -])?(?P<hue>{_HUES})"
_STYLE_RUN = rf"(?:,?[ -](?:{_STYLES})){{0,4}}"

# "yellow text", "red neon letters"
_BEFORE_WRITING = re.compile(rf"(?<![\w-]){_COLOUR}{_STYLE_RUN} (?:{_WRITING})(?![\w-])", re.IGNORECASE)
# `"OPEN" in red`, `"OPEN" written in bold red chalk`
_AFTER_TEXT = re.compile(
    rf"[{QUOTE_MARKS}]?(?: (?:{_VERBS}))?(?: on it)? in{_STYLE_RUN} {_COLOUR}"
    rf"(?= (?:{_MEDIA})\b|\s{{0,4}}(?:$|[,.;:)])| (?:on|in|at|against|over|under|above|below|with|and)\b)",
    re.IGNORECASE,
)
# What makes a colour one of several, or denies it.
_SPOILED_BEFORE = re.compile(rf"\b(?:no|not|without|(?:{_HUES})(?:,| and| or| to| &)?) $", re.IGNORECASE)
_SPOILED_AFTER = re.compile(rf"(?:,| and| or) (?:{_HUES})\b", re.IGNORECASE)
# What joins "yellow text" to the text that follows it, and one text of a list to the next.
_INTRODUCES = re.compile(
    rf"(?: on it)?(?: that| which)?(?: (?:say|read|spell)(?:s|ing)?(?: out)?)?:? ?[{QUOTE_MARKS}]?",
    re.IGNORECASE,
)
_CONTINUES_LIST = re.compile(rf"[{QUOTE_MARKS}]?,?(?: and)? [{QUOTE_MARKS}]?", re.IGNORECASE)
_LOOK_BEHIND = 20  # Characters.


@dataclass(frozen=True)
class _Phrase:
    colour: str
    start: int
    end: int


def find_colours(prompt: str, texts: Sequence[str]) -> list[str | None]:
    """For each of `texts`, the CSS name of the colour that `prompt` gives it, if it gives one."""
    found = find_texts(prompt)
    phrases = list(_phrases(prompt, found))
    colours = _colours_of_found(prompt, found, phrases)

    unclaimed = [(_folded(text.text), colour) for text, colour in zip(found, colours, strict=True)]
    only_colour = phrases[0].colour if len(phrases) == 1 and not found else None
    result = []
    for text in texts:
        match = next((pair for pair in unclaimed if pair[0] == _folded(text)), None)
        if match:
            unclaimed.remove(match)
        result.append(match[1] if match else only_colour)
    return result


def _phrases(prompt: str, found: Sequence[FoundText]) -> Iterator[_Phrase]:
    matches = list(_BEFORE_WRITING.finditer(prompt))
    for text in found:
        if match := _AFTER_TEXT.match(prompt, text.end):
            matches.append(match)
    for match in matches:
        start = match.start("shade" if match["shade"] else "hue")
        is_lettered = any(text.start <= start < text.end for text in found)
        is_one_of_several = _SPOILED_AFTER.match(prompt, match.end("hue"))
        if is_lettered or is_one_of_several or _SPOILED_BEFORE.search(prompt[max(0, start - _LOOK_BEHIND) : start]):
            continue
        yield _Phrase(_css_name(match["shade"], match["hue"]), start, match.end())


def _colours_of_found(prompt: str, found: Sequence[FoundText], phrases: Sequence[_Phrase]) -> list[str | None]:
    """A phrase colours the text that it introduces, or else the one before it, and the rest of that text's list."""
    colours: list[str | None] = [None] * len(found)
    directions = {}
    for phrase in phrases if found else ():
        following = sum(text.start < phrase.start for text in found)
        introduces = following < len(found) and _INTRODUCES.fullmatch(prompt, phrase.end, found[following].start)
        index = following if introduces or following == 0 else following - 1
        if colours[index] is None:
            colours[index] = phrase.colour
            directions[index] = 1 if index == following else -1

    for index, direction in directions.items():
        neighbour = index + direction
        while 0 <= neighbour < len(found) and colours[neighbour] is None:
            earlier = min(neighbour, neighbour - direction)
            if not _CONTINUES_LIST.fullmatch(prompt, found[earlier].end, found[earlier + 1].start):
                break
            colours[neighbour] = colours[index]
            neighbour += direction
    return colours


def _css_name(shade: str | None, hue: str) -> str:
    """A shade that CSS lacks, such as dark pink, is taken for the plain colour."""
    hue = hue.lower().replace("golden", "gold")
    shaded = (shade or "").lower() + hue
    return shaded if shaded in ImageColor.colormap else hue


def _folded(text: str) -> list[str]:
    return text.replace(r"\n", " ").casefold().split()
