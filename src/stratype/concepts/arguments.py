"""Checks the arguments of the public calls in this package, so that a wrong one raises `StratypeError`."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

from stratype.errors import StratypeError
from stratype.settings import refuse_unknown_keywords

Target = TypeVar("Target", bound=Callable[..., Any])


def checks_signature(target: Target) -> Target:
    """Decorates a function or a class, whose unknown or missing arguments would otherwise raise `TypeError`."""
    signature = inspect.signature(target)
    is_class = inspect.isclass(target)
    function = vars(target)["__init__"] if is_class else target

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> Any:
        refuse_unknown_keywords(kwargs, signature.parameters)
        without_self = args[1:] if is_class else args
        try:
            signature.bind(*without_self, **kwargs)
        except TypeError as error:
            raise StratypeError(f"{target.__name__} takes {', '.join(signature.parameters)}: {error}.") from None
        return function(*args, **kwargs)

    if is_class:
        cast(Any, target).__init__ = checked
        return target
    return cast(Target, checked)


def check_type(name: str, value: object, expected: Any, described: str) -> None:
    if not isinstance(value, expected):
        raise StratypeError(f"`{name}` must be {described}, not {type(value).__name__}.")


def as_path(name: str, value: str | os.PathLike[str]) -> Path:
    check_type(name, value, str | os.PathLike, "a file's name or a Path")
    text = os.fsdecode(value)
    if "\0" in text:
        raise StratypeError(f"`{name}` holds a null character, which no file's name can.")
    return Path(text)
