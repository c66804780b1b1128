"""`stratype mix`."""

from typing import Annotated

import typer

from stratype.cli.options import OUTPUTS, NoText, OutFolder, Texts, with_settings
from stratype.errors import StratypeError
from stratype.generation.arguments import read_subject, read_text
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.loading.settings import LoadConfig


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
    sampling: SamplingConfig,
    lettering: Lettering,
    loading: LoadConfig,
) -> None:
    """Draw one subject's shape with another's look."""
    if sweep and shape_layers:
        raise StratypeError("--sweep tries its own ranges of layers. Leave out --shape-layers.")

    from stratype.cli.output import Output, load_for, write_image
    from stratype.generation.mixing import Mix, SweepRow
    from stratype.generation.notices import report
    from stratype.generation.resolve import resolve
    from stratype.generation.run import Generation
    from stratype.loading.pipelines import describe

    mixed = Mix(read_subject(shape), read_subject(look), prompt, read_text(text, no_text), lettering)
    spec = describe(loading)
    if sweep:
        requests = dict(mixed.sweep(spec, sampling))
    else:
        requests = {shape_layers: mixed.request("shape" if shape_layers is None else shape_layers, sampling)}
    checked = {layers: resolve(request, spec) for layers, request in requests.items()}
    report(notice for request in checked.values() for notice in request.notices)

    backbone = load_for(loading, out)
    output = Output(out)
    if not sweep:
        output.write_all(Generation(backbone, checked[shape_layers]))
        return
    rows = []
    for layers, request in checked.items():
        rows.append(SweepRow(layers, list(Generation(backbone, request))))
        for picture in rows[-1].pictures:
            output.write(picture)
    write_image(out / "sheets", "sweep.png", mixed.sheet(spec, rows))
    output.check_none_blanked()
