"""`stratype mix`."""

from typing import Annotated

import typer

from stratype.cli.arguments import read_side, read_text
from stratype.cli.options import OUTPUTS, NoText, OutFolder, Texts, with_settings
from stratype.errors import StratypeError
from stratype.generation.settings import Sampling
from stratype.lettering.settings import Lettering
from stratype.model.settings import Loading


@with_settings
def mix(
    prompt: Annotated[str | None, typer.Argument(help='The scene, such as "a {} on a beach".')] = None,
    *,
    shape: Annotated[str, typer.Option(metavar="FILE|WORDS", help="What gives the shape: a concept, or words.")],
    look: Annotated[str, typer.Option(metavar="FILE|WORDS", help="What gives the look: a concept, or words.")],
    shape_layers: Annotated[
        str | None, typer.Option(metavar="SELECTOR", help="The layers that read the shape. The default is shape.")
    ] = None,
    sweep: Annotated[bool, typer.Option("--sweep", help="Draw a sheet of ever wider ranges of shape layers.")] = False,
    text: Texts = None,
    no_text: NoText = False,
    out: OutFolder = OUTPUTS,
    sampling: Sampling,
    lettering: Lettering,
    loading: Loading,
) -> None:
    """Draw one subject's shape with another's look."""
    if sweep and shape_layers:
        raise StratypeError("--sweep tries its own ranges of layers. Leave out --shape-layers.")

    from stratype.cli.output import Output, load_for, write_image
    from stratype.generation.drawing import Drawing
    from stratype.generation.mixing import Mix

    mixed = Mix(read_side(shape), read_side(look), prompt, read_text(text, no_text), lettering)
    request = mixed.request("shape" if shape_layers is None else shape_layers, sampling)
    model = load_for(request, loading, out)
    output = Output(out)
    if not sweep:
        output.pictures(Drawing(model, request))
        return
    rows = []
    for selector, pictures in mixed.sweep(model, sampling):
        rows.append((selector, pictures))
        for picture in pictures:
            output.picture(picture)
    write_image(out / "sheets", "sweep.png", mixed.sheet(model, rows))
    output.check_none_blanked()
