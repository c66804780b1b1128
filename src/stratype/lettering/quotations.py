"""Finds a prompt's quotations, telling quote marks from apostrophes and inches, and lettering from titles."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from stratype.lettering.phrases import BEARER

_REACH = 80  # How many characters on each side of a quotation are read to judge it.

# No body may run past the next mark that could open one, or past 500 characters, so the search takes linear time.
_LETTER = r"[^\W\u3000-\u9fff]"  # Chinese and Japanese put no space before a quote.
_ELISION = r"(?i:n|em|til|till|tis|twas|cause|bout|round|\d0s|\d\d(?!['’]))\b"
_INNER = rf"[^'‘’]|(?<={_LETTER})['‘’](?={_LETTER})|(?<=\s)['‘’](?={_ELISION})"
_POSSESSIVE = r"(?<=[sSnNoO\d])['’](?=\s+(?!(?i:on|in|at|and|or|with|written|printed|painted|is|are)\b)\w)"
_SINGLE = rf"(?<!{_LETTER})(?<![.!?)>'’])['‘’‚](?=[^\s'’])"
_QUOTATION = re.compile(
    rf"""“([^“”"]{{1,500}}|[^“”]{{1,500}})”
    | (?<!\d)(?!(?<=\d\s).\s)(?!(?<={_LETTER}|").\W)["“”„]([^"“”„]{{1,500}})(?!(?<=\s).\w)["“”]
    | (?<![\w'])(?:''|``)((?:[^'`]|'(?!')){{1,500}}+)''
    | {_SINGLE}((?:{_INNER}|{_POSSESSIVE}){{1,500}}+)(?<=\S)['’‘](?!{_LETTER})
    | {_SINGLE}((?:{_INNER}){{1,500}}+)(?<=\S)['’‘](?!{_LETTER})
    | «([^«»]{{1,500}})» | »([^«»]{{1,500}})« | ‹([^‹›]{{1,500}})›
    | [「『]([^「」『』]{{1,500}})[」』] | (?<!\w)`([^`]{{1,500}})`""",
    re.VERBOSE,
)

_WRITING_BEFORE = re.compile(
    r"""\b(?:says?|saying|reads?|spell(?:s|ing|ed|t)(?:\ out)?|letters?|words?|text|phrase|caption(?:ed)?|slogan
    |message|title|headline|label(?:l?ed)?|inscription|inscribed|written|writes|writing|sign)[\s:,(\\]*$""",
    re.VERBOSE | re.IGNORECASE,
)
_WRITING_AFTER = re.compile(
    r"\W*(?:(?:is|are) )?(?:written|printed|spel(?:led|t)|engraved|inscribed|lettering|text|sign|logo)\b", re.IGNORECASE
)
_REFERENCE_BEFORE = re.compile(
    r"""\b(?:(?:style|manner|spirit|aesthetic|vein|reminiscent|parody|pastiche)\ of|style\s*:|[aà]\ la|so.called
    |(?:inspired|influenced)\ by|based\ on|(?:homage|tribute|similar)\ to|as\ seen\ in|(?:cosplay|dressed)\ as
    |(?:scene|still|character|screenshot|screencap|frame)s?\ (?:from|in))
    (?:\ (?!(?:with|and|holding|featuring|showing|on)\b)(?:[\w'’-]+|\w\.)){0,5}[\s(\\]*$""",
    re.VERBOSE | re.IGNORECASE,
)
_WORK_BEFORE = re.compile(
    r"""(?:\b[A-Z]\w+(?:['’]s|s['’])|\bfrom|\b(?:the|\w+['’]s)\ (?:\w+\ )?
    (?:movie|film|show|series|anime|game|novel|song|opera|painting|masterpiece),?)\ $""",
    re.VERBOSE,
)
_REFERENCE_AFTER = re.compile(r",? by (?:van |de |da )?[A-Z]|[ -](?i:style|inspired|esque|themed|aesthetic|vibes?)\b")
_TITLED = re.compile(r"\b(?:poster|cover|logo|title|titled|marquee|banner)\b", re.IGNORECASE)
_DENIAL_BEFORE = re.compile(r"\b(?:no|without)(?: the| any)?(?: words?| letters?| text)? $", re.IGNORECASE)
_LIST = re.compile(r",? ?(?:and|or|&)? ?")
_DESCRIPTION = re.compile(r"(?:[Aa]n?|the)(?: [a-z<]\S*){2}|The(?: [a-z]\S*){3}|\S+ of |.*, .*, |\S+ [a-z].*, [a-z]")
_NICKNAME = re.compile(r"\b[A-Z][a-z]+ \W[^\n]{1,30}\W [A-Z][a-z]+")
_SCARE_QUOTES = re.compile(r"\b(?:an?|the|very) \W[a-z]+\W (?!(?:in|on|at|with|made)\b)[a-z]+")


class Quotation(NamedTuple):
    """What lies between a pair of quote marks, and whether it is meant to appear in the picture."""

    start: int
    end: int
    is_lettering: bool


def quotations(prompt: str) -> Iterator[Quotation]:
    """The prompt's outermost quotations, in order."""
    position, last_end, is_lettering = 0, None, True
    whole = (len(prompt) - len(prompt.lstrip()), len(prompt.rstrip()))
    while match := _QUOTATION.search(prompt, position):
        start, end = match.span(match.lastindex or 0)
        body = prompt[start:end]
        before = prompt[max(0, match.start() - _REACH) : match.start()]
        after = prompt[match.end() : match.end() + _REACH]
        elided = match[0][0] in "'‘’" and re.match(_ELISION, match[0][1:]) and not _is_written(before, after)
        if elided or (match.span() == whole and _DESCRIPTION.match(body)):  # Rock 'n' roll; a prompt pasted in quotes.
            position = start
            continue
        if last_end is None or not _LIST.fullmatch(prompt, last_end, match.start()) or _is_written(before, after):
            is_lettering = _is_lettering(before, after)  # Otherwise it shares the verdict on the list that it is in.
            is_lettering &= _is_written(before, after) or not _is_aside(before, match[0], after)
        position = last_end = match.end()
        if text := body.strip().removesuffix("\\").rstrip(", "):
            start += len(body) - len(body.lstrip())
            yield Quotation(start, start + len(text), is_lettering)


def _is_written(before: str, after: str) -> bool:
    return bool(_WRITING_BEFORE.search(before) or _WRITING_AFTER.match(after))


def _is_aside(before: str, quoted: str, after: str) -> bool:
    """Whether the quotes mark a nickname or an ironic adjective, with nothing near that could bear the words."""
    neighbours = " ".join([*before.split(" ")[-2:-1], quoted, *after.split(" ")[1:2]])
    return not BEARER.search(f"{before} {after}") and any(own.match(neighbours) for own in (_NICKNAME, _SCARE_QUOTES))


def _is_lettering(before: str, after: str) -> bool:
    """A quotation is lettering unless it is ruled out, or names a work that the picture only takes after."""
    if _DENIAL_BEFORE.search(before):
        return False
    if _is_written(before, after):
        return True
    if _REFERENCE_BEFORE.search(before):
        return False
    names_a_work = _WORK_BEFORE.search(before) or _REFERENCE_AFTER.match(after)
    return not names_a_work or _TITLED.search(f"{before} {after}") is not None
