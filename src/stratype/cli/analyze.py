"""`stratype analyze`, and the running of any study."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stratype.cli.arguments import read_concept
from stratype.cli.options import OUTPUTS, Command, typed, with_settings
from stratype.loading.settings import LoadConfig
from stratype.studies.settings import PAPER_MODEL, EvalConfig

if TYPE_CHECKING:
    from stratype.studies.harness import EvalHarness
    from stratype.studies.report import Study

analyze = typer.Typer(no_args_is_help=True, help="Look inside a model and its concepts, as the P+ paper does.")


@analyze.command(cls=Command)
@with_settings
def attention(context: typer.Context, *, studying: EvalConfig, loading: LoadConfig) -> None:
    """Compare the attention on a prompt's object and appearance, by layer (figure 5)."""
    from stratype.studies.attention import Attention

    conduct(context, studying, loading, Attention)


@analyze.command(cls=Command)
@with_settings
def attributes(context: typer.Context, *, studying: EvalConfig, loading: LoadConfig) -> None:
    """Find the layers that carry shape, colour and style (figures 6 and 7)."""
    from stratype.studies.attributes import Attributes

    conduct(context, studying, loading, Attributes)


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
    studying: EvalConfig,
    loading: LoadConfig,
) -> None:
    """Place learned vectors among the vocabulary (figure 11)."""
    from stratype.studies.corpus import find_subjects
    from stratype.studies.density import Density

    def study(bench: "EvalHarness") -> "Study":
        concepts = [read_concept(file) for file in files or ()]
        return Density(bench, concepts, find_subjects(bench, subjects) if subjects or not files else [])

    conduct(context, studying, loading, study)


def conduct(
    context: typer.Context, settings: EvalConfig, loading: LoadConfig, study: Callable[["EvalHarness"], "Study"]
) -> None:
    """Print the study's table, then its files. A `--model` that was typed outranks the preset's."""
    from stratype.studies.harness import EvalHarness
    from stratype.studies.report import run

    if settings.preset and "model" not in typed(context, "loading", loading):
        loading = replace(loading, model=PAPER_MODEL)
    out = settings.out or OUTPUTS / str(context.info_name)
    findings, files = run(study(EvalHarness(loading, settings, settings.cache or out / "cache")), out)
    table = [[f"{own:.3f}" if isinstance(own, float) else str(own) for own in row] for row in findings.summary]
    widths = [max(len(row[at]) for row in table if at < len(row)) for at in range(max(map(len, table)))]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    typer.echo("\n".join(filter(None, [*lines, findings.advice, *map(str, files)])))
