"""Reads everything that a picture is told in words: its prompt, its routes, and the texts that it is to show."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from stratype.core.prompts import LayeredPrompt, Prompt, Route, Words
from stratype.core.regions import WHOLE_PICTURE, Region
from stratype.core.selectors import Selector
from stratype.errors import StratypeError, option
from stratype.generation.places import parse_place
from stratype.generation.request import AUTO, Prompts, Request, Text
from stratype.prompts.editing import versions_of
from stratype.prompts.finding.colours import find_colours
from stratype.prompts.finding.texts import find_texts, with_texts
from stratype.prompts.syntax import check_text, parse, parse_plain


@dataclass(frozen=True)
class PicturePrompt(LayeredPrompt):
    texts: tuple[str, ...] = ()
    """What is to be lettered."""
    texts_required: bool = False
    """Whether the texts were asked for outright, rather than found in the prompt."""

    @property
    def words(self) -> set[str]:
        """Those that describe the picture, in lower case. A text that it is to show is not among them."""
        described = []
        shown = [*self.texts, "word", "words"] if self.texts else []  # We add a text to a prompt with one of those.
        for prompt in self.prompts:
            described += [piece.text for piece in prompt.pieces if isinstance(piece, Words)]
            shown += [found.text for found in find_texts(prompt.source)]
        return _words_in(described) - _words_in(shown)

    @property
    def text_regions(self) -> list[Region]:
        """Where each text may stand: in the region whose prompt asks for it, or else anywhere."""
        asking: dict[str, list[Region]] = {text: [] for text in self.texts}
        for route in self.regions:
            for text in texts_in(route.prompt.source):
                asking.setdefault(text, []).append(route.region)
        return [asking[text].pop(0) if asking[text] else WHOLE_PICTURE for text in self.texts]

    @property
    def text_colours(self) -> list[str | None]:
        """The colour that the words give each text, if any. A region's or a layer's prompt goes before the base's."""
        colours = find_colours(self.base.source, self.texts)
        for route in self.all_routes:
            asked = texts_in(route.prompt.source)
            for text, colour in zip(asked, find_colours(route.prompt.source, asked), strict=True):
                for index, place in enumerate(zip(self.texts, self.text_regions, strict=True)):
                    if colour and place == (text, route.region):
                        colours[index] = colour
        return colours

    def spelling_of(self, text: str) -> tuple[str, str]:
        """How the base prompt writes a text, and what comes before it there if it asks for it outright."""
        source = self.base.source
        for found in find_texts(source):
            if with_breaks(found.text).casefold().split() == text.casefold().split():
                return found.text, source[: found.start]
        return text, ""


def read_prompts(
    request: Request,
    added_tokens: Collection[str] = (),
    negatives: Prompts | None = None,
    prose_for: str | None = None,
) -> list[PicturePrompt]:
    """One for each of the request's prompts. `negatives` takes the place of its one negative prompt."""
    count = len(request.prompts)
    if count == 0:
        raise StratypeError("Give at least one prompt.")
    reader = PromptReader(request, added_tokens, prose_for)
    route_prompts = [_one_each(prompts, count) for prompts in request.route_prompts]
    if negatives is None:
        negatives = request.sampling.negative_prompt or None
    negative_prompts: Sequence[str | None] = [None] * count if negatives is None else _one_each(negatives, count)

    pictures = []
    for index, prompt in enumerate(request.prompts):
        try:
            pictures.append(reader.read(prompt, [prompts[index] for prompts in route_prompts], negative_prompts[index]))
        except StratypeError as error:
            if count == 1:
                raise
            raise StratypeError(f"Prompt {index + 1}, {prompt[:40]!r}: {error}") from error
    reader.check_all_used(pictures)
    return pictures


class PromptReader:
    """Reads prompts under one request's selectors, concepts and texts. `added_tokens` are never taken for syntax.

    `prose_for` is the title of a model that has no weights, `BREAK` or concepts.
    """

    def __init__(self, request: Request, added_tokens: Collection[str] = (), prose_for: str | None = None) -> None:
        self._prose_for = prose_for
        self._finds_texts = request.text == AUTO
        self._given_texts = _given_texts(request.text)
        self._selectors = [Selector.parse(selector) for selector, _ in request.layers]
        self._places = [parse_place(place) for place, _ in request.regions]
        self._plain = request.sampling.plain
        self._concepts = [concept.name for concept in request.concepts]
        for name in self._concepts:
            if self._concepts.count(name) > 1:
                raise StratypeError(f"Two concepts are named <{name}>. Load one of them under another name.")
        foreign_tokens = [token for token in added_tokens if token.strip("<>") not in self._concepts]
        self._verbatim = [*self._given_texts, *foreign_tokens]

    def read(self, prompt: str, route_prompts: Sequence[str], negative: str | None) -> PicturePrompt:
        """`route_prompts` has one for each of the request's layers, and then for each of its regions."""
        for source in (prompt, *route_prompts):
            check_text(source)
        layer_prompts = route_prompts[: len(self._selectors)]
        region_prompts = route_prompts[len(self._selectors) :]
        texts = self._given_texts
        if self._finds_texts:
            texts = with_region_texts(_first_texts([prompt, *layer_prompts]), region_prompts)
        if not (self._finds_texts and texts == tuple(texts_in(prompt))):
            prompt = with_texts(prompt, texts)  # A text is placed by the base prompt's attention to it.

        regions = []
        for place, source in zip(self._places, region_prompts, strict=True):
            regions.append(Route(place.selector, self._parse(source), place.region, place.isolated))
        picture = PicturePrompt(
            base=self._parse(prompt),
            routes=tuple(map(Route, self._selectors, map(self._parse, layer_prompts))),
            negative=None if negative is None else self._parse(negative),
            regions=tuple(regions),
            texts=texts,
            texts_required=bool(self._given_texts),
        )
        _check_texts_unedited(picture)
        return picture

    def check_all_used(self, pictures: Iterable[PicturePrompt]) -> None:
        mentioned = set[str]().union(*(picture.mentions for picture in pictures))
        for name in self._concepts:
            if name not in mentioned:
                raise StratypeError(f"The concept <{name}> is loaded, but no prompt uses it. Write <{name}> in one.")

    def _parse(self, source: str) -> Prompt:
        check_text(source)
        if self._plain:
            return parse_plain(source, self._concepts)
        texts = versions_of(source, self._literal_spans(source))
        if not texts:
            return self._parse_version(source)
        versions = {passed: self._parse_version(text) for passed, text in texts.items()}
        first = versions.pop(frozenset())
        return replace(first, source=source, versions=tuple(versions.items()))

    def _parse_version(self, source: str) -> Prompt:
        prompt = parse(source, self._literal_spans(source), self._prose_for)
        if missing := prompt.mentions.difference(self._concepts):
            loaded = ", ".join(f"<{name}>" for name in self._concepts)
            advice = f"Loaded: {loaded}." if loaded else f"Give it with {option('concepts')}."
            raise StratypeError(f"A prompt mentions <{min(missing)}>, but no such concept is loaded. {advice}")
        return prompt

    def _literal_spans(self, source: str) -> Iterator[tuple[int, int]]:
        """Text to be lettered is never syntax, whether or not this run letters it."""
        for found in find_texts(source):
            yield found.start, found.end
        for words in self._verbatim:
            for match in re.finditer(rf"(?<![\w<:.]){re.escape(words)}(?![\w>])", source):
                yield match.span()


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


def with_region_texts(texts: Sequence[str], region_prompts: Iterable[str]) -> tuple[str, ...]:
    """`texts`, and any others that the regions ask for. Two regions may each show the same text."""
    in_regions = Counter(chain.from_iterable(map(texts_in, region_prompts)))
    others = in_regions - Counter(texts)
    return *texts, *others.elements()


def _check_texts_unedited(picture: PicturePrompt) -> None:
    for prompt in (picture.base, *(route.prompt for route in picture.all_routes)):
        first = "".join(piece.text for piece in prompt.pieces if isinstance(piece, Words))
        wordings = [first, *(version.source for _, version in prompt.versions)]
        for text in picture.texts:
            is_shown = {text in with_breaks(wording) for wording in wordings}
            if len(is_shown) > 1:
                raise StratypeError(
                    f"The text {text!r} is lettered for the whole run, so it cannot be inside an edit such as "
                    "[from:to:0.5]. Move it out of the brackets."
                )


def _first_texts(prompts: Iterable[str]) -> tuple[str, ...]:
    """Those of the first prompt that asks for any."""
    for prompt in prompts:
        if texts := texts_in(prompt):
            return tuple(texts)
    return ()


def _given_texts(text: Text) -> tuple[str, ...]:
    if text is None or text == AUTO:
        return ()
    texts = (text,) if isinstance(text, str) else tuple(text)
    if not all(words.strip() for words in texts):
        raise StratypeError("The text to letter is empty.")
    return texts


def _one_each(prompts: Prompts, count: int) -> Sequence[str]:
    if isinstance(prompts, str):
        return [prompts] * count
    if len(prompts) != count:
        raise StratypeError(f"There are {count} prompts, but a list of {len(prompts)} to go with them.")
    return prompts


def _words_in(texts: Iterable[str]) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", " ".join(texts).casefold()))
