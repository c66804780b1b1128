"""Finds where a text without quotes starts and ends. A text is lettered whole or not at all."""

import re

from stratype.prompts.finding import vocabulary as words_for
from stratype.prompts.finding.context import is_shouted
from stratype.prompts.finding.quotations import QUOTE_MARKS
from stratype.prompts.finding.vocabulary import WordList

Words = list[re.Match[str]]

_MAX_WORDS = 12  # A longer run is a description whose end we failed to see.

_PLAIN = rf"[^\s,.;:!?()\[\]{{}}<>|\\—–，。、{QUOTE_MARKS}]"
_WORD = re.compile(
    rf"""(?!BREAK\b|-\s)
    (?:(?:Dr|Mrs?|Ms|St)\.\ )?
    (?:{_PLAIN}|<3)
    (?:{_PLAIN}
        | <3 | \\n
        | ['’.?](?=\w) | ://                # Don't, and web addresses.
        | (?<=\d)[,:](?=\d++(?![.\d]*\)))   # 1,000 and 9:30, but not the weight in (7:1.2).
        | (?<=\.[^\W\d])\.                  # The last point of U.S.A.
    )*
    (?:(?:,\ [A-Z]\w*)?[!?]+)?              # "Hello, World!" is one exclamation.
    """,
    re.VERBOSE,
)
_CLEAR_END = re.compile(
    r"""\s*(?: $ | [,.;，。、|)\]}\n] | BREAK\b
    | :\s*[+-]?[\d.]+\s*[)\]]       # The text's own weight.
    | \([^()]{1,80}:[\d.]+\)        # A weighted tag.
    | <\w[^<>]*>                    # A concept or a LoRA.
    )""",
    re.VERBOSE,
)
_NEXT_CLAUSE = re.compile(r"[,.;]? *")
_LINKS_A_TITLE = WordList("of to the and for a is my your &")
_OPENS_NO_TEXT = WordList("that nothing something anything what how it so mistake mistakes error errors")


def text_of(words: Words) -> str:
    return " ".join(word[0] for word in words)


def words_from(prompt: str, start: int) -> Words:
    """The words from `start` to the next punctuation, or one more than a text may have."""
    words: Words = []
    while len(words) <= _MAX_WORDS and (word := _WORD.match(prompt, start)):
        words.append(word)
        if word[0][-1] in "!?" or not prompt.startswith(" ", word.end()):
            break
        start = word.end() + 1
    return words


def running_words(prompt: str, start: int) -> Words:
    """The words from `start` to where the prompt goes back to describing the picture."""
    words = words_from(prompt, start)
    if not words or words[0][0] in _OPENS_NO_TEXT or _says_where_or_how(words[0][0]):
        return []
    for index in range(1, len(words)):
        if _resumes_description(words[index:]):
            return words[:index]
    return words if len(words) <= _MAX_WORDS else []


def capital_run(words: Words) -> Words:
    """The leading words that are in capitals, or in title case with its small words."""
    run: Words = []
    for index, word in enumerate(words[:_MAX_WORDS]):
        if not word[0].islower() and word[0] != "&":
            run = words[: index + 1]
        elif not run or word[0] not in _LINKS_A_TITLE or (word[0] != "&" and is_shouted(text_of(run))):
            break
    return run


def ends_here(prompt: str, end: int) -> bool:
    """Whether what follows `end` is punctuation, or goes on to say where and how a text is written."""
    following = words_from(prompt, end + 1) if prompt.startswith(" ", end) else []
    return not following or _resumes_description(following)


def ends_whole(prompt: str, words: Words) -> bool:
    """Whether the text surely ends with `words`. It does not in "OPEN 24 hours", "SALE: 50%" or "HELLO, WORLD"."""
    text = text_of(words)
    end = words[-1].end()
    gap = _NEXT_CLAUSE.match(prompt, end)
    following = words_from(prompt, gap.end() if gap else end)
    if prompt.startswith("..", end):
        return False
    if _CLEAR_END.match(prompt, end):
        is_new_sentence = prompt.startswith(".", end) and not is_shouted(text)
        return is_new_sentence or not _continues(text, text_of(following))
    if not following:
        return False
    if following[0][0].lower() in words_for.QUALITY_TAGS:
        return True
    if not _resumes_description(following):
        return False
    place = text_of(following[1:2])
    is_one_plain_word = len(words) == 1 and not is_shouted(text)
    may_go_on = place[:1].isdigit() or (is_one_plain_word and place.istitle())  # Back in 5 minutes; Made in Italy.
    return not may_go_on or place.lower() in words_for.QUALITY_TAGS


def starts_whole(prompt: str, words: Words) -> bool:
    """Whether the text surely starts with `words`. It does not in "HELLO, WORLD" or "SALE - TODAY"."""
    start = words[0].start()
    earlier = prompt[max(0, start - 40) : start].replace(" - ", " ").split()
    return not earlier or earlier[-1] == "BREAK" or not is_shouted(earlier[-1].strip(",.:;"))


def _continues(text: str, following: str) -> bool:
    """Whether the words after a comma look like more of the same text, rather than like the next tag."""
    if not following or words_for.QUALITY_TAGS.any_in(following.lower().split()):
        return False
    if is_shouted(text):
        return is_shouted(following)
    return text.istitle() and " " not in text and following.istitle()


def _resumes_description(words: Words) -> bool:
    opening = words[0][0].lower()
    following = text_of(words[1:2]).lower()
    if opening in ("and", "is", "are", "that", "which"):
        return following in ("a", "an", "the", "is", "another") or _says_where_or_how(following)
    is_last_word_of_text = not following and opening in ("on", "in", "by", "over", "around")  # Keep calm and carry on.
    return _says_where_or_how(opening) and not is_last_word_of_text


def _says_where_or_how(word: str) -> bool:
    is_participle = word not in ("write", "writes", "wrote")
    return is_participle and (word in words_for.PLACING or word in words_for.WRITTEN or word in words_for.MARKED)
