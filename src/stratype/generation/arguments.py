"""Reads the options that have a syntax of their own, which is the same on the command line and in Python."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from stratype.concepts.names import NAME
from stratype.errors import StratypeError, option
from stratype.generation.prompts import with_breaks
from stratype.generation.request import AUTO, Text

if TYPE_CHECKING:
    from stratype.concepts.concept import Concept

_STRENGTH = r":(?P<strength>-?[0-9]*\.?[0-9]+)"
_CONCEPT = re.compile(rf"(?:(?P<name>{NAME})=)?(?P<file>.+?)(?:{_STRENGTH})?", re.DOTALL)
_FILE_NAME = re.compile(r"\.(safetensors?|pt|bin|ckpt)(:[-0-9.]+)?$|^(\.{0,2}/|~/)", re.IGNORECASE)


def read_layer(argument: str) -> tuple[str, str]:
    """`SELECTOR=PROMPT`."""
    selector, equals, prompt = argument.partition("=")
    if not equals:
        raise StratypeError(
            f'Write {option("layers")} as SELECTOR=PROMPT, such as "shape=a green lizard", not {argument!r}.'
        )
    return selector.strip(), prompt


def read_text(texts: Sequence[str] | None, no_text: bool) -> Text:
    if texts and no_text:
        raise StratypeError(f"{option('text')} and {option('no_text')} contradict each other.")
    if texts:
        return [with_breaks(text) for text in texts]
    return None if no_text else AUTO


def read_concept(argument: str) -> "Concept":
    """`[NAME=]FILE[:STRENGTH]`. A file that exists under the whole argument is taken as it is."""
    from stratype.concepts.files import load_concept

    parts = _CONCEPT.fullmatch(argument)
    if not parts or Path(argument).is_file():
        return load_concept(argument)
    return replace(load_concept(parts["file"], parts["name"]), strength=float(parts["strength"] or 1))


def has_strength(argument: str) -> bool:
    return re.search(rf"{_STRENGTH}$", argument) is not None and not Path(argument).is_file()


def read_subject(argument: str) -> "Concept | str":
    """A concept if the argument is written like a file's name, so that a mistyped one is not drawn as words."""
    return read_concept(argument) if _FILE_NAME.search(argument) else argument
