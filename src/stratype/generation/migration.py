"""Brings a recipe of version 1 up to date, so that it redraws the picture that it drew then."""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace

from PIL import Image

from stratype.concepts.names import NAME
from stratype.core.schedulers import FEW_STEPS
from stratype.errors import StratypeError
from stratype.generation.prompts import with_breaks
from stratype.generation.recipes import Recipe
from stratype.generation.request import AUTO
from stratype.generation.settings import SamplingConfig
from stratype.prompts.finding.texts import find_texts, passed_over
from stratype.prompts.syntax import parse

# Version 1's own syntax, which still means the same, and then the characters that it read as plain text.
_VERSION_1_SYNTAX = re.compile(
    rf"""\\[][()<>\\] | <{NAME}> | :\s*[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*\)
    | (?P<plain>[\\:;=|{{}}（）［］：；｜｛｝] | _(?=_) | [,，](?=\s*[0-9.,]+\s*\)))""",
    re.VERBOSE,
)


def upgraded(recipe: Recipe) -> Recipe:
    texts = _quotations(recipe["prompt"]) if recipe["text"] == AUTO else recipe["text"]
    sampling = SamplingConfig(**recipe["sampling"])
    if (sampling.steps or 0) <= FEW_STEPS:
        sampling = replace(sampling, timestep_spacing="model")

    def respelled(prompt: str) -> str:
        return prompt if sampling.plain else _respelled(prompt, texts or ())

    return {
        **recipe,
        "prompt": respelled(recipe["prompt"]),
        "layers": [(selector, respelled(prompt)) for selector, prompt in recipe["layers"]],
        "sampling": asdict(replace(sampling, negative_prompt=respelled(sampling.negative_prompt))),
        "text": texts,
        "text_inferred": recipe["text"] == AUTO,
        "cropped": recipe["mask"] is not None,
        "lettered_as_version_1": "lettering" in recipe,
    }


def version_1_mask(mask: Image.Image) -> Image.Image:
    """A mask file as version 1 read it: by its opacity if it had any transparency, and otherwise by its brightness."""
    rgba = mask.convert("RGBA")
    alpha = rgba.getchannel("A")
    return alpha if any(alpha.histogram()[:250]) else rgba.convert("L")


def _quotations(prompt: str) -> list[str]:
    """Version 1 lettered nearly every quotation, and a repeated text once."""
    found = sorted([*find_texts(prompt), *passed_over(prompt)], key=lambda text: text.start)
    return list(dict.fromkeys(with_breaks(text.text) for text in found))


def _respelled(prompt: str, texts: Sequence[str]) -> str:
    """The prompt, with backslashes added if any of its plain text has since become syntax."""
    literal = [(found.start, found.end) for found in find_texts(prompt)]
    for text in texts:
        literal += [match.span() for match in re.finditer(re.escape(text), prompt)]

    def escape(match: re.Match[str]) -> str:
        is_lettered = any(start <= match.start() < end for start, end in literal)
        return f"\\{match[0]}" if match["plain"] and not is_lettered else match[0]

    escaped = _VERSION_1_SYNTAX.sub(escape, prompt)
    try:
        return prompt if parse(prompt).sections == parse(escaped).sections else escaped
    except StratypeError:
        return escaped
