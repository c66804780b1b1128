"""Turns the keywords of `generate` and its kin, which are the commands' options, into the values of a `Request`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self, cast

from stratype.concepts.concept import Concept
from stratype.errors import StratypeError, option
from stratype.generation.arguments import (
    RouteKind,
    has_strength,
    read_concept,
    read_route,
    read_subject,
    text_to_letter,
)
from stratype.generation.request import Prompts, Text
from stratype.generation.settings import SamplingConfig
from stratype.generation.varying import Axis, read_axis
from stratype.lettering.settings import Lettering
from stratype.loading.settings import LoadConfig
from stratype.settings import DIFFUSERS_NAMES, fields_by_keyword, refuse_unknown_keywords
from stratype.validation import validated

File = str | PathLike[str]
Layers = Mapping[str, Prompts] | Sequence[tuple[str, Prompts] | str] | str
"""Prompts by selector: a dict, pairs, or `"SELECTOR=PROMPT"`."""
Place = str | tuple[float, float, float, float]
Regions = Mapping[Any, Prompts] | Sequence[tuple[Place, Prompts] | str] | str
"""Prompts by `Place`: a dict, pairs, or `"PLACE=PROMPT"`."""
Axes = Mapping[str, Iterable[Any]] | Sequence[str] | str
"""Values by the name of a setting: a dict, or `"NAME=A,B,..."`."""
Concepts = Concept | File | Iterable[Concept | File]
"""Each is a `Concept`, or a file, which may be written `[NAME=]FILE[:STRENGTH]`."""

_STEER_SETTINGS = ("negative_prompt", "negative", "plain", "clip_skip")


@dataclass(frozen=True)
class TypedSettings:
    """The sampling and lettering options among a call's keywords, by the names of their fields."""

    sampling: dict[str, Any]
    lettering: dict[str, Any]

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> Self:
        """A keyword whose value is `None` counts as not given."""
        sampling_fields = fields_by_keyword(SamplingConfig)
        lettering_fields = fields_by_keyword(Lettering)
        _check_keywords(keywords, [*sampling_fields, *lettering_fields])
        sampling = {}
        lettering = {}
        for keyword, value in keywords.items():
            if value is None:
                continue
            if keyword in lettering_fields:
                lettering[lettering_fields[keyword]] = value
            else:
                sampling[sampling_fields[keyword]] = value
        return cls(sampling, lettering)

    @classmethod
    def of_steer(cls, keywords: Mapping[str, Any]) -> Self:
        """`steer` takes only the sampling options that concern the prompts."""
        sampling_keywords = fields_by_keyword(SamplingConfig)
        for keyword in keywords:
            is_sampling = DIFFUSERS_NAMES.get(keyword, keyword) in sampling_keywords
            if is_sampling and keyword not in _STEER_SETTINGS:
                raise StratypeError(f"steer takes no {option(keyword)}. Pass sampling options to the pipeline itself.")
        _check_keywords(keywords, [*_STEER_SETTINGS, *fields_by_keyword(Lettering)])
        return cls.of(keywords)

    def sampling_config(self) -> SamplingConfig:
        if isinstance(self.sampling.get("negative_prompt"), list | tuple):
            raise StratypeError(
                f"Here {option('negative_prompt')} is one prompt for every picture. Only stratype.steer takes a list."
            )
        return SamplingConfig(**self.sampling)

    def lettering_config(self, given: Lettering | None) -> Lettering:
        if not isinstance(given, Lettering | None):
            raise StratypeError(f"{option('lettering')} must be a stratype.Lettering, not {given!r}.")
        return replace(given or Lettering(), **self.lettering)


def _check_keywords(keywords: Iterable[str], known: Iterable[str]) -> None:
    refuse_load_settings(keywords)
    refuse_unknown_keywords(keywords, known)


def refuse_load_settings(keywords: Iterable[str]) -> None:
    for keyword in keywords:
        if keyword in fields_by_keyword(LoadConfig):
            raise StratypeError(f"{option(keyword)} says how to load a model. Pass it to stratype.load_pipeline.")


def as_prompts(prompts: object, keyword: str = "prompt") -> Prompts:
    if isinstance(prompts, str):
        return prompts
    if not isinstance(prompts, Iterable):
        raise StratypeError(f"{option(keyword)} must be a string or a list of strings, not {prompts!r:.80}.")
    checked: list[str] = validated(list[str], prompts, option(keyword))
    return checked


def as_prompt_list(prompts: object) -> Sequence[str]:
    return [prompts] if isinstance(prompts, str) else as_prompts(prompts)


def as_layers(layers: Layers | None) -> list[tuple[str, Prompts]]:
    return _as_routes(layers, "layers", str)


def as_regions(regions: Regions | None) -> list[tuple[str, Prompts]]:
    """A box of four numbers becomes the string that a recipe records."""
    routes = []
    for place, prompts in _as_routes(regions, "regions", Any):
        if not isinstance(place, str):
            place = ",".join(map(str, validated(list[float], place, option("regions"))))
        routes.append((place, prompts))
    return routes


def _as_routes(routes: Layers | Regions | None, kind: RouteKind, key_type: Any) -> list[tuple[Any, Prompts]]:
    if routes is None:
        return []
    if isinstance(routes, str):
        return [read_route(routes, kind)]
    if isinstance(routes, Mapping):
        routes = list(routes.items())
    items = validated(list[Any], routes, option(kind))
    pairs = [read_route(item, kind) if isinstance(item, str) else item for item in items]
    checked = validated(list[tuple[key_type, Any]], pairs, option(kind))
    return [(where, as_prompts(prompts, kind)) for where, prompts in checked]


def as_axes(vary: Axes | None) -> list[Axis]:
    if vary is None:
        return []
    if isinstance(vary, Mapping):
        values_by_name = validated(dict[str, list[Any]], vary, option("vary"))
        return [Axis(name, values) for name, values in values_by_name.items()]
    arguments = [vary] if isinstance(vary, str) else validated(list[str], vary, option("vary"))
    return [read_axis(argument) for argument in arguments]


def as_concepts(concepts: Concepts | None) -> list[Concept]:
    return [as_concept(concept) for concept in listed_concepts(concepts)]


def listed_concepts(concepts: Concepts | None) -> list[Concept | File]:
    if concepts is None:
        return []
    if isinstance(concepts, str | Mapping) or not isinstance(concepts, Iterable):
        return [cast(Concept | File, concepts)]
    return list(concepts)


def names_a_strength(concept: Concept | File) -> bool:
    return not isinstance(concept, Concept) and has_strength(fspath(concept))


def as_concept(concept: object, keyword: str = "concepts") -> Concept:
    if isinstance(concept, Concept):
        return concept
    if isinstance(concept, str | PathLike):
        return read_concept(fspath(concept))
    raise StratypeError(
        f"{option(keyword)} takes a stratype.Concept or a file, not a value of type {type(concept).__name__}. "
        "Give a concept another name or strength with dataclasses.replace."
    )


def as_subject(subject: object, keyword: str) -> Concept | str:
    return read_subject(subject) if isinstance(subject, str) else as_concept(subject, keyword)


def as_text(text: object, no_text: object = None) -> Text:
    checked = None if text is None else as_prompts(text, "text")
    return text_to_letter(checked, as_switch(no_text, "no_text"))


def as_switch(value: object, keyword: str) -> bool:
    return bool(validated(bool | None, value, option(keyword)))


def as_path(path: object, keyword: str) -> Path | None:
    if isinstance(path, str) and not path:
        raise StratypeError(f"{option(keyword)} must be a path, not an empty string.")
    checked: Path | None = validated(Path | None, path, option(keyword))
    return checked
