"""Reads the options that have a syntax of their own, which is the same on the command line and in Python."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from stratype.concepts.names import NAME
from stratype.errors import StratypeError, option
from stratype.generation.prompts import with_breaks
from stratype.generation.request import AUTO, Text
from stratype.prompts.lists import read_prompt_file

if TYPE_CHECKING:
    from stratype.concepts.concept import Concept

PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".avif", ".heic", ".gif", ".bmp", ".tif", ".tiff"}

RouteKind = Literal["layers", "regions"]

_ROUTE_FORMS = {
    "layers": 'SELECTOR=PROMPT, such as "shape=a green lizard"',
    "regions": 'PLACE=PROMPT, such as "left=a green lizard"',
}
_STRENGTH = r":(?P<strength>-?[0-9]*\.?[0-9]+)"
_CONCEPT = re.compile(rf"(?:(?P<name>{NAME})=)?(?P<file>.+?)(?:{_STRENGTH})?", re.DOTALL)
_FILE_NAME = re.compile(r"\.(safetensors?|pt|bin|ckpt)(:[-0-9.]+)?$|^(\.{0,2}/|~/)", re.IGNORECASE)


def base_prompts(
    prompts: Sequence[str] | None, file: Path | None, redrawn: Path | None, has_routes: bool
) -> Sequence[str]:
    """The prompts that were given, or the file's. A recipe, layers or regions can do without either."""
    if sum(given is not None for given in (prompts, file, redrawn)) > 1:
        raise StratypeError(f"Give only one of a prompt, {option('prompts')} and {option('from_')}.")
    if prompts is not None:
        return prompts
    if file is not None:
        return read_prompt_file(file)
    if redrawn is None and not has_routes:
        raise StratypeError(
            f'Give a prompt, such as "a red star on the beach", or a file of them with {option("prompts")}.'
        )
    return [""]


def check_out_folder(out: Path) -> None:
    if out.suffix.lower() in PICTURE_SUFFIXES and not out.is_dir():
        raise StratypeError(f"{option('out')} is a folder for numbered pictures, but {out} is named like one picture.")


def read_route(argument: str, kind: RouteKind) -> tuple[str, str]:
    """`SELECTOR=PROMPT` or `PLACE=PROMPT`."""
    where, equals, prompt = argument.partition("=")
    if not equals:
        raise StratypeError(f"Write {option(kind)} as {_ROUTE_FORMS[kind]}, not {argument!r}.")
    return where.strip(), prompt


def read_texts(arguments: Sequence[str] | None) -> Text:
    """The texts that are typed on a command line. With none, they are found in the prompt."""
    return [with_breaks(argument) for argument in arguments] if arguments else AUTO


def text_to_letter(text: Text, no_text: bool) -> Text:
    if no_text and text not in (None, AUTO):
        raise StratypeError(f"{option('text')} and {option('no_text')} contradict each other.")
    return None if no_text else text


def read_concept(argument: str) -> "Concept":
    """`[NAME=]FILE[:STRENGTH]`. A file that exists under the whole argument is taken as it is."""
    from stratype.concepts.files import load_concept

    file, name, strength = split_concept(argument)
    return replace(load_concept(file, name), strength=strength)


def split_concept(argument: str) -> tuple[str, str | None, float]:
    """The file, the name and the strength."""
    parts = _CONCEPT.fullmatch(argument)
    if not parts or Path(argument).is_file():
        return argument, None, 1.0
    return parts["file"], parts["name"], float(parts["strength"] or 1)


def has_strength(argument: str) -> bool:
    return re.search(rf"{_STRENGTH}$", argument) is not None and not Path(argument).is_file()


def read_subject(argument: str) -> "Concept | str":
    """A concept if the argument is written like a file's name, so that a mistyped one is not drawn as words."""
    return read_concept(argument) if names_a_file(argument) else argument


def names_a_file(argument: str) -> bool:
    return _FILE_NAME.search(argument) is not None
