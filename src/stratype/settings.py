"""Declares a setting's default, range and help once, for Python and the command line alike."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from stratype.errors import StratypeError, option

MAX_SEED = 2**63 - 1
MAX_SIDE = 4096
MAX_STEPS = 999

DIFFUSERS_NAMES = {
    "num_inference_steps": "steps",
    "guidance_scale": "guidance",
    "num_images_per_prompt": "count",
    "generator": "seed",
    "torch_dtype": "dtype",
    "max_train_steps": "steps",
    "train_batch_size": "batch_size",
    "resolution": "size",
    "num_vectors": "vectors",
    "learnable_property": "kind",
}


def setting(
    default: Any,
    help: str,
    *,
    low: float = -math.inf,
    high: float = math.inf,
    flag: str = "",
    respell: Callable[[Any], Any] | None = None,
) -> Any:
    """A field of a `Settings` class.

    `flag` is its spellings on the command line, where that is not just its name. `respell` turns other forms of a
    value, such as another tool's name for it, into ours. It sees the value before that is checked, whatever its type.
    """
    metadata = {"help": help, "low": low, "high": high, "flag": flag, "respell": respell}
    return dataclasses.field(default=default, metadata=metadata)


def flags(field: dataclasses.Field[Any]) -> list[str]:
    """A setting's spellings on the command line."""
    return field.metadata["flag"].split() or [f"--{field.name.replace('_', '-')}"]


def keyword(field: dataclasses.Field[Any]) -> str:
    """The name to give `errors.option` for a setting. It is its flag's, but stays plural for a list."""
    if get_origin(field.type) is tuple:
        return field.name
    return flags(field)[0].removeprefix("--").replace("-", "_")


def spelled(field: dataclasses.Field[Any]) -> str:
    """A setting's name for use in a message. In Python it is the field's, which every function and class takes."""
    return option(keyword(field), in_python=field.name)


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


def refuse_unknown_keywords(given: Iterable[str], known: Iterable[str]) -> None:
    """Raise for the first keyword that is not known, with the name that was probably meant."""
    names = list(known)
    for name in given:
        if name in names:
            continue
        our_name = DIFFUSERS_NAMES.get(name, name.removeprefix("text_"))
        if our_name in names:
            raise StratypeError(f"There is no setting `{name}`. Here it is called `{our_name}`.")

        from stratype.validation import suggestion

        raise StratypeError(f"There is no setting `{name}`. {suggestion(name, names)}")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings, each checked against its type and range and stored as a plain Python value.

    `None` stands for a setting's default, and a default of `None` leaves the choice to the model. pydantic is imported
    only once a value differs from its default, so that `--help` answers at once.
    """

    def __new__(cls, *positional: object, **values: object) -> Self:
        """Refuses what the dataclass's `__init__` would answer with a `TypeError`."""
        names = [field.name for field in dataclasses.fields(cls)]
        if positional:
            raise StratypeError(f"{cls.__name__} takes only keywords: {', '.join(names)}.")
        refuse_unknown_keywords(values, names)
        return super().__new__(cls)

    @classmethod
    def from_keywords(cls, **values: Any) -> Self:
        """The settings that a caller's `**keywords` stand for."""
        return cls(**values)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None:
                object.__setattr__(self, field.name, field.default)
            elif value is not field.default:
                object.__setattr__(self, field.name, _checked(field, value))


def _checked(field: dataclasses.Field[Any], value: object) -> object:
    from stratype.validation import validated

    if field.metadata["respell"]:
        value = field.metadata["respell"](value)
    return validated(_annotation(field), value, spelled(field))


@functools.cache
def _annotation(field: dataclasses.Field[Any]) -> Any:
    """A setting's type, with its range."""
    from pydantic import Field

    limits = {"ge": field.metadata["low"], "le": field.metadata["high"]}
    finite_limits = {name: limit for name, limit in limits.items() if math.isfinite(limit)}
    return Annotated[field.type, Field(**finite_limits)] if finite_limits else field.type


def fields_by_keyword(settings: type[Settings]) -> dict[str, str]:
    """A setting answers to its field's name, and to each of its flags."""
    names = {}
    for field in dataclasses.fields(settings):
        names[field.name] = field.name
        for flag in flags(field):
            names[flag.removeprefix("--").replace("-", "_")] = field.name
    return names
