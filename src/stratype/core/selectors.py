"""The syntax of a layer selector, such as `IN08-OUT03,OUT09@0.3-1`. `LayerMap` gives the names their meaning."""

import re
from dataclasses import dataclass
from typing import Self

from stratype.errors import StratypeError

_LEVEL = r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*"
_DASH = "[-–]"  # Ranges get pasted from documents, with an en dash.


@dataclass(frozen=True)
class Window:
    """A span of sampling, from 0 (pure noise) to 1 (the finished picture). Windows that touch share no step."""

    start: float = 0.0
    end: float = 1.0

    def __contains__(self, progress: float) -> bool:
        return self.start <= progress < self.end or progress == self.end == 1

    def __str__(self) -> str:
        return f"@{self.start:g}-{self.end:g}"


ALWAYS = Window()


@dataclass(frozen=True)
class Selector:
    source: str
    """As it was written."""
    terms: tuple[tuple[str, ...], ...]
    """One name, or the two ends of a range, for each item of the comma list."""
    window: Window

    @classmethod
    def parse(cls, text: str) -> Self:
        names, at, span = text.partition("@")
        terms = []
        for term in names.split(","):
            terms.append(tuple(end.strip() for end in re.split(_DASH, term)))
        return cls(text, tuple(terms), _parse_window(span) if at else ALWAYS)


def _parse_window(span: str) -> Window:
    if (match := re.fullmatch(_LEVEL + _DASH + _LEVEL, span)) and float(match[1]) < float(match[2]) <= 1:
        return Window(float(match[1]), float(match[2]))
    raise StratypeError(
        f"'@{span}' is not a window. Write a rising span within 0 (pure noise) and 1 (the finished picture), "
        "such as @0.3-1."
    )
