"""Declares a setting's default, range and help once, for Python and the command line alike."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

from stratype.errors import StratypeError

MAX_SEED = 2**63 - 1
MAX_SIDE = 4096


def setting(
    default: Any,
    help: str,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    flag: str = "",
    respell: Callable[[str], str] | None = None,
) -> Any:
    """A field of a `Settings` class.

    `flag` is its spellings on the command line, where that is not just its name. `respell` turns other tools' names
    for its values into ours.
    """
    metadata = {"help": help, "low": low, "high": high, "flag": flag, "respell": respell}
    return dataclasses.field(default=default, metadata=metadata)


def flags(field: dataclasses.Field[Any]) -> list[str]:
    """A setting's spellings on the command line."""
    return field.metadata["flag"].split() or [f"--{field.name.replace('_', '-')}"]


def side(help: str) -> Any:
    """A setting for one side of a picture."""
    return setting(None, f"{help} In pixels, a multiple of 8. The default is the model's own.", low=32, high=MAX_SIDE)


def check_sides(*sides: int | None) -> None:
    for pixels in sides:
        if pixels and pixels % 8:
            raise StratypeError(f"A picture's sides must be multiples of 8: try {pixels // 8 * 8}, not {pixels}.")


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
            if isinstance(value, str) and field.metadata["respell"]:
                value = field.metadata["respell"](value)
                object.__setattr__(self, field.name, value)
            low, high = field.metadata["low"], field.metadata["high"]
            if isinstance(value, int | float) and not low <= value <= high:
                span = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise StratypeError(f"The {name} must be {span}, not {value}.")
            if value is not None and (allowed := choices(field.type)) and value not in allowed:
                raise StratypeError(f"There is no {name} {value!r}. Choose from {', '.join(allowed)}.")
