"""Turns `Settings` classes into command-line options, so that each is declared once."""

import dataclasses
import functools
import inspect
import logging
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer
from typer.core import TyperCommand

from stratype.settings import Settings, choices, flags

OutFolder = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write into.")]
Texts = Annotated[
    list[str] | None,
    typer.Option(metavar="WORDS", help=r"Words to letter, instead of those in the prompt. \n starts a new line."),
]
NoText = Annotated[bool, typer.Option("--no-text", help="Letter nothing.")]
OUTPUTS = Path("outputs")

_VARIABLES = {"model": "STRATYPE_MODEL"}
_FLAGS = {"concepts": "concept", "layers": "layer", "loras": "lora", "boxes": "box", "source": "from"}

logger = logging.getLogger(__name__)


def as_flag(name: str, value: str | None) -> str:
    """The command line's `Spelling`. An option that may be repeated is named in the singular."""
    flag = "--" + _FLAGS.get(name, name).replace("_", "-")
    return flag if value is None else f"{flag} {value}"


class Command(TyperCommand):
    """Says when an option that takes one value is given twice, since the parser keeps only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        values, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and not option.multiple:
                value = values[str(option.name)]
                logger.warning("%s is given %d times, and only the last counts: %s.", option.opts[0], times, value)
        return super().parse_args(ctx, args)


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Offer each `Settings` parameter of `command` as one option for each of its fields."""
    signature = inspect.signature(command)
    groups = {
        name: own.annotation
        for name, own in signature.parameters.items()
        if inspect.isclass(own.annotation) and issubclass(own.annotation, Settings)
    }

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            fields = {field.name: values.pop(f"{name}_{field.name}") for field in dataclasses.fields(group)}
            values[name] = group(**{key: _hashable(value) for key, value in fields.items() if value is not None})
        command(**values)

    parameters = [own for name, own in signature.parameters.items() if name not in groups]
    parameters += [_option(name, field) for name, group in groups.items() for field in dataclasses.fields(group)]
    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {own.name: own.annotation for own in parameters}
    return run


def typed(context: typer.Context, name: str, settings: Settings) -> dict[str, Any]:
    """The fields of the command's `name` parameter that were set on the command line itself."""
    sources = {
        field.name: context.get_parameter_source(f"{name}_{field.name}") for field in dataclasses.fields(settings)
    }
    return {key: getattr(settings, key) for key, source in sources.items() if source and source.name == "COMMANDLINE"}


def _option(group: str, field: dataclasses.Field[Any]) -> inspect.Parameter:
    kind, default = (list[str] | None, None) if get_origin(field.type) is tuple else (field.type, field.default)
    metavar = "TEXT" if get_origin(field.type) is tuple else None
    if field.metadata["respell"]:  # Typer would refuse the other spellings.
        kind = str | None
        metavar = f"<{'|'.join(choices(field.type))}>"
    option = typer.Option(
        *flags(field),
        help=field.metadata["help"],
        envvar=_VARIABLES.get(field.name),
        show_default=bool(default),
        metavar=metavar,
    )
    annotation = Annotated[kind, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        f"{group}_{field.name}", inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _hashable(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value
