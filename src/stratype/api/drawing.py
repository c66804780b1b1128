"""`steer`, `generate`, `mix` and `sweep`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from PIL import Image
from torch import Tensor

from stratype.api.keywords import (
    Axes,
    Concepts,
    File,
    Layers,
    Regions,
    TypedSettings,
    as_axes,
    as_concepts,
    as_layers,
    as_path,
    as_prompt_list,
    as_prompts,
    as_regions,
    as_subject,
    as_switch,
    as_text,
    listed_concepts,
    names_a_strength,
)
from stratype.api.steps import OnStep, step_hooks
from stratype.backends.protocols import Pipeline
from stratype.backends.selection import backbone_of
from stratype.concepts.concept import Concept
from stratype.core.devices import hardware
from stratype.errors import StratypeError, file_errors_explained, option
from stratype.generation.arguments import base_prompts, check_out_folder
from stratype.generation.mixing import Mix, sweep_comparison
from stratype.generation.notices import report
from stratype.generation.output_folder import OutputFolder
from stratype.generation.pictures import Picture
from stratype.generation.reproduce import Overrides, redraw_on_loaded
from stratype.generation.request import AUTO, Prompts, Request, Text
from stratype.generation.resolve import resolve
from stratype.generation.run import Generation, generate_pictures
from stratype.generation.settings import MaskRedraws
from stratype.generation.steering import steered_inputs
from stratype.generation.varying import varied
from stratype.lettering.settings import Lettering
from stratype.pixels import as_mask, as_picture
from stratype.storage import prepare_folder
from stratype.validation import validated


@contextmanager
def steer(
    pipe: Pipeline,
    prompt: Prompts,
    *,
    layers: Layers | None = None,
    regions: Regions | None = None,
    concepts: Concepts | None = None,
    text: Text = None,
    lettering: Lettering | None = None,
    on_step: OnStep | None = None,
    **options: Any,
) -> Iterator[dict[str, Tensor]]:
    """Yield the arguments that stand in for `prompt` and `negative_prompt` in calls of `pipe` within the block.

        with stratype.steer(pipe, "a <teapot>", layers={"look": "a <mug>"}, concepts=[teapot, mug]) as inputs:
            image = pipe(**inputs, num_inference_steps=30).images[0]

    `text` is the words to letter, or `"auto"` for those that the prompt asks for. `options` are `negative_prompt`,
    `plain`, `clip_skip` (as A1111 counts) and the lettering options. Other threads that steer the same model wait for
    the block to end, and calls that do not pass these inputs are left alone.
    """
    settings = TypedSettings.of_steer(options)
    negatives = settings.sampling.pop("negative_prompt", None)
    if negatives is not None:
        negatives = as_prompts(negatives, "negative_prompt")
    request = Request(
        prompts=as_prompt_list(prompt),
        layers=as_layers(layers),
        regions=as_regions(regions),
        concepts=as_concepts(concepts),
        text=as_text(text),
        sampling=settings.sampling_config(),
        lettering=settings.lettering_config(lettering),
    )
    with steered_inputs(backbone_of(pipe), request, negatives, step_hooks(on_step)) as inputs:
        yield inputs


def generate(
    pipe: Pipeline,
    prompt: Prompts | None = None,
    *,
    prompts: File | None = None,
    from_: File | None = None,
    layers: Layers | None = None,
    layer: Layers | None = None,
    regions: Regions | None = None,
    region: Regions | None = None,
    concepts: Concepts | None = None,
    concept: Concepts | None = None,
    text: Text = AUTO,
    no_text: bool = False,
    lettering: Lettering | None = None,
    verify: bool = False,
    controlnet: File | None = None,
    image: Image.Image | File | None = None,
    mask: Image.Image | File | None = None,
    mask_redraws: MaskRedraws | None = None,
    vary: Axes | None = None,
    out: File | None = None,
    dry_run: bool = False,
    on_step: OnStep | None = None,
    **options: Any,
) -> list[Picture]:
    """Draw pictures as `stratype generate` does, in the order of prompts, then seeds.

    `options` are the command's sampling and lettering options. The pictures are written only if `out` names a folder.
    With `dry_run`, the request is checked and nothing is drawn. `layer`, `region` and `concept` are the command's
    names, and add to `layers`, `regions` and `concepts`. With `vary`, the pictures come row by row, and `out` gets
    their sheet too.
    """
    settings = TypedSettings.of(options)
    backbone = backbone_of(pipe)
    if isinstance(prompts, list | tuple):
        raise StratypeError(f"{option('prompts')} is a file of prompts. Pass a list as {option('prompt')}.")
    prompt_list = None if prompt is None else as_prompt_list(prompt)
    redrawn = as_path(from_, "from_")
    all_layers = as_layers(layers) + as_layers(layer)
    all_regions = as_regions(regions) + as_regions(region)
    has_routes = bool(all_layers or all_regions)
    axes = as_axes(vary)
    concept_sources = listed_concepts(concepts) + listed_concepts(concept)

    with file_errors_explained():
        request = Request(
            prompts=base_prompts(prompt_list, as_path(prompts, "prompts"), redrawn, has_routes),
            layers=all_layers,
            regions=all_regions,
            concepts=as_concepts(concept_sources),
            text=as_text(text, no_text),
            sampling=settings.sampling_config(),
            lettering=settings.lettering_config(lettering),
            verify=as_switch(verify, "verify"),
            controlnet=validated(str | None, controlnet, option("controlnet")),
            image=None if image is None else as_picture(image),
            mask=None if mask is None else as_mask(mask),
            mask_redraws=mask_redraws,
        )
        if redrawn is not None:
            loaded = zip(request.concepts, concept_sources, strict=True)
            strengths_given = [concept.name for concept, source in loaded if names_a_strength(source)]
            overrides = Overrides([*settings.sampling, *settings.lettering], strengths_given)
            runs_on = hardware(backbone.device, backbone.dtype)
            request = redraw_on_loaded(redrawn, request, overrides, backbone.spec.identity, runs_on)
    if axes:
        comparison = varied(request, axes, backbone.spec)
        if as_switch(dry_run, "dry_run"):
            return []
        output = _Output(out)
        output.write_sheet("vary", comparison.draw(backbone, output.write, step_hooks(on_step)))
        return output.pictures

    with file_errors_explained():
        checked = resolve(request, backbone.spec)
        report(checked.notices)
        if as_switch(dry_run, "dry_run"):
            return []
        generation = Generation(backbone, checked, hooks=step_hooks(on_step))
    return _Output(out).collect(generation)


def mix(
    pipe: Pipeline,
    prompt: str | None = None,
    *,
    shape: Concept | File,
    look: Concept | File,
    shape_layers: str | None = "shape",
    text: Text = AUTO,
    no_text: bool = False,
    lettering: Lettering | None = None,
    out: File | None = None,
    on_step: OnStep | None = None,
    **options: Any,
) -> list[Picture]:
    """Draw `shape` with the look of `look`. Each is a concept, its file or words, and fills the `{}` in `prompt`."""
    if "sweep" in options:
        raise StratypeError("A sweep is a sheet rather than pictures. Call stratype.sweep for it.")
    settings = TypedSettings.of(options)
    selector = "shape" if shape_layers is None else validated(str, shape_layers, option("shape_layers"))
    with file_errors_explained():
        mixed = _mix_of(prompt, shape, look, as_text(text, no_text), settings.lettering_config(lettering))
        request = mixed.request(selector, settings.sampling_config())
        generation = generate_pictures(backbone_of(pipe), request, hooks=step_hooks(on_step))
    return _Output(out).collect(generation)


@file_errors_explained()
def sweep(
    pipe: Pipeline,
    prompt: str | None = None,
    *,
    shape: Concept | File,
    look: Concept | File,
    text: Text = AUTO,
    no_text: bool = False,
    lettering: Lettering | None = None,
    out: File | None = None,
    **options: Any,
) -> Image.Image:
    """The labelled sheet of `mix` over ever wider ranges of shape layers. `out` gets it and its pictures."""
    settings = TypedSettings.of(options)
    backbone = backbone_of(pipe)
    mixed = _mix_of(prompt, shape, look, as_text(text, no_text), settings.lettering_config(lettering))
    checked = sweep_comparison(mixed, backbone.spec, settings.sampling_config())
    output = _Output(out)
    sheet = checked.draw(backbone, output.write)
    output.write_sheet("sweep", sheet)
    return sheet


def _mix_of(prompt: object, shape: object, look: object, text: Text, lettering: Lettering) -> Mix:
    return Mix(
        shape=as_subject(shape, "shape"),
        look=as_subject(look, "look"),
        prompt=validated(str | None, prompt, option("prompt")),
        text=text,
        lettering=lettering,
    )


class _Output:
    """Keeps each picture, and writes it as soon as it is finished, if `out` names a folder."""

    @file_errors_explained()
    def __init__(self, out: File | None) -> None:
        self.pictures: list[Picture] = []
        self.folder: OutputFolder | None = None
        if path := as_path(out, "out"):
            check_out_folder(path)
            prepare_folder(path)
            self.folder = OutputFolder(path)

    @file_errors_explained()
    def write(self, picture: Picture) -> None:
        self.pictures.append(picture)
        if self.folder and not picture.blanked:
            self.folder.add(picture)

    @file_errors_explained()
    def write_sheet(self, name: str, sheet: Image.Image) -> None:
        if self.folder:
            self.folder.add_sheet(name, sheet)

    def collect(self, pictures: Iterable[Picture]) -> list[Picture]:
        """Sampling runs the caller's `on_step`, so its errors pass as they are."""
        for picture in pictures:
            self.write(picture)
        return self.pictures
