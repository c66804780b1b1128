"""`stratype evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stratype.cli.analyze import run_and_print
from stratype.cli.options import Command, with_settings
from stratype.errors import StratypeError
from stratype.lettering.methods import Method
from stratype.loading.settings import LoadConfig
from stratype.prompts.lists import read_prompt_file
from stratype.settings import choices
from stratype.studies.settings import DEFAULT_MIXING_ROWS, DEFAULT_ROWS, MIXING_ROWS, ROWS, EvalConfig

if TYPE_CHECKING:
    from stratype.studies.harness import EvalHarness
    from stratype.studies.report import Study
    from stratype.studies.subjects import CustomRow

evaluate = typer.Typer(no_args_is_help=True, help="Score concepts, mixes and lettering.")

SubjectsFolder = Annotated[
    Path | None,
    typer.Argument(
        metavar="[SUBJECTS]", help="A folder with a subfolder of photos for each. The default is the model's own."
    ),
]
Repeated = list[str] | None

_QUICK_PROMPTS = 2


def _row_option(rows: Sequence[str], default_rows: Sequence[str]) -> object:
    on_request = [row for row in rows if row not in default_rows]
    text = f"Repeatable. The default is {', '.join(default_rows)}. There are also {', '.join(on_request)}."
    return typer.Option(metavar="NAME", help=text)


@evaluate.command(cls=Command)
@with_settings
def subjects(
    context: typer.Context,
    folder: SubjectsFolder = None,
    *,
    row: Annotated[Repeated, _row_option(ROWS, DEFAULT_ROWS)] = None,
    concept: Annotated[
        Repeated, typer.Option(metavar="FILE", help="Add a row of your own concepts. {} stands for a subject's name.")
    ] = None,
    tuned: Annotated[
        Repeated, typer.Option(metavar="MODEL=TRIGGER", help="Add a row of fine-tuned models, with {} likewise.")
    ] = None,
    tuned_lora: Annotated[
        Repeated, typer.Option(metavar="FILE=TRIGGER", help="Add a row of LoRAs on --model, with {} likewise.")
    ] = None,
    settings: EvalConfig,
    loading: LoadConfig,
) -> None:
    """Score how well concepts keep their subject and obey prompts (figure 8)."""
    _check_rows(row or (), ROWS)

    def make_study(harness: "EvalHarness") -> "Study[Any]":
        from stratype.studies.subject_photos import find_subjects
        from stratype.studies.subjects import SubjectsStudy

        found = find_subjects(harness, folder)
        names = [subject.name for subject in found]
        custom_rows: dict[str, CustomRow] = {}
        for kind, arguments in (("concept", concept), ("tuned", tuned), ("lora", tuned_lora)):
            for argument in arguments or ():
                label = f"{kind} {Path(argument.partition('=')[0]).name}"
                if label in custom_rows:
                    label += f" ({len(custom_rows) + 1})"
                custom_rows[label] = _custom_row(kind, argument, names, harness.loading)
        return SubjectsStudy(harness, found, row or DEFAULT_ROWS, custom_rows)

    run_and_print(context, settings, loading, make_study, needs_concepts=True)


@evaluate.command(cls=Command)
@with_settings
def mixing(
    context: typer.Context,
    folder: SubjectsFolder = None,
    *,
    row: Annotated[Repeated, _row_option(MIXING_ROWS, DEFAULT_MIXING_ROWS)] = None,
    shape_layers: Annotated[str, typer.Option(metavar="SELECTOR", help="The layers that read the shape.")] = "shape",
    settings: EvalConfig,
    loading: LoadConfig,
) -> None:
    """Score mixes on one concept's shape, and the other's colour and pattern (figure 14)."""
    _check_rows(row or (), MIXING_ROWS)

    def make_study(harness: "EvalHarness") -> "Study[Any]":
        from stratype.studies.mixing import MixingStudy
        from stratype.studies.subject_photos import find_subjects

        return MixingStudy(harness, find_subjects(harness, folder), shape_layers, row or DEFAULT_MIXING_ROWS)

    run_and_print(context, settings, loading, make_study, needs_concepts=True)


@evaluate.command(cls=Command)
@with_settings
def text(
    context: typer.Context,
    *,
    prompts: Annotated[Path | None, typer.Option(metavar="FILE", help="Your own prompts, one a line.")] = None,
    text_method: Annotated[
        Repeated,
        typer.Option(metavar="NAME", help=f"One of {', '.join(choices(Method))}; repeatable. The default is all."),
    ] = None,
    controlnet: Annotated[str | None, typer.Option(metavar="NAME", help="The ControlNet of the edges method.")] = None,
    settings: EvalConfig,
    loading: LoadConfig,
) -> None:
    """Score each lettering method's spelling, scene and variety against the base model."""
    listed_prompts = read_prompt_file(prompts) if prompts else []
    if settings.quick:
        listed_prompts = listed_prompts[:_QUICK_PROMPTS]

    from stratype.studies.text import TextStudy

    def make_study(harness: "EvalHarness") -> TextStudy:
        return TextStudy(harness, listed_prompts or harness.protocol.text_prompts, text_method or (), controlnet)

    run_and_print(context, settings, loading, make_study)


def _check_rows(names: Sequence[str], rows: Sequence[str]) -> None:
    for name in names:
        if name not in rows:
            raise StratypeError(f"There is no row {name!r}. Choose from {', '.join(rows)}.")


def _custom_row(kind: str, argument: str, names: Sequence[str], base: LoadConfig) -> "CustomRow":
    """The row that one `--concept`, `--tuned` or `--tuned-lora` stands for. `names` are the subjects'."""
    from stratype.concepts.files import load_concept
    from stratype.studies.subjects import TunedModel

    if len(names) > 1 and "{}" not in argument:
        raise StratypeError(f"There are {len(names)} subjects. Put {{}} in {argument!r}, where each one's name goes.")
    if kind == "concept":
        return {name: load_concept(argument.replace("{}", name), name) for name in names}

    source, _, trigger = argument.partition("=")
    if not trigger.strip():
        raise StratypeError(f'Add the words that call the subject up, as in "{source}=a sks toy".')
    row = {}
    for name in names:
        path = source.replace("{}", name)
        if kind == "lora":
            loading = replace(base, loras=(*base.loras, path))
        else:
            loading = LoadConfig(
                model=path, device=base.device, dtype=base.dtype, compile=base.compile, offload=base.offload
            )
        row[name] = TunedModel(loading, trigger.replace("{}", name.replace("_", " ")))
    return row
