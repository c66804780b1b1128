"""`stratype studio`."""

import importlib.util
from typing import Annotated

import typer

from stratype.cli.options import OUTPUTS, OutFolder, with_settings
from stratype.errors import StratypeError
from stratype.generation.arguments import read_concept
from stratype.loading.settings import LoadConfig


@with_settings
def studio(
    *,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1. 0 takes any free one.")] = 7870,
    concept: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]FILE[:STRENGTH]", help="A concept or embedding to have at hand.")
    ] = None,
    out: OutFolder = OUTPUTS,
    loading: LoadConfig,
) -> None:
    """Serve a local web page for seeing the layers, and steering them by hand."""
    if not importlib.util.find_spec("gradio"):
        raise StratypeError("The studio needs the studio extra: pip install 'stratype[studio]'.")
    concepts = [read_concept(argument) for argument in concept or ()]

    from stratype.studio.server import listen, serve
    from stratype.studio.state import AppState

    with listen(port) as listener:
        serve(AppState(loading, out, concepts), listener, typer.echo)
