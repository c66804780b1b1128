"""`stratype generate`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from stratype.cli.arguments import has_strength, read_concept, read_layer
from stratype.cli.options import OUTPUTS, OutFolder, typed, with_settings
from stratype.errors import StratypeError
from stratype.generation.request import Request
from stratype.generation.scripts import AUTO, with_breaks
from stratype.generation.settings import Sampling
from stratype.lettering.settings import Lettering
from stratype.model.settings import Loading
from stratype.prompts.lists import read_prompts


@with_settings
def generate(
    context: typer.Context,
    prompt: Annotated[str | None, typer.Argument(help="What to draw. A concept is written <name>.")] = None,
    *,
    prompts: Annotated[Path | None, typer.Option(metavar="FILE", help="A file of prompts, one a line.")] = None,
    layer: Annotated[
        list[str] | None,
        typer.Option(metavar="SELECTOR=PROMPT", help="A prompt for some layers, such as shape or IN08-OUT03@0.3-1."),
    ] = None,
    concept: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]FILE[:STRENGTH]", help="A concept or embedding to load.")
    ] = None,
    text: Annotated[
        list[str] | None,
        typer.Option(metavar="WORDS", help=r"Words to letter, instead of those in the prompt. \n starts a new line."),
    ] = None,
    no_text: Annotated[bool, typer.Option("--no-text", help="Letter nothing.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Read the text back, and retry if it is wrong.")] = False,
    controlnet: Annotated[str | None, typer.Option(help="The ControlNet for --text-method edges.")] = None,
    image: Annotated[Path | None, typer.Option(help="A picture to start from.")] = None,
    mask: Annotated[Path | None, typer.Option(help="White where --image is to be redrawn.")] = None,
    source: Annotated[
        Path | None, typer.Option("--from", metavar="PNG", help="Redraw one of our pictures from its recipe.")
    ] = None,
    out: OutFolder = OUTPUTS,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print a JSON line a prompt; load no model.")] = False,
    sampling: Sampling,
    lettering: Lettering,
    loading: Loading,
) -> None:
    """Draw pictures, with a prompt for each layer, learned concepts and correctly spelled text."""
    if sum(given is not None for given in (prompt, prompts, source)) > 1:
        raise StratypeError("Give only one of a prompt, --prompts and --from.")
    if prompt is None and not (prompts or source or layer):
        raise StratypeError('Give a prompt, such as "a red star on the beach", or a file of them with --prompts.')
    if text and no_text:
        raise StratypeError("--text and --no-text contradict each other.")
    picture = stencil = None
    if image or mask:
        from stratype.pixels import open_mask, open_picture

        picture, stencil = open_picture(image) if image else None, open_mask(mask) if mask else None
    request = Request(
        prompts=read_prompts(prompts) if prompts else [prompt or ""],
        layers=[read_layer(argument) for argument in layer or ()],
        concepts=[read_concept(argument) for argument in concept or ()],
        text=list(map(with_breaks, text)) if text else None if no_text else AUTO,
        sampling=sampling,
        lettering=lettering,
        verify=verify,
        controlnet=controlnet,
        image=picture,
        mask=stencil,
    )
    if source:
        from stratype.generation.redrawing import redraw

        changes = {name: typed(context, name, own) for name, own in (("sampling", sampling), ("lettering", lettering))}
        dialled = {
            own.digest: own.strength
            for own, argument in zip(request.concepts, concept or (), strict=True)
            if has_strength(argument)
        }
        request, loading = redraw(source, request, loading, "model" in typed(context, "loading", loading))
        request = replace(request, **{name: replace(getattr(request, name), **own) for name, own in changes.items()})
        concepts = [replace(own, strength=dialled.get(own.digest, own.strength)) for own in request.concepts]
        request = replace(request, concepts=concepts)
    if dry_run:
        for script in request.scripts():
            layers = [[selector, own.source] for selector, own in script.layers]
            typer.echo(json.dumps({"prompt": script.prompt.source, "texts": script.texts, "layers": layers}))
        return

    from stratype.cli.output import Output, load_for
    from stratype.generation.drawing import Drawing

    model = load_for(request, loading, out)
    Output(out, model, loading).pictures(Drawing(model, request))
