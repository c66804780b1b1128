"""Describes a researcher's loss terms, so that a run is not resumed with others."""

from __future__ import annotations

import dis
import functools
import hashlib
import inspect
import numbers
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stratype.training.objective import LossTerm


def qualified_name(term: LossTerm) -> str:
    if isinstance(term, functools.partial):
        return qualified_name(term.func)
    return str(getattr(term, "__qualname__", type(term).__qualname__))


def digest_of(terms: Sequence[LossTerm]) -> str:
    """A hash of the terms' bytecode, and of the numbers and strings that it reads. It holds for one Python version.

    Tensors, lists and whatever a term assigns to are left out, since a term may keep its running state in them.
    """
    facts = [list(_describe(term, callers=())) for term in terms]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:10]


def _describe(term: Any, callers: tuple[Any, ...]) -> Iterator[object]:
    """`callers` are the functions that led here, which stops a recursive one from being followed for ever."""
    if isinstance(term, functools.partial):
        yield from _describe(term.func, callers)
        for value in (*term.args, *sorted(term.keywords.items())):
            yield from _describe_value(value, callers)
    elif inspect.ismethod(term):
        yield from _describe(term.__func__, callers)
        for name in _names_read(term.__func__):
            yield from _describe_value(inspect.getattr_static(term.__self__, name, None), (*callers, term.__func__))
    elif inspect.isfunction(term):
        if term not in callers:
            yield from _describe_function(term, (*callers, term))
    else:
        method = getattr(term, "forward", term.__call__)  # A torch module, or any other callable object.
        if inspect.ismethod(method):
            yield from _describe(method, callers)


def _describe_function(function: FunctionType, callers: tuple[Any, ...]) -> Iterator[object]:
    for instruction in _instructions(function.__code__):
        yield instruction.opname
        yield from _describe_value(instruction.argval, callers)
    yield from _describe_value(function.__defaults__, callers)
    yield from _describe_value(tuple(sorted((function.__kwdefaults__ or {}).items())), callers)

    variables = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The enclosing function has not set this variable yet.
            variables[name] = cell.cell_contents
    for name in _names_read(function, ("GLOBAL", "DEREF")):
        yield from _describe_value(variables.get(name), callers)


def _describe_value(value: object, callers: tuple[Any, ...]) -> Iterator[object]:
    """Functions are followed within the term's own module, and not into libraries, which an upgrade may change."""
    if isinstance(value, numbers.Number | str):
        yield str(value)
    elif isinstance(value, tuple):
        for item in value:
            yield from _describe_value(item, callers)
    elif inspect.isfunction(value) and (not callers or value.__module__ == callers[0].__module__):
        yield from _describe(value, callers)


def _names_read(function: Any, scopes: tuple[str, ...] = ("ATTR", "METHOD")) -> list[str]:
    """The attributes, or the variables of other `scopes`, that a function reads and never assigns to."""
    if not inspect.isfunction(function):
        return []
    uses = [use for use in _instructions(function.__code__) if use.opname.endswith(scopes)]
    assigned = {use.argval for use in uses if use.opname.startswith("STORE")}
    return sorted({use.argval for use in uses} - assigned)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those of nested functions and comprehensions too."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
