"""Checks a request against a model, once, and fills in what it leaves open. It needs no weights."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from stratype.core.layers import Grid
from stratype.core.regions import WHOLE_PICTURE
from stratype.core.spec import ModelSpec
from stratype.errors import StratypeError, option
from stratype.generation import notices
from stratype.generation.canvases import Canvas, check_text_sizes, first_canvas
from stratype.generation.checks import checked_prompts
from stratype.generation.init_image import InitImage, check_mask_size, prepare_init_image
from stratype.generation.notices import Notice, info, warning
from stratype.generation.prompts import PicturePrompt
from stratype.generation.request import Request
from stratype.glyphs.boxes import overlap, sides
from stratype.lettering.checks import check_legible_size, check_options
from stratype.lettering.layout import Layout
from stratype.lettering.reading import require_reader
from stratype.lettering.settings import Lettering


@dataclass(frozen=True, kw_only=True)
class CheckedRequest:
    request: Request
    """As it was given."""
    prompts: Sequence[PicturePrompt]
    steps: int
    guidance: float
    layout: Layout
    """The size that the model works at, with the font and the room for any texts."""
    init_image: InitImage | None
    controlnet: str | None
    """The ControlNet to load, if the run needs one."""
    notices: Sequence[Notice]


def resolve(request: Request, spec: ModelSpec) -> CheckedRequest:
    """Raises `StratypeError` for whatever would go wrong later. What is only worth saying is left in `notices`."""
    prompts = checked_prompts(request, spec)
    sampling = request.sampling
    steps = sampling.steps or spec.steps
    guidance = spec.guidance if sampling.guidance is None else sampling.guidance

    init_image = _init_image(request, spec, steps)
    if init_image:
        layout = Layout(*init_image.image.size, request.lettering.font, init_image.region)
    else:
        layout = Layout(sampling.width or spec.size, sampling.height or spec.size, request.lettering.font)
    check_region_sizes(prompts, (layout.height // spec.vae_scale_factor, layout.width // spec.vae_scale_factor), spec)

    found = [
        *notices.about_guidance(guidance, steps, sampling, spec),
        *notices.about_scheduler(sampling.scheduler, steps),
        *notices.about_prompts(request, prompts),
        *notices.about_regions(prompts, spec),
        *notices.about_unknown_words(prompts, spec),
    ]
    whole = Canvas(layout, request.lettering, init_image)
    if request.letters_as_version_1:
        prompts, about_texts = keep_letterable(prompts, request.lettering, layout, spec)
    else:
        check_sizes = partial(check_text_sizes, whole, request, spec)
        prompts, about_texts = keep_letterable(prompts, request.lettering, whole.picture_layout, spec, check_sizes)

    for texts in dict.fromkeys(prompt.texts for prompt in prompts):
        canvas = first_canvas(whole, request, spec, texts)
        if canvas.init_image and canvas.init_image.mask and not request.crops_inpainting:
            check_mask_size(canvas.init_image.mask, spec)
        found = [*_about_canvas(canvas, request), *found]
    is_lettered = any(prompt.texts for prompt in prompts)
    if request.verify and is_lettered:
        require_reader()
    needs_controlnet = is_lettered and request.lettering.method == "edges"
    if needs_controlnet and guidance <= 1 and not request.letters_as_version_1:
        found.append(info("With a guidance of 1 or less, the edges method goes without its contrastive prompts."))
    return CheckedRequest(
        request=request,
        prompts=prompts,
        steps=steps,
        guidance=guidance,
        layout=layout,
        init_image=init_image,
        controlnet=edge_controlnet(request.controlnet, spec) if needs_controlnet else None,
        notices=[*found, *about_texts],
    )


def check_region_sizes(prompts: Sequence[PicturePrompt], latent_grid: Grid, spec: ModelSpec) -> None:
    for route in prompts[0].regions:
        names = spec.layers.resolve(route.selector)
        grids = [layer.grid(latent_grid) for layer in spec.layers.blocks if layer.name in names]
        rows, columns = route.region.cells(max(grids))
        if rows.start == rows.stop or columns.start == columns.stop:
            raise StratypeError(f"The region {route.selector.source!r} is too small for its layers to see. Widen it.")


def keep_letterable(
    prompts: Sequence[PicturePrompt],
    lettering: Lettering,
    layout: Layout,
    spec: ModelSpec,
    check_sizes: Callable[[Sequence[str]], None] | None = None,
) -> tuple[list[PicturePrompt], list[Notice]]:
    """A text that cannot be drawn is an error if it was asked for, and is left to the model if we inferred it.

    `check_sizes` refuses texts that are too small. Without it, they must be large enough for a single pass.
    """
    check_sizes = check_sizes or partial(
        check_legible_size, settings=lettering, layout=layout, vae_scale_factor=spec.vae_scale_factor
    )
    kept = []
    found = []
    for prompt in prompts:
        if prompt.texts:
            check_options(prompt.texts, lettering, layout)
            _check_room_in_regions(prompt, lettering, layout)
            try:
                check_sizes(prompt.texts)
            except StratypeError as error:
                if prompt.texts_required:
                    raise
                found.append(warning(f"Drawing {prompt.base.source!r} without lettering. {error}"))
                prompt = replace(prompt, texts=())
            else:
                found.append(info(f"Lettering {' and '.join(map(repr, prompt.texts))}."))
        kept.append(prompt)
    return kept, found


def _check_room_in_regions(prompt: PicturePrompt, lettering: Lettering, layout: Layout) -> None:
    for text, region in zip(prompt.texts, prompt.text_regions, strict=True):
        if lettering.boxes or region == WHOLE_PICTURE:
            continue
        if lettering.method == "edges":
            raise StratypeError(f"The edges method cannot find {text!r} in its region. Give it {option('boxes')}.")
        if not overlap(region, layout.bounds):
            raise StratypeError(f"The region that asks for {text!r} lies outside {option('mask')}.")


def edge_controlnet(named: str | None, spec: ModelSpec) -> str:
    controlnet = named or spec.edge_controlnet
    if not controlnet:
        raise StratypeError(f"We know of no edge ControlNet for this model. Name one with {option('controlnet')}.")
    return controlnet


def _init_image(request: Request, spec: ModelSpec, steps: int) -> InitImage | None:
    if spec.is_inpainting and request.mask is None:
        raise StratypeError(f"This is an inpainting model. Give it {option('image')} and {option('mask')}.")
    init_image = prepare_init_image(request, spec)
    if init_image and steps * init_image.strength < 1:
        raise StratypeError(
            f"A strength of {init_image.strength} leaves none of the {steps} steps. "
            f"Raise {option('strength')} or {option('steps')}."
        )
    return init_image


def _about_canvas(canvas: Canvas, request: Request) -> Iterator[Notice]:
    init_image = canvas.init_image
    if init_image is None or request.image is None:
        return
    inpainting = init_image.inpainting
    if inpainting:
        yield info(f"The mask redraws {round(100 * inpainting.redrawn_share, 2):.3g}% of the picture.")
    if canvas.is_mending and not request.sampling.strength:
        yield info(
            f"The mask covers lettering, so its board is kept, with a strength of {init_image.strength:.2g}. "
            f"To paint it afresh, give {option('strength', '1')}."
        )
    if canvas.close_up:
        part = "{}×{}".format(*sides(canvas.close_up.window))
        yield info(
            "A {} close-up of the mask is redrawn at {}×{}, and scaled to fit.".format(part, *init_image.image.size)
        )
    elif request.image.size != init_image.image.size:
        sizes = "The {}×{} picture is redrawn at {}×{}".format(*request.image.size, *init_image.image.size)
        is_scaled_back = inpainting and not request.crops_inpainting
        yield info(f"{sizes}, and the new part is scaled to fit it." if is_scaled_back else f"{sizes}.")
