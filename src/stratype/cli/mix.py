"""`stratype mix`."""

from typing import Annotated

import typer

from stratype.cli.options import OUTPUTS, NoText, OutFolder, Texts, with_settings
from stratype.core.selectors import Selector
from stratype.errors import StratypeError
from stratype.generation.arguments import check_out_folder, names_a_file, read_subject, read_texts, text_to_letter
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
    check_out_folder(out)

    from stratype.cli.early_checks import check_files
    from stratype.generation.checks import check_sampling

    spec = check_files(filter(names_a_file, (shape, look)), loading)
    check_sampling(sampling, spec)
    if not sweep:
        spec.layers.resolve(Selector.parse("shape" if shape_layers is None else shape_layers))

    from stratype.cli.output import Output, load_for
    from stratype.generation.mixing import Mix, sweep_comparison
    from stratype.generation.notices import report
    from stratype.generation.resolve import resolve
    from stratype.generation.run import Generation

    mixed = Mix(read_subject(shape), read_subject(look), prompt, text_to_letter(read_texts(text), no_text), lettering)
    output = Output(out)
    if sweep:
        comparison = sweep_comparison(mixed, spec, sampling)
        output.write_comparison("sweep", comparison, load_for(loading, out))
        return
    checked = resolve(mixed.request("shape" if shape_layers is None else shape_layers, sampling), spec)
    report(checked.notices)
    output.write_all(Generation(load_for(loading, out), checked))
