"""`stratype analyze`, and the running of any study."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stratype.cli.options import OUTPUTS, Command, typed, with_settings
from stratype.distributed import is_main_process
from stratype.generation.arguments import read_concept
from stratype.loading.settings import LoadConfig
from stratype.studies.settings import PAPER_MODEL, EvalConfig

if TYPE_CHECKING:
    from stratype.studies.harness import EvalHarness
    from stratype.studies.report import Study

MakeStudy = Callable[["EvalHarness"], "Study[Any]"]

analyze = typer.Typer(no_args_is_help=True, help="Look inside a model and its concepts, as the P+ paper does.")


@analyze.command(cls=Command)
@with_settings
def attention(context: typer.Context, *, settings: EvalConfig, loading: LoadConfig) -> None:
    """Compare the attention on a prompt's object and appearance, by layer (figure 5)."""
    from stratype.studies.attention import AttentionStudy

    run_and_print(context, settings, loading, AttentionStudy)


@analyze.command(cls=Command)
@with_settings
def attributes(context: typer.Context, *, settings: EvalConfig, loading: LoadConfig) -> None:
    """Find the layers that carry shape, colour and style (figures 6 and 7)."""
    from stratype.studies.attributes import AttributesStudy

    run_and_print(context, settings, loading, AttributesStudy)


@analyze.command(cls=Command)
@with_settings
def density(
    context: typer.Context,
    files: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE[:STRENGTH]]...", help="Concepts to place.")
    ] = None,
    *,
    subjects: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Subjects to learn and place. Without files, the default is the model's own."),
    ] = None,
    settings: EvalConfig,
    loading: LoadConfig,
) -> None:
    """Place learned vectors among the vocabulary (figure 11)."""

    def make_study(harness: "EvalHarness") -> "Study[Any]":
        from stratype.studies.density import DensityStudy
        from stratype.studies.subject_photos import find_subjects

        concepts = [read_concept(file) for file in files or ()]
        subjects_to_learn = find_subjects(harness, subjects) if subjects or not files else []
        return DensityStudy(harness, concepts, subjects_to_learn)

    run_and_print(context, settings, loading, make_study, needs_concepts=True)


def run_and_print(
    context: typer.Context,
    settings: EvalConfig,
    loading: LoadConfig,
    make_study: MakeStudy,
    *,
    needs_concepts: bool = False,
) -> None:
    """Run a study, and print its table and then its files. A `--model` that was typed outranks the preset's."""
    from stratype.loading.describing import describe_for_learning

    if settings.preset and "model" not in typed(context, "loading", loading):
        loading = replace(loading, model=PAPER_MODEL)
    if needs_concepts:
        describe_for_learning(loading)

    from stratype.studies.harness import EvalHarness
    from stratype.studies.report import run_study

    out = settings.out or OUTPUTS / str(context.info_name)
    harness = EvalHarness(loading, settings, settings.cache or out / "cache")
    measured, files = run_study(make_study(harness), out)
    if not is_main_process():
        return
    _print_table(measured.summary)
    if measured.advice:
        typer.echo(measured.advice)
    for file in files:
        typer.echo(file)


def _print_table(rows: Sequence[Sequence[object]]) -> None:
    """The rows may differ in length."""
    table = []
    for row in rows:
        table.append([f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row])
    widths = [max(map(len, column)) for column in zip_longest(*table, fillvalue="")]
    for cells in table:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=False)]
        typer.echo("  ".join(padded).rstrip())
