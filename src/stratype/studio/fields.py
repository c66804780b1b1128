"""Turns `Settings` into controls and back, so that the page has the command line's defaults, ranges and help."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, get_args

import gradio as gr
from gradio.components import Component

from stratype.errors import StratypeError, option
from stratype.settings import Settings, choices, keyword

Form = Mapping[str, Any]
"""The values of a tab's controls, by name."""

_Config = TypeVar("_Config", bound=Settings)


def control_for(
    field: dataclasses.Field[Any], placeholder: object = "", offered: Sequence[str] | None = None, info: str = ""
) -> Component:
    """`offered` narrows the setting's choices, and `info` takes the place of its help.

    Numbers are typed as text, since JavaScript's cannot hold a seed, and so that the setting itself checks them.
    """
    default: Any = field.default
    common: dict[str, Any] = {"label": _label(field), "info": info or field.metadata["help"]}
    if field.type is bool:
        return gr.Checkbox(default, **common)
    if allowed := choices(field.type):
        unset = [("default", "")] if default is None else []
        return gr.Dropdown([*unset, *(offered or allowed)], value=default or "", filterable=False, **common)
    return gr.Textbox(as_shown(default), placeholder=str(placeholder), max_lines=1, **common)


def slider(highest: int, value: int, *, label: str, info: str) -> gr.Slider:
    """For a whole number from 1. Its box is passed on unchecked, since Gradio fails on an empty one."""
    control = gr.Slider(1, highest, value, step=1, label=label, info=info)
    control.preprocess = lambda payload: payload  # type: ignore[method-assign]
    return control


def as_shown(value: object) -> Any:
    """A setting's value as its control holds it."""
    if isinstance(value, bool):
        return value
    return "" if value is None else str(value)


def read_settings(config: type[_Config], form: Form, **overrides: Any) -> _Config:
    """The settings that `form` holds. What it leaves empty keeps its default."""
    values = {}
    for field in dataclasses.fields(config):
        shown = form.get(field.name)
        if isinstance(shown, str) and field.type is not str:
            shown = shown.strip()
        if field.name not in overrides and shown not in (None, ""):
            values[field.name] = _parse(field, shown)
    return config(**values, **overrides)


def _parse(field: dataclasses.Field[Any], shown: Any) -> Any:
    types = (field.type, *get_args(field.type))
    for number_type, noun in ((int, "whole number"), (float, "number")):
        if number_type in types:
            try:
                return number_type(shown)
            except ValueError:
                raise StratypeError(f"{option(keyword(field))} must be a {noun}, not {shown!r}.") from None
    return shown


def _label(field: dataclasses.Field[Any]) -> str:
    return field.name.replace("_", " ").capitalize().replace("cfg", "CFG")
