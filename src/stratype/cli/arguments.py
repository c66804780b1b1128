"""Reads the arguments that have a syntax of their own."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from stratype.concepts.names import NAME
from stratype.errors import StratypeError
from stratype.generation.prompts import with_breaks
from stratype.generation.request import AUTO, Text

if TYPE_CHECKING:
    from stratype.concepts.concept import Concept

_STRENGTH = r":(-?[0-9]*\.?[0-9]+)"


def read_layer(argument: str) -> tuple[str, str]:
    selector, equals, prompt = argument.partition("=")
    if not equals:
        raise StratypeError(f'Write --layer as SELECTOR=PROMPT, such as "shape=a green lizard", not {argument!r}.')
    return selector.strip(), prompt


def read_text(texts: list[str] | None, no_text: bool) -> Text:
    if texts and no_text:
        raise StratypeError("--text and --no-text contradict each other.")
    if texts:
        return [with_breaks(text) for text in texts]
    return None if no_text else AUTO


def read_concept(argument: str) -> "Concept":
    """`[NAME=]FILE[:STRENGTH]`. A file that exists under the whole argument is taken as it is."""
    from stratype.concepts.files import load_concept

    parts = re.fullmatch(rf"(?:({NAME})=)?(.+?)(?:{_STRENGTH})?", argument, re.DOTALL)
    if not parts or Path(argument).is_file():
        return load_concept(argument)
    return replace(load_concept(parts[2], parts[1]), strength=float(parts[3] or 1))


def has_strength(argument: str) -> bool:
    return re.search(rf"{_STRENGTH}$", argument) is not None and not Path(argument).is_file()


def read_side(argument: str) -> "Concept | str":
    """A concept if the argument is written like a file's name, so that a mistyped one is not drawn as words."""
    written_as_file = re.search(r"\.(safetensors?|pt|bin|ckpt)(:[-0-9.]+)?$|^(\.{0,2}/|~/)", argument, re.IGNORECASE)
    return read_concept(argument) if written_as_file else argument
