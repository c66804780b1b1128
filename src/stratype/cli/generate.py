"""`stratype generate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from stratype.cli.options import OUTPUTS, NoText, OutFolder, Texts, typed, with_settings
from stratype.generation.arguments import (
    base_prompts,
    check_out_folder,
    has_strength,
    read_concept,
    read_route,
    read_texts,
    text_to_letter,
)
from stratype.generation.request import Request
from stratype.generation.settings import MaskRedraws, SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.loading.settings import LoadConfig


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
    region: Annotated[
        list[str] | None,
        typer.Option(metavar="PLACE=PROMPT", help="A prompt for a part of the picture, such as left or 0,0,0.4,1."),
    ] = None,
    concept: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]FILE[:STRENGTH]", help="A concept or embedding to load.")
    ] = None,
    text: Texts = None,
    no_text: NoText = False,
    verify: Annotated[bool, typer.Option("--verify", help="Read the text back, and retry if it is wrong.")] = False,
    controlnet: Annotated[str | None, typer.Option(help="The ControlNet for --text-method edges.")] = None,
    image: Annotated[Path | None, typer.Option(help="A picture to start from.")] = None,
    mask: Annotated[
        Path | None,
        typer.Option(help="Where --image is to be redrawn: white on black, or the picture with a hole erased."),
    ] = None,
    mask_redraws: Annotated[
        MaskRedraws | None, typer.Option(help="Which part of --mask is redrawn, where the file cannot tell.")
    ] = None,
    source: Annotated[
        Path | None, typer.Option("--from", metavar="PNG", help="Redraw one of our pictures from its recipe.")
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B,...", help="Draw a sheet over a setting's values. Give it twice for a grid."),
    ] = None,
    out: OutFolder = OUTPUTS,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print a JSON line a prompt; load no model.")] = False,
    sampling: SamplingConfig,
    lettering: Lettering,
    loading: LoadConfig,
) -> None:
    """Draw pictures, with a prompt for each layer, learned concepts and correctly spelled text."""
    check_out_folder(out)
    if (concept or loading.loras) and not source and not dry_run:
        from stratype.cli.early_checks import check_files

        check_files(concept or (), loading)
    request = Request(
        prompts=base_prompts(None if prompt is None else [prompt], prompts, source, has_routes=bool(layer or region)),
        layers=[read_route(argument, "layers") for argument in layer or ()],
        regions=[read_route(argument, "regions") for argument in region or ()],
        concepts=[read_concept(argument) for argument in concept or ()],
        text=text_to_letter(read_texts(text), no_text),
        sampling=sampling,
        lettering=lettering,
        verify=verify,
        controlnet=controlnet,
        mask_redraws=mask_redraws,
    )
    if image or mask:
        from stratype.pixels import decode_picture, open_picture

        request = replace(
            request, image=open_picture(image) if image else None, mask=decode_picture(mask) if mask else None
        )
    if loading.loras:
        from stratype.generation.bundles import with_bundled_concepts

        request = with_bundled_concepts(request, loading, source)
    if source:
        from stratype.generation.reproduce import Overrides, redraw

        typed_concepts = zip(request.concepts, concept or (), strict=False)
        strengths_given = [concept.name for concept, argument in typed_concepts if has_strength(argument)]
        model_given = "model" in typed(context, "loading", loading)
        settings_given = [*typed(context, "sampling", sampling), *typed(context, "lettering", lettering)]
        request, loading = redraw(source, request, Overrides(settings_given, strengths_given), loading, model_given)
    if vary:
        _draw_varied(request, vary, loading, out, dry_run)
        return
    if dry_run:
        from stratype.cli.dry_run import print_dry_run

        print_dry_run(request, loading)
        return

    from stratype.generation.checks import checked_prompts
    from stratype.loading.describing import describe

    spec = describe(loading)
    checked_prompts(request, spec)  # Most refusals need not wait for torch.

    from stratype.cli.output import Output, load_for
    from stratype.generation.notices import report
    from stratype.generation.resolve import resolve
    from stratype.generation.run import Generation

    checked = resolve(request, spec)
    report(checked.notices)
    backbone = load_for(loading, out)
    Output(out).write_all(Generation(backbone, checked))


def _draw_varied(request: Request, arguments: list[str], loading: LoadConfig, out: Path, dry_run: bool) -> None:
    from stratype.cli.dry_run import print_picture
    from stratype.cli.output import Output, load_for
    from stratype.generation.varying import read_axis, varied
    from stratype.loading.pipelines import describe

    comparison = varied(request, [read_axis(argument) for argument in arguments], describe(loading))
    if dry_run:
        for picture in comparison.prompts:
            print_picture(picture)
    else:
        Output(out).write_comparison("vary", comparison, load_for(loading, out))
