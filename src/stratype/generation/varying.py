"""`--vary NAME=A,B,...`: one request, drawn from one seed with each value of one or two of its settings."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from stratype.core.spec import ModelSpec
from stratype.distributed import broadcast
from stratype.errors import StratypeError, option
from stratype.generation.comparison import Column, Comparison, RequestRow
from stratype.generation.request import Prompts, Request
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.prompts.finding.texts import reworded
from stratype.settings import fields_by_keyword
from stratype.validation import suggestion, validated

MAX_PICTURES = 400

_SAMPLING = fields_by_keyword(SamplingConfig)
del _SAMPLING["count"], _SAMPLING["batch_size"]  # Neither changes a picture.
_LETTERING = fields_by_keyword(Lettering)
_OTHERS = ("text", "layer", "region")


class Axis(NamedTuple):
    name: str
    values: Sequence[Any]

    @property
    def target(self) -> str:
        """What it changes, whichever of that setting's names it goes by."""
        keyword = self.name.replace("-", "_")
        return (_SAMPLING | _LETTERING).get(keyword, self.name)

    def label(self, value: object) -> str:
        return f"{self.name} = {value}"


def read_axis(argument: str) -> Axis:
    """`NAME=A,B,...`, or `NAME=A;B;...` for values that hold commas."""
    name, equals, listed = argument.partition("=")
    if not equals:
        raise StratypeError(f"Write {option('vary')} as NAME=A,B,..., such as guidance=2,4,8, not {argument!r}.")
    axis = Axis(name.strip(), [value.strip() for value in listed.split(";" if ";" in listed else ",")])
    if axis.target in (*_OTHERS, "negative_prompt", "boxes", "fonts", "text_colour"):
        return axis
    return Axis(axis.name, [_number_or_word(value) for value in axis.values])


def varied(request: Request, axes: Sequence[Axis], spec: ModelSpec) -> Comparison:
    """The first axis runs across the sheet, and the second down it."""
    _check_axes(request, axes)
    seed = broadcast(request.sampling.seed_or_random())
    request = replace(request, sampling=replace(request.sampling, seed=seed))
    across = axes[0]

    def row(heading: str, shared: Request) -> RequestRow:
        columns = [Column(_with_value(shared, across, value), across.label(value)) for value in across.values]
        return RequestRow(heading, "", columns)

    if len(axes) == 1:
        rows = [row("", request)]
    else:
        down = axes[1]
        rows = [row(down.label(value), _with_value(request, down, value)) for value in down.values]
    varies_seed = any(axis.target == "seed" for axis in axes)
    title = [request.prompts[0], "" if varies_seed else f"seed {seed}"]
    return Comparison(", ".join(filter(None, title)), rows, spec)


def _check_axes(request: Request, axes: Sequence[Axis]) -> None:
    if len(axes) > 2 or len({axis.target for axis in axes}) < len(axes):
        raise StratypeError(f"A sheet has two sides, so {option('vary')} takes one setting or two different ones.")
    if len(request.prompts) > 1 or request.sampling.count > 1:
        raise StratypeError(f"{option('vary')} draws one prompt from one seed. For several seeds, vary seed too.")
    for axis in axes:
        if len(axis.values) < 2:
            raise StratypeError(f"Give {option('vary')} at least two values of {axis.name}.")
    if math.prod(len(axis.values) for axis in axes) > MAX_PICTURES:
        raise StratypeError(f"A sheet may have {MAX_PICTURES} pictures. Give {option('vary')} fewer values.")


def _with_value(request: Request, axis: Axis, value: Any) -> Request:
    target = axis.target
    if target in _SAMPLING.values():
        return replace(request, sampling=replace(request.sampling, **{target: value}))
    if target in _LETTERING.values():
        return replace(request, lettering=replace(request.lettering, **{target: value}))

    mentions = [f"<{concept.name}>" for concept in request.concepts]
    if target in mentions:
        concepts = list(request.concepts)
        index = mentions.index(target)
        concepts[index] = replace(concepts[index], strength=validated(float, value, f"the strength of {target}"))
        return replace(request, concepts=concepts)
    if target not in _OTHERS:
        known = [*mentions, *_OTHERS, *_SAMPLING, *_LETTERING]
        raise StratypeError(f"{option('vary')} cannot change {axis.name!r}. {suggestion(axis.name, known)}")

    words = validated(str, value, f"each {target}")
    if target == "layer":
        return replace(request, layers=_with_last_moved(request.layers, words, "layers"))
    if target == "region":
        return replace(request, regions=_with_last_moved(request.regions, words, "regions"))
    return replace(request, prompts=[reworded(request.prompts[0], [words])], text=words)


def _with_last_moved(routes: Sequence[tuple[str, Prompts]], where: str, setting: str) -> list[tuple[str, Prompts]]:
    if not routes:
        raise StratypeError(f"{option('vary')} moves the last prompt of {option(setting)}, and there is none.")
    *others, (_, prompts) = routes
    return [*others, (where, prompts)]


def _number_or_word(typed: str) -> object:
    for convert in (int, float):
        with suppress(ValueError):
            return convert(typed)
    return {"true": True, "false": False}.get(typed.lower(), typed)
