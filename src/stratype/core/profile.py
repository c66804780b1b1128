"""The defaults that a checkpoint carries beside its weights, in `stratype.json`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from stratype.core.selectors import ALWAYS, Selector
from stratype.errors import StratypeError
from stratype.textfiles import read_text

PROFILE_FILE = "stratype.json"


@dataclass(frozen=True)
class Profile:
    """Whatever is left out comes from the model's family, or from the paper."""

    steps: int | None = None
    guidance: float | None = None
    groups: Mapping[str, str] = field(default_factory=dict)
    """Selectors for `shape` and `coarse`."""
    learning_rate: float | None = None
    learning_steps: int | None = None
    captions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Caption templates for `subject` and `style`, with `{}` for the concept."""
    words: Sequence[str] = ()
    """All the words that a model of a small world knows, in lower case."""

    def __post_init__(self) -> None:
        _check_number("steps", self.steps, 1, 1000, whole=True)
        _check_number("guidance", self.guidance, 0, 100)
        _check_number("learning_rate", self.learning_rate, 1e-8, 1)
        _check_number("learning_steps", self.learning_steps, 1, 1_000_000, whole=True)
        _check_keys("groups", self.groups, ("shape", "coarse"))
        for group, selector in self.groups.items():
            if not isinstance(selector, str) or Selector.parse(selector).window != ALWAYS:
                raise StratypeError(f"The group {group} must be a selector with no window, not {selector!r}.")
        _check_keys("captions", self.captions, ("subject", "style"))
        for kind, captions in self.captions.items():
            if not (isinstance(captions, list | tuple) and captions and all(map(_is_template, captions))):
                raise StratypeError(f"The {kind} captions must be a list of texts, each with {{}} for the concept.")
        if not (isinstance(self.words, list | tuple) and all(isinstance(word, str) for word in self.words)):
            raise StratypeError("The words must be a list of texts.")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            values = json.loads(read_text(path))
            _check_keys("the file", values, [entry.name for entry in fields(cls)])
            return cls(**values)
        except (OSError, ValueError, RecursionError) as error:
            raise StratypeError(f"{path} is not a model profile. {str(error).rstrip('.')}.") from error


def _check_number(name: str, value: Any, low: float, high: float, *, whole: bool = False) -> None:
    kinds = (int,) if whole else (int, float)
    if value is not None and not (type(value) in kinds and low <= value <= high):
        kind = "whole number" if whole else "number"
        raise StratypeError(f"The value of {name} must be a {kind} from {low} to {high}, not {value!r}.")


def _check_keys(name: str, value: Any, allowed: Sequence[str]) -> None:
    if not isinstance(value, Mapping):
        raise StratypeError(f"The content of {name} must be an object, with keys from {', '.join(allowed)}.")
    if unknown := [key for key in value if key not in allowed]:
        raise StratypeError(f"There is no key {unknown[0]!r} in {name}. Choose from {', '.join(allowed)}.")


def _is_template(caption: Any) -> bool:
    return isinstance(caption, str) and "{}" in caption
