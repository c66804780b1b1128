"""Finds text that a prompt gives without quotes, from English cues: "the letter A", "a sign that says Open Late"."""

import re
from collections.abc import Iterator
from itertools import takewhile

Span = tuple[int, int]
Words = list[re.Match[str]]

_MAX_WORDS = 12  # A longer run is a description whose end we failed to see.
_REACH = 60  # How many characters before a cue are read to judge it.

# Commas, points and colons join digits, as in 1,000 and 9:30, but a weight such as "7:1.2)" is no part of a word.
_PLAIN = r"""[^\s,.;:!?()\[\]{}<>|\\"“”«»'‘’—–]"""
_WORD = re.compile(
    rf"(?!BREAK\b|-\s)(?:(?:Dr|Mrs?|Ms|St)\. )?{_PLAIN}(?:{_PLAIN}|['’.](?=\w)|(?<=\d)[,:](?=\d++(?![.\d]*\))))*"
    r"(?:(?:, [A-Z]\w*)?[!?]+)?"  # "Hello, World!" is one exclamation.
)

# Words that show where an unquoted text ends, or that none begins.
_PLACING = "on|in|at|with|by|under|over|above|below|behind|beside|near|next|against|across|inside|onto|around|while"
_MAKING = (
    "written|printed|painted|drawn|carved|engraved|embroidered|inscribed|spelled|spelt|made|formed|shaped|glowing"
    "|floating|hanging|standing|sitting|mounted|displayed|rendered|using"
)
_FUNCTION = re.compile("of|for|from|to|as|and|or|but|which|is|are|was|its|them|a|an|the|this|his|her|their", re.I)
_ENDS_A_TEXT = re.compile(rf"(?:{_PLACING}|{_MAKING}|(?:and|is|are) (?:an?|the|is|{_PLACING}|{_MAKING}))\b", re.I)
_OPENS_NO_TEXT = re.compile(
    rf"(?:{_PLACING}|{_MAKING}|that|nothing|something|anything|what|how|it|so|mistakes?|errors?)\b"
)
_NAMES_A_TEXT = re.compile(r"the (?:words?|letters?|number|phrase) ", re.I)
_DESCRIBES_A_TEXT = re.compile("cloud|search|art|(?:cent[er]+|blurr|remov|hidd|align|fad)e[dn]|visible|missing", re.I)
_LINKS_A_TITLE = re.compile("of|to|the|and|for|a|is|my|your|&")
_STYLE_TAG = re.compile(r"(?:(?:\d+[DK]|U?HDR?|DSLR|CGI|RAW|LED) ?)+")

# What comes before "says" or "reads" tells writing from speech.
_SIGN = (
    "sign(?:post)?|banner|poster|placard|plaque|label|sticker|badge|tag|notice|\\w*board|graffiti|neon|logo|headline"
    "|caption|text|lettering|letters|words|bubble|marquee|storefront|inscription|message|title"
)
_GOODS = "(?:t-?|sweat)?shirt|hoodie|cap|hat|mug|cup|cake|flag|tattoo|note|card|screen|(?:door)?mat|cover|tile|balloon"
BEARER = re.compile(rf"\b(?:{_SIGN}|{_GOODS})s?\b", re.I)
_AS_SUBJECT = rf"s?(?: (?:{_PLACING})(?: [\w-]+){{1,3}})?,? (?:that |which )?$"
_SIGN_BEFORE = re.compile(rf"\b(?:{_SIGN}){_AS_SUBJECT}", re.I)
_GOODS_BEFORE = re.compile(rf"\b(?:{_GOODS}){_AS_SUBJECT}", re.I)
_SPEAKER = r"\b(?:(?:wo)?m[ae]n|person|people|boy|girl|child|kid|lady|guy|friend|teacher|face|look|smile|expression)s?"
_SPEAKER_BEFORE = re.compile(rf"{_SPEAKER},? (?:that |which )?$|\bwho $", re.I)
_SETTING_BEFORE = re.compile(r"\b(?:in|wearing|by|near|under|beside|at) (?:[\w-]+ ){1,4}$", re.I)
_RELATIVE_BEFORE = re.compile(r"\b(?:that|which) $", re.I)
_DENIAL_BEFORE = re.compile(r"\b(?:no|without|not|never)(?: the| any| an?)? $", re.I)

# The cues.
_GAP = r"(?:\s*+:\s*+(?![+-]?[\d.]+\s*[)\]])|\s++)\(*+"  # A colon may introduce a text, or else a weight.
_CHARACTER = re.compile(
    rf"""\b(?P<the>the\ )?(?:letters?|(?:upper|lower)[ -]?case|capital|digit|numeral|symbol){_GAP}
    (?=[^\s,.;:()\[\]<>|"'-](?![\w'’-]|[.&]\w))""",
    re.VERBOSE | re.I,
)
_NEXT_CHARACTER = re.compile(r"(?:,? and |,? & |, ?| )(?=[^\W_a-z](?![\w'’-]))")
_NUMBER = re.compile(rf"(?:^|\b(?:(?P<the>the)|a|with) (?:\w+ ){{0,2}})(?:number|digits?|numeral){_GAP}(?=\d)", re.I)
_NOUN = re.compile(
    rf"""\b(?P<the>(?:with\ )?the\ )?(?P<cue>words?|letters|text|phrase|caption(?:ed)?|slogan|inscription|headline
    |(?<!\ba\ )labell?ed|(?<!\ban\ )inscribed|(?<=with\ the\ )(?:name|title|message)){_GAP}""",
    re.VERBOSE | re.I,
)
_VERB = re.compile(rf"\b(?P<cue>says?|saying|reads|reading|spell(?:s|ing)?)(?P<out> out)?{_GAP}", re.I)
_CAPITAL = re.compile(r"(?<![^\s(\[])(?P<with>with )?(?=[^\Wa-z_])")
_WRITTEN_AFTER = re.compile(r" (?:is )?(?:written|spel(?:led|t)|inscribed|lettered|in (?:\w+ ){0,3}letters)\b")


def cued_phrases(prompt: str) -> Iterator[Span]:
    """The spans that a cue points to, in no order. They may overlap."""
    for rule in (_characters, _numbers, _named, _said, _written):
        yield from rule(prompt)


def _characters(prompt: str) -> Iterator[Span]:
    """Finds "the letter A" and "the letters X, Y and Z", but not "the letter a friend wrote"."""
    end = 0
    for cue in _cues(_CHARACTER, prompt):
        start, character = cue.end(), prompt[cue.end()]
        is_no_word = character not in "aiI" and (cue["the"] or character.isupper())
        if start < end or not (is_no_word or _ends_here(prompt, start + 1)):
            continue
        yield start, (end := start + 1)
        while "letters" in cue[0].lower() and (following := _NEXT_CHARACTER.match(prompt, end)):
            yield following.end(), (end := following.end() + 1)


def _numbers(prompt: str) -> Iterator[Span]:
    """Finds "the number 42", but not "a number 2 pencil", "the number 1 fan" or "Chanel number 5"."""
    for cue in _cues(_NUMBER, prompt):
        if (word := _WORD.match(prompt, cue.end())) and (
            _ends_here(prompt, word.end()) or (cue["the"] and word[0] != "1")
        ):
            yield word.span()


def _named(prompt: str) -> Iterator[Span]:
    """Finds "the word STOP" and "with the text hello", but not "the word of God" or "in bold red letters"."""
    for cue in _cues(_NOUN, prompt):
        noun, article = cue["cue"].lower(), (cue["the"] or "").lower()
        if capitals := _capitalised(prompt, cue):
            # Bare, the noun may close a phrase that a style tag follows: "red letters 4K", "text Helvetica".
            if article or noun == "word" or noun.endswith("ed") or ":" in cue[0] or _is_shouted(capitals):
                yield _span(capitals[:1] if noun == "word" and not _is_shouted(capitals) else capitals)
        elif "with" in article or (article and noun in ("word", "words", "phrase")):
            words = _running(prompt, cue.end())
            prose = (_FUNCTION, _ENDS_A_TEXT, _DESCRIBES_A_TEXT)
            is_text = words and not any(kind.fullmatch(words[0][0]) for kind in prose)
            if is_text and (noun != "word" or len(words) == 1):
                yield _span(words)


def _said(prompt: str) -> Iterator[Span]:
    """Finds "a sign that says keep out", but not "a man saying goodbye" or "a girl reading Hamlet"."""
    for cue in _cues(_VERB, prompt):
        capitals = _capitalised(prompt, cue)
        words = capitals or _running(prompt, cue.end())
        if words and not _NAMES_A_TEXT.match(prompt, cue.end()) and _means_writing(cue, words[0][0], capitals):
            yield _span(words)


def _means_writing(cue: re.Match[str], first_word: str, capitals: Words) -> bool:
    """Whether the subject of "says" or "reads" is a thing that bears the words, rather than someone who speaks them."""
    verb, before = cue["cue"].lower(), _before(cue)
    if _SPEAKER_BEFORE.search(before):
        return False
    on_sign, on_goods = _SIGN_BEFORE.search(before), _GOODS_BEFORE.search(before)
    is_relative, is_shouted = _RELATIVE_BEFORE.search(before), _is_shouted(capitals)
    is_subject = is_relative or not _SETTING_BEFORE.search(before)  # Not so in "a boy by a sign reading Dune".
    if verb == "reading":  # People read too, and what they read is not to be lettered.
        is_read = capitals or not _FUNCTION.fullmatch(first_word)
        return bool((on_sign and is_subject and is_read) or ((on_sign or on_goods) and is_shouted))
    if (on_sign or on_goods) and (is_subject or capitals):
        return True
    return bool(is_relative and is_shouted if verb == "reads" else cue["out"] or is_relative or is_shouted)


def _written(prompt: str) -> Iterator[Span]:
    """Finds "SALE written on a window" and "with Good Luck written on it", but not "Poems written by hand"."""
    end = 0
    for cue in _cues(_CAPITAL, prompt):
        if cue.end() >= end and (words := _capital_run(_words(prompt, cue.end()))):
            end = words[-1].end()
            if _WRITTEN_AFTER.match(prompt, end) and (cue["with"] or _is_shouted(words)):
                yield _span(words)


def _cues(pattern: re.Pattern[str], prompt: str) -> Iterator[re.Match[str]]:
    return (cue for cue in pattern.finditer(prompt) if not _DENIAL_BEFORE.search(_before(cue)))


def _before(cue: re.Match[str]) -> str:
    return cue.string[max(0, cue.start() - _REACH) : cue.start()]


def _words(prompt: str, start: int) -> Words:
    """The words from `start` to the next punctuation, or one more than a text may have."""
    words: Words = []
    while len(words) <= _MAX_WORDS and (word := _WORD.match(prompt, start)):
        words.append(word)
        if word[0][-1] in "!?" or not prompt.startswith(" ", word.end()):
            break
        start = word.end() + 1
    return words


def _running(prompt: str, start: int) -> Words:
    """The words from `start` to where the prompt goes back to describing the picture."""
    words = _words(prompt, start)
    words[1:] = takewhile(lambda word: not _ENDS_A_TEXT.match(prompt, word.start()), words[1:])
    return [] if len(words) > _MAX_WORDS or _OPENS_NO_TEXT.match(prompt, start) else words


def _capitalised(prompt: str, cue: re.Match[str]) -> Words:
    """The words after a cue that capitals set apart. Where the cue itself has them, they set nothing apart."""
    if cue["cue"].isupper() or (cue["cue"].istitle() and cue.start("cue") > 0 and ":" not in cue[0]):
        return []
    run = _capital_run(_words(prompt, cue.end()))
    is_sentence = len(run) == 1 and (run[0][0].istitle() or run[0][0].isdigit())
    return (is_sentence and _running(prompt, cue.end())) or run


def _capital_run(words: Words) -> Words:
    """The leading words that are in capitals, or in title case with its small words."""
    run: Words = []
    for index, word in enumerate(words[:_MAX_WORDS]):
        if not word[0].islower() and word[0] != "&":
            run = words[: index + 1]
        elif not run or not _LINKS_A_TITLE.fullmatch(word[0]) or (word[0] != "&" and _is_shouted(run)):
            break
    return run


def _is_shouted(words: Words) -> bool:
    text = " ".join(word[0] for word in words)
    return text.isupper() and len(text) > 1 and not _STYLE_TAG.fullmatch(text)


def _ends_here(prompt: str, end: int) -> bool:
    """Whether what follows `end` is punctuation, or goes on to say where and how a text is written."""
    return not (prompt.startswith(" ", end) and _WORD.match(prompt, end + 1)) or bool(
        _ENDS_A_TEXT.match(prompt, end + 1)
    )


def _span(words: Words) -> Span:
    return words[0].start(), words[-1].end()
