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
_FLAGS = {
    "concepts": "concept",
    "layers": "layer",
    "regions": "region",
    "loras": "lora",
    "boxes": "box",
    "from_": "from",
    "negative_prompt": "negative",
}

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
    groups: dict[str, type[Settings]] = {}
    parameters = []
    for name, parameter in signature.parameters.items():
        if inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, Settings):
            groups[name] = parameter.annotation
        else:
            parameters.append(parameter)
    for name, settings_class in groups.items():
        parameters += [_option(name, field) for field in dataclasses.fields(settings_class)]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, settings_class in groups.items():
            given = {}
            for field in dataclasses.fields(settings_class):
                value = values.pop(f"{name}_{field.name}")
                if value is not None and value != field.default:
                    given[field.name] = value
            values[name] = settings_class(**given)
        command(**values)

    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def typed(context: typer.Context, name: str, settings: Settings) -> dict[str, Any]:
    """The fields of the command's `name` parameter that were set on the command line itself."""
    values = {}
    for field in dataclasses.fields(settings):
        source = context.get_parameter_source(f"{name}_{field.name}")
        if source and source.name == "COMMANDLINE":
            values[field.name] = getattr(settings, field.name)
    return values


def _option(group: str, field: dataclasses.Field[Any]) -> inspect.Parameter:
    kind: Any = field.type
    default = field.default
    metavar = None
    if get_origin(field.type) is tuple:  # The option is repeated, once for each item.
        kind = list[str] | None
        default = None
        metavar = "TEXT"
    elif field.metadata["respell"] and choices(field.type):  # Typer would refuse the other spellings.
        kind = str | None
        metavar = f"<{'|'.join(choices(field.type))}>"
    option = typer.Option(
        *flags(field),
        help=field.metadata["help"],
        envvar=_VARIABLES.get(field.name),
        show_default=bool(default),
        metavar=metavar,
    )
    return inspect.Parameter(
        f"{group}_{field.name}", inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option]
    )
