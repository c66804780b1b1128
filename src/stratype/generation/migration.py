"""Brings a recipe of version 1 up to date, so that it redraws the picture that it drew then."""

import re
from collections.abc import Sequence
from typing import Any

from stratype.concepts.names import NAME
from stratype.core.schedulers import FEW_STEPS
from stratype.errors import StratypeError
from stratype.generation.prompts import with_breaks
from stratype.generation.recipes import Recipe
from stratype.generation.request import AUTO
from stratype.prompts.finding.texts import find_texts, passed_over
from stratype.prompts.syntax import parse

# Version 1's own syntax, which still means the same, and then the characters that it read as plain text.
_VERSION_1_SYNTAX = re.compile(
    rf"""\\[][()<>\\] | <{NAME}> | :\s*[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*\)
    | (?P<plain>[\\:;=|{{}}（）［］：；｜｛｝] | _(?=_) | [,，](?=\s*[0-9.,]+\s*\)))""",
    re.VERBOSE,
)


def upgraded(recipe: Recipe) -> Recipe:
    texts = recipe["text"]
    if texts == AUTO:  # Version 1 lettered nearly every quotation, and a repeated text once.
        found = sorted([*find_texts(recipe["prompt"]), *passed_over(recipe["prompt"])], key=lambda text: text.start)
        texts = list(dict.fromkeys(with_breaks(text.text) for text in found))

    sampling: dict[str, Any] = dict(recipe["sampling"])
    if sampling["steps"] <= FEW_STEPS:
        sampling["timestep_spacing"] = "model"

    def respelled(prompt: str) -> str:
        return prompt if sampling["plain"] else _respelled(prompt, texts or ())

    sampling["negative_prompt"] = respelled(sampling["negative_prompt"])
    return {
        **recipe,
        "prompt": respelled(recipe["prompt"]),
        "layers": [[selector, respelled(prompt)] for selector, prompt in recipe["layers"]],
        "sampling": sampling,
        "text": texts,
        "text_inferred": recipe["text"] == AUTO,
    }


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
