"""Declares a setting's default, range and help once, for Python and the command line alike."""

import dataclasses
import math
from typing import Any, Literal, get_args, get_origin

from stratype.errors import StratypeError


def setting(default: Any, help: str, *, low: float = -math.inf, high: float = math.inf, flag: str = "") -> Any:
    """A field of a `Settings` class. `flag` is its spelling on the command line, where that is not its name."""
    return dataclasses.field(default=default, metadata={"help": help, "low": low, "high": high, "flag": flag})


def choices(annotation: Any) -> tuple[str, ...]:
    """The values that a `Literal`, or an optional one, allows. Any other type has none."""
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return tuple(choice for member in get_args(annotation) for choice in choices(member))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings that refuses values outside their declared range. `None` leaves the choice to the model."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, name = getattr(self, field.name), field.name.replace("_", " ")
            low, high = field.metadata["low"], field.metadata["high"]
            if isinstance(value, int | float) and not low <= value <= high:
                raise StratypeError(f"The {name} must be from {low} to {high}, not {value}.")
            if value is not None and (allowed := choices(field.type)) and value not in allowed:
                raise StratypeError(f"There is no {name} {value!r}. Choose from {', '.join(allowed)}.")
