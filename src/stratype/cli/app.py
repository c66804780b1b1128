"""The `stratype` command. Results go to standard output, and messages and progress to standard error."""

import atexit
import functools
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, cast

import typer

from stratype.cli.analyze import analyze
from stratype.cli.concepts import convert, inspect
from stratype.cli.demo import demo
from stratype.cli.evaluate import evaluate
from stratype.cli.generate import generate
from stratype.cli.layers import layers
from stratype.cli.learn import learn
from stratype.cli.mix import mix
from stratype.cli.options import Command, as_flag
from stratype.cli.studio import studio
from stratype.distributed import on_main, run_launched, was_launched
from stratype.errors import explain, options_spelled
from stratype.signals import unwind_on_signals

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _in_main_process(command: Callable[..., None]) -> Callable[..., None]:
    """Under a launcher, a command that cannot share its work runs once, while the other processes wait."""

    @functools.wraps(command)
    def run(**options: object) -> None:
        on_main(functools.partial(command, **options))

    return run


for command in (demo, generate, learn, mix, layers, inspect, convert, studio):
    shares_work = command in (generate, learn, mix)
    app.command(cls=Command)(command if shares_work else _in_main_process(command))
app.add_typer(analyze, name="analyze")
app.add_typer(evaluate, name="evaluate")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(version("stratype"))
        raise typer.Exit


@app.callback()
def _stratype(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Steer a frozen diffusion model from the inside."""


class _Messages(logging.Handler):
    """Writes log messages to standard error, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def _run() -> None:
    with options_spelled(as_flag):
        app(prog_name="stratype")


def _spare_garbage_collection() -> None:
    """torch and diffusers import a million lasting objects. Scanning them, early and at exit, costs seconds."""
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)


def main() -> None:
    _spare_garbage_collection()
    logger = logging.getLogger("stratype")
    logger.addHandler(_Messages())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    for library in ("DIFFUSERS", "TRANSFORMERS"):  # Their warnings are advice to programmers.
        os.environ.setdefault(f"{library}_VERBOSITY", "error")
    warnings.filterwarnings("ignore", category=FutureWarning, module="diffusers")
    cast(io.TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8", errors="surrogateescape")  # Paths hold prompts.
    unwind_on_signals()
    try:
        if was_launched():
            run_launched(_run)
        else:
            _run()
    except Exception as error:
        sentence = explain(error)
        if sentence is None:
            raise
        sys.exit(f"Error: {sentence}")
