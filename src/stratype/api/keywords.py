"""Turns the keywords of `generate` and its kin, which are the commands' options, into the values of a `Request`."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import Any, Self

from stratype.concepts.concept import Concept
from stratype.errors import StratypeError, option
from stratype.generation.arguments import read_concept, read_layer, read_subject
from stratype.generation.request import Prompts, Text
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.loading.settings import LoadConfig
from stratype.settings import Settings, flags
from stratype.validation import validated

File = str | PathLike[str]
Layers = Mapping[str, Prompts] | Sequence[tuple[str, Prompts] | str] | str
"""Prompts by selector: a dict, pairs, or `"SELECTOR=PROMPT"`."""
Concepts = Concept | File | Iterable[Concept | File]
"""Each is a `Concept`, or a file, which may be written `[NAME=]FILE[:STRENGTH]`."""


@dataclass(frozen=True)
class TypedSettings:
    """The sampling and lettering options among a call's keywords, by the names of their fields."""

    sampling: dict[str, Any]
    lettering: dict[str, Any]

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        sampling = {}
        lettering = {}
        sampling_fields = _fields_by_keyword(SamplingConfig)
        lettering_fields = _fields_by_keyword(Lettering)
        for keyword, value in keywords.items():
            if keyword in _fields_by_keyword(LoadConfig):
                raise StratypeError(f"{option(keyword)} says how to load a model. Pass it to stratype.load_pipeline.")
            if keyword in lettering_fields:
                lettering[lettering_fields[keyword]] = value
            else:
                sampling[sampling_fields.get(keyword, keyword)] = value
        return cls(sampling, lettering)

    def sampling_config(self) -> SamplingConfig:
        return SamplingConfig.from_keywords(**self.sampling)

    def lettering_config(self, given: Lettering | None) -> Lettering:
        if not isinstance(given, Lettering | None):
            raise StratypeError(f"{option('lettering')} must be a stratype.Lettering, not {given!r}.")
        return replace(given or Lettering(), **self.lettering)


def _fields_by_keyword(settings: type[Settings]) -> dict[str, str]:
    """A setting answers to its field's name, and to each of its flags."""
    names = {}
    for field in dataclasses.fields(settings):
        names[field.name] = field.name
        for flag in flags(field):
            names[flag.removeprefix("--").replace("-", "_")] = field.name
    return names


def as_prompts(prompts: object, keyword: str = "prompt") -> Prompts:
    if isinstance(prompts, str):
        return prompts
    checked: list[str] = validated(list[str], prompts, option(keyword))
    return checked


def as_prompt_list(prompts: object) -> Sequence[str]:
    return [prompts] if isinstance(prompts, str) else as_prompts(prompts)


def as_layers(layers: Layers | None) -> list[tuple[str, Prompts]]:
    if isinstance(layers, str):
        return [read_layer(layers)]
    if isinstance(layers, Mapping):
        layers = list(layers.items())
    items = validated(list[Any], layers or [], option("layers"))
    pairs = [read_layer(item) if isinstance(item, str) else item for item in items]
    checked = validated(list[tuple[str, Any]], pairs, option("layers"))
    return [(selector, as_prompts(prompts, "layers")) for selector, prompts in checked]


def as_concepts(concepts: Concepts | None) -> list[Concept]:
    if concepts is None:
        return []
    if isinstance(concepts, str) or not isinstance(concepts, Iterable):
        return [_as_concept(concepts)]
    return [_as_concept(concept) for concept in concepts]


def _as_concept(concept: object, keyword: str = "concepts") -> Concept:
    if isinstance(concept, Concept):
        return concept
    if isinstance(concept, str | PathLike):
        return read_concept(fspath(concept))
    raise StratypeError(f"{option(keyword)} takes a stratype.Concept or a file, not {concept!r}.")


def as_subject(subject: object, keyword: str) -> Concept | str:
    return read_subject(subject) if isinstance(subject, str) else _as_concept(subject, keyword)


def as_text(text: object, no_text: object = False) -> Text:
    checked = None if text is None else as_prompts(text, "text")
    if not validated(bool, no_text, option("no_text")):
        return checked
    if checked not in (None, "auto"):
        raise StratypeError(f"{option('text')} and {option('no_text')} contradict each other.")
    return None
