"""`stratype evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stratype.cli.analyze import conduct
from stratype.cli.options import Command, with_settings
from stratype.errors import StratypeError
from stratype.lettering.settings import Method
from stratype.loading.settings import LoadConfig
from stratype.prompts.lists import read_prompts
from stratype.settings import choices
from stratype.studies.settings import ROWS, EvalConfig

if TYPE_CHECKING:
    from stratype.concepts.concept import Concept
    from stratype.studies.harness import EvalHarness
    from stratype.studies.report import Study
    from stratype.studies.subjects import Tuned

evaluate = typer.Typer(no_args_is_help=True, help="Score concepts, mixes and lettering.")

SubjectsFolder = Annotated[
    Path | None,
    typer.Argument(
        metavar="[SUBJECTS]", help="A folder with a subfolder of photos for each. The default is the model's own."
    ),
]
Repeated = list[str] | None


@evaluate.command(cls=Command)
@with_settings
def subjects(
    context: typer.Context,
    folder: SubjectsFolder = None,
    *,
    row: Annotated[
        Repeated,
        typer.Option(metavar="NAME", help=f"One of {', '.join(ROWS)}; repeatable. The default is all but the last."),
    ] = None,
    concept: Annotated[
        Repeated, typer.Option(metavar="FILE", help="Add a row of your own concepts. {} stands for a subject's name.")
    ] = None,
    tuned: Annotated[
        Repeated, typer.Option(metavar="MODEL=TRIGGER", help="Add a row of fine-tuned models, with {} likewise.")
    ] = None,
    tuned_lora: Annotated[
        Repeated, typer.Option(metavar="FILE=TRIGGER", help="Add a row of LoRAs on --model, with {} likewise.")
    ] = None,
    studying: EvalConfig,
    loading: LoadConfig,
) -> None:
    """Score how well concepts keep their subject and obey prompts (figure 8)."""
    if unknown := [name for name in row or () if name not in ROWS]:
        raise StratypeError(f"There is no row {unknown[0]!r}. Choose from {', '.join(ROWS)}.")

    from stratype.studies.corpus import find_subjects
    from stratype.studies.subjects import Subjects

    def study(bench: "EvalHarness") -> "Study":
        found = find_subjects(bench, folder)
        own: dict[str, dict[str, Concept | Tuned]] = {}
        for kind, arguments in (("concept", concept), ("tuned", tuned), ("lora", tuned_lora)):
            for argument in arguments or ():
                label = f"{kind} {Path(argument.partition('=')[0]).name}"
                label += f" ({len(own) + 1})" * (label in own)
                own[label] = _row(kind, argument, [subject.name for subject in found], bench.loading)
        return Subjects(bench, found, row or ROWS[:-1], own)

    conduct(context, studying, loading, study)


@evaluate.command(cls=Command)
@with_settings
def mixing(
    context: typer.Context,
    folder: SubjectsFolder = None,
    *,
    shape_layers: Annotated[str, typer.Option(metavar="SELECTOR", help="The layers that read the shape.")] = "shape",
    studying: EvalConfig,
    loading: LoadConfig,
) -> None:
    """Count the mixes with one concept's shape and the other's look (figure 14)."""
    from stratype.studies.corpus import find_subjects
    from stratype.studies.mixing import Mixing

    conduct(context, studying, loading, lambda bench: Mixing(bench, find_subjects(bench, folder), shape_layers))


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
    studying: EvalConfig,
    loading: LoadConfig,
) -> None:
    """Score each lettering method's spelling, scene and variety against the base model."""
    own = read_prompts(prompts)[: 2 if studying.quick else None] if prompts else None

    from stratype.studies.text import Text

    def study(bench: "EvalHarness") -> "Study":
        return Text(bench, own or bench.protocol.text_prompts, text_method or (), controlnet)

    conduct(context, studying, loading, study)


def _row(kind: str, argument: str, names: Sequence[str], base: LoadConfig) -> dict[str, "Concept | Tuned"]:
    from stratype.concepts.files import load_concept
    from stratype.studies.subjects import Tuned

    if len(names) > 1 and "{}" not in argument:
        raise StratypeError(f"There are {len(names)} subjects. Put {{}} in {argument!r}, where each one's name goes.")
    if kind == "concept":
        return {name: load_concept(argument.replace("{}", name), name) for name in names}
    source, _, trigger = argument.partition("=")
    if not trigger.strip():
        raise StratypeError(f'Add the words that call the subject up, as in "{source}=a sks toy".')
    row: dict[str, Concept | Tuned] = {}
    for name in names:
        path = source.replace("{}", name)
        model = LoadConfig(model=path, device=base.device, dtype=base.dtype, compile=base.compile, offload=base.offload)
        loading = replace(base, loras=(*base.loras, path)) if kind == "lora" else model
        row[name] = Tuned(loading, trigger.replace("{}", name.replace("_", " ")))
    return row
