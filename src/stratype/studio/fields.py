"""Turns `Settings` into controls and back, so that the page has the command line's defaults, ranges and help."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeVar, get_args

import gradio as gr

from stratype.errors import StratypeError
from stratype.settings import Settings, choices

Form = Mapping[str, Any]
"""The values of a tab's controls, by name."""

_Kind = TypeVar("_Kind", bound=Settings)


def control(field: dataclasses.Field[Any], usual: object = "") -> Any:
    """`usual` is what an empty box stands for. Numbers are typed as text, since JavaScript's cannot hold a seed."""
    default: Any = field.default
    common: dict[str, Any] = {"label": _label(field), "info": field.metadata["help"]}
    if field.type is bool:
        return gr.Checkbox(default, **common)
    if allowed := choices(field.type):
        unset = [("default", "")] * (default is None)
        return gr.Dropdown([*unset, *allowed], value=default or "", filterable=False, **common)
    if field.type is float:
        return gr.Slider(field.metadata["low"], field.metadata["high"], default, step=0.05, **common)
    return gr.Textbox(as_shown(default), placeholder=str(usual), max_lines=1, **common)


def as_shown(value: Any) -> Any:
    return "" if value is None else value if isinstance(value, bool) else str(value)


def read(kind: type[_Kind], form: Form, **given: Any) -> _Kind:
    """The settings that `form` holds. What it leaves empty keeps its default."""
    filled = [field for field in dataclasses.fields(kind) if form.get(field.name) not in (None, "")]
    return kind(**{field.name: _value(field, form[field.name]) for field in filled} | given)


def _value(field: dataclasses.Field[Any], shown: Any) -> Any:
    for number, noun in ((int, "whole number"), (float, "number")):
        if number in (field.type, *get_args(field.type)):
            try:
                return number(shown)
            except ValueError:
                raise StratypeError(f"The {_label(field).lower()} must be a {noun}, not {shown!r}.") from None
    return shown


def _label(field: dataclasses.Field[Any]) -> str:
    return field.name.replace("_", " ").capitalize()
