"""`stratype learn`."""

from pathlib import Path
from typing import Annotated

import typer

from stratype.cli.options import with_settings
from stratype.cli.streams import outliving_the_terminal
from stratype.loading.settings import LoadConfig
from stratype.training.settings import TrainingConfig


@with_settings
def learn(
    photos: Annotated[list[Path], typer.Argument(help="A folder of photos, or the photos themselves.")],
    *,
    name: Annotated[str, typer.Option(help="The concept's name. Prompts write it as <name>.")],
    like: Annotated[
        str | None, typer.Option(metavar="WORD", help="An ordinary word for it, to start from, such as toy.")
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="FILE", help="A concept or embedding to go on from instead.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The default is NAME.safetensors.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an unfinished run from its checkpoint.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an existing file. Without --resume, its checkpoint too.")
    ] = False,
    previews: Annotated[bool, typer.Option(help="Save pictures of the concept as it is learned.")] = True,
    learning: TrainingConfig,
    loading: LoadConfig,
) -> None:
    """Learn a subject or a style from a few photos."""
    from stratype.cli.training import run_training

    with outliving_the_terminal():
        run_training(
            photos, name, like, start, out, learning, loading, resume=resume, overwrite=overwrite, previews=previews
        )
