"""The defaults that a checkpoint carries beside its weights, in `stratype.json`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from stratype.errors import StratypeError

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

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls(**json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise StratypeError(f"{path} is not a model profile: {error}.") from error
