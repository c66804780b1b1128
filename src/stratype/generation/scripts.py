"""Everything that one picture is told, in words, read and checked without a model."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from stratype.errors import StratypeError
from stratype.lettering.finding import find_texts, passed_over, with_texts
from stratype.model.selectors import Selector
from stratype.prompts.syntax import Prompt, Words, check_text, parse, parse_plain

logger = logging.getLogger(__name__)

AUTO = "auto"
_MOST_NAMED = 3

Prompts = str | Sequence[str]
"""One prompt for every picture, or one for each."""
Layers = Mapping[str, Prompts] | Sequence[tuple[str, Prompts]]
"""Prompts by selector. Where two claim a layer, the later wins."""
Text = str | Sequence[str] | None
"""The words to letter, several such texts, `"auto"` for those that the prompt asks for, or `None`."""


@dataclass(frozen=True)
class Script:
    prompt: Prompt
    negative: Prompt | None
    layers: tuple[tuple[str, Prompt], ...]
    texts: tuple[str, ...]
    texts_required: bool
    """Whether the texts were asked for outright, rather than inferred."""

    @property
    def prompts(self) -> list[Prompt]:
        return [self.prompt, *(prompt for _, prompt in self.layers), *([self.negative] if self.negative else [])]

    @property
    def mentions(self) -> set[str]:
        return {name for prompt in self.prompts for name in prompt.mentions}

    @property
    def words(self) -> set[str]:
        """Those that describe the picture, in lower case. A text that it is to show is not among them."""
        pieces = chain.from_iterable(section for prompt in self.prompts for section in prompt.sections)
        shown = chain(self.texts, (found.text for prompt in self.prompts for found in find_texts(prompt.source)))
        return _words_in(piece.text for piece in pieces if isinstance(piece, Words)) - _words_in(shown)

    def mention_of(self, text: str) -> tuple[str, str]:
        """How the base prompt writes a text, and what comes before it there if it asks for it outright."""
        for found in find_texts(self.prompt.source):
            if with_breaks(found.text).casefold().split() == text.casefold().split():
                return found.text, self.prompt.source[: found.start]
        return text, ""


def with_breaks(words: str) -> str:
    """A text as it is typed on one line, with its line breaks made real."""
    return words.replace(r"\n", "\n")


def texts_in(prompt: str) -> list[str]:
    """The texts that a prompt asks for. One that it names again for emphasis counts once, but `"GO" "GO"` is two."""
    texts: list[str] = []
    previous_end = None
    for found in find_texts(prompt):
        text = with_breaks(found.text)
        follows_directly = previous_end is not None and not re.search(r"\w", prompt[previous_end : found.start])
        if text not in texts or follows_directly:
            texts.append(text)
            previous_end = found.end
    return texts


def report_foreign_syntax(scripts: Iterable[Script]) -> None:
    prompts = chain.from_iterable(script.prompts for script in scripts)
    notes = list(dict.fromkeys(chain.from_iterable(prompt.notes for prompt in prompts)))
    for note in notes[:_MOST_NAMED]:
        logger.warning("%s", note)
    if len(notes) > _MOST_NAMED:
        logger.warning("%d more pieces of other tools' syntax are read as words.", len(notes) - _MOST_NAMED)


def report_passed_over(scripts: Iterable[Script]) -> None:
    """Say in one line which quotations are left alone, in a run that letters what its prompts ask for."""
    quotations: dict[str, None] = {}
    for script in scripts:
        for prompt in (script.prompt, *(prompt for _, prompt in script.layers)):
            for quotation in passed_over(prompt.source):
                if with_breaks(quotation.text) not in script.texts:
                    quotations[quotation.text] = None
    if not quotations:
        return
    named = ", ".join(repr(text[:40]) for text in list(quotations)[:_MOST_NAMED])
    if len(quotations) > _MOST_NAMED:
        named += f" and {len(quotations) - _MOST_NAMED} more"
    logger.info("Not lettering %s: the prompt does not say that it is written. --text would letter it.", named)


def write_scripts(
    prompt: Prompts,
    *,
    layers: Layers = (),
    negative: Prompts | None = None,
    text: Text = None,
    concepts: Sequence[str] = (),
    plain: bool = False,
    tokens: Collection[str] = (),
    all_used: bool = True,
) -> list[Script]:
    """A script for each prompt. `concepts` are the loaded names, and `tokens` any that were added to the tokenizer.

    With `all_used`, a concept that none of these prompts mentions is an error.
    """
    prompts = [prompt] if isinstance(prompt, str) else list(prompt)
    if not prompts:
        raise StratypeError("Give at least one prompt.")
    given = () if text is None or text == AUTO else (text,) if isinstance(text, str) else tuple(text)
    if not all(words.strip() for words in given):
        raise StratypeError("The text to letter is empty.")
    pairs = layers.items() if isinstance(layers, Mapping) else layers
    columns = [(selector, _one_each(own, len(prompts))) for selector, own in pairs]
    for selector, _ in columns:
        Selector.parse(selector)
    negatives = None if negative is None else _one_each(negative, len(prompts))
    verbatim = [*given, *(token for token in tokens if token.strip("<>") not in concepts)]

    def read(source: str) -> Prompt:
        check_text(source)
        return parse_plain(source, concepts) if plain else parse(source, _literal_spans(source, verbatim))

    def script(index: int) -> Script:
        layer_prompts = [layer_prompts[index] for _, layer_prompts in columns]
        base = read(with_texts(prompts[index], given))
        found = texts_in(base.source) if text == AUTO else []
        if text == AUTO and not found:
            found = next(filter(None, map(texts_in, layer_prompts)), [])
            base = read(with_texts(base.source, found))  # A text is placed by the base prompt's attention to it.
        return Script(
            prompt=base,
            negative=None if negatives is None else read(negatives[index]),
            layers=tuple((selector, read(own[index])) for selector, own in columns),
            texts=given or tuple(found),
            texts_required=bool(given),
        )

    scripts: list[Script] = []
    try:
        scripts.extend(map(script, range(len(prompts))))
    except StratypeError as error:
        if len(prompts) == 1:
            raise
        raise StratypeError(f"Prompt {len(scripts) + 1}, {prompts[len(scripts)][:40]!r}: {error}") from error
    _check_mentions({name for script in scripts for name in script.mentions}, concepts)
    if all_used:
        check_all_used(scripts, concepts)
    return scripts


def check_all_used(scripts: Iterable[Script], concepts: Sequence[str]) -> None:
    mentioned = {name for script in scripts for name in script.mentions}
    if unused := [name for name in concepts if name not in mentioned]:
        raise StratypeError(f"The concept <{unused[0]}> is loaded, but no prompt uses it. Write <{unused[0]}> in one.")


def _words_in(texts: Iterable[str]) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", " ".join(texts).casefold()))


def _one_each(prompts: Prompts, count: int) -> Sequence[str]:
    if not isinstance(prompts, str) and len(prompts) != count:
        raise StratypeError(f"There are {count} prompts, but a list of {len(prompts)} to go with them.")
    return [prompts] * count if isinstance(prompts, str) else prompts


def _literal_spans(source: str, verbatim: Iterable[str]) -> Iterator[tuple[int, int]]:
    """Text to be lettered is never syntax, whether or not this run letters it."""
    yield from ((found.start, found.end) for found in find_texts(source))
    for words in verbatim:
        yield from (match.span() for match in re.finditer(rf"(?<![\w<:.]){re.escape(words)}(?![\w>])", source))


def _check_mentions(mentioned: set[str], loaded: Sequence[str]) -> None:
    if twice := [name for name in loaded if loaded.count(name) > 1]:
        raise StratypeError(f"Two concepts are named <{twice[0]}>. Rename one, as in --concept other=FILE.")
    if missing := sorted(mentioned.difference(loaded)):
        have = f"Loaded: {', '.join(f'<{name}>' for name in loaded)}." if loaded else "Load it with --concept FILE."
        raise StratypeError(f"A prompt mentions <{missing[0]}>, but no such concept is loaded. {have}")
