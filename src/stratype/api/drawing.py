"""`steer`, `generate`, `mix` and `sweep`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from stratype.api.keywords import (
    Concepts,
    File,
    Layers,
    TypedSettings,
    as_concepts,
    as_layers,
    as_prompt_list,
    as_prompts,
    as_subject,
    as_text,
)
from stratype.api.steps import OnStep, step_hooks
from stratype.backends.protocols import Pipeline
from stratype.backends.selection import backbone_of
from stratype.concepts.concept import Concept
from stratype.core.devices import hardware
from stratype.errors import StratypeError, file_errors_explained, option
from stratype.generation.mixing import Mix, SweepRow
from stratype.generation.notices import report
from stratype.generation.output_folder import OutputFolder
from stratype.generation.pictures import Picture
from stratype.generation.reproduce import redraw_on_loaded
from stratype.generation.request import AUTO, Prompts, Request, Text
from stratype.generation.resolve import resolve
from stratype.generation.run import Generation, generate_pictures
from stratype.generation.settings import MaskRedraws
from stratype.generation.steering import steered_inputs
from stratype.lettering.settings import Lettering
from stratype.pixels import as_mask, as_picture
from stratype.prompts.lists import read_prompts
from stratype.storage import prepare_folder
from stratype.validation import validated

_STEER_SETTINGS = ("negative_prompt", "plain", "clip_skip")


@contextmanager
def steer(
    pipe: Pipeline,
    prompt: Prompts,
    *,
    layers: Layers | None = None,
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
    request = _with_prompt_options(Request(prompts=as_prompt_list(prompt)), layers, concepts, text, options)
    settings = TypedSettings.of(options)
    if others := settings.sampling.keys() - _STEER_SETTINGS:
        raise StratypeError(f"steer takes no {option(min(others))}. Pass sampling options to the pipeline itself.")
    negatives = settings.sampling.pop("negative_prompt", None)
    if negatives is not None:
        negatives = as_prompts(negatives, "negative_prompt")
    request = replace(request, sampling=settings.sampling_config(), lettering=settings.lettering_config(lettering))
    with steered_inputs(backbone_of(pipe), request, negatives, step_hooks(on_step)) as inputs:
        yield inputs


@file_errors_explained()
def generate(
    pipe: Pipeline,
    prompt: Prompts | None = None,
    *,
    prompts: File | None = None,
    from_: File | None = None,
    layers: Layers | None = None,
    concepts: Concepts | None = None,
    text: Text = AUTO,
    lettering: Lettering | None = None,
    verify: bool = False,
    controlnet: File | None = None,
    image: Image.Image | File | None = None,
    mask: Image.Image | File | None = None,
    mask_redraws: MaskRedraws | None = None,
    out: File | None = None,
    dry_run: bool = False,
    on_step: OnStep | None = None,
    **options: Any,
) -> list[Picture]:
    """Draw pictures as `stratype generate` does, in the order of prompts, then seeds.

    `options` are the command's sampling and lettering options. The pictures are written only if `out` names a folder.
    With `dry_run`, the request is checked and nothing is drawn.
    """
    if sum(given is not None for given in (prompt, prompts, from_)) != 1:
        raise StratypeError(f"Give one of {option('prompt')}, {option('prompts')} and {option('from_')}.")
    request = Request(
        prompts=read_prompts(validated(Path, prompts, option("prompts"))) if prompts else as_prompt_list(prompt or ""),
        verify=validated(bool, verify, option("verify")),
        controlnet=None if controlnet is None else validated(str, controlnet, option("controlnet")),
        image=None if image is None else as_picture(image),
        mask=None if mask is None else as_mask(mask),
        mask_redraws=mask_redraws,
    )
    request = _with_prompt_options(request, layers, concepts, text, options)
    settings = TypedSettings.of(options)
    request = replace(request, sampling=settings.sampling_config(), lettering=settings.lettering_config(lettering))

    backbone = backbone_of(pipe)
    if from_ is not None:
        runs_on = hardware(backbone.device, backbone.dtype)
        strengths_given = [concept.name for concept in request.concepts if concept.strength != 1]
        picture = validated(Path, from_, option("from_"))
        request = redraw_on_loaded(picture, request, backbone.spec.identity, runs_on, strengths_given)
        request = replace(
            request,
            sampling=replace(request.sampling, **settings.sampling),
            lettering=settings.lettering_config(lettering or request.lettering),
        )
    checked = resolve(request, backbone.spec)
    report(checked.notices)
    if validated(bool, dry_run, option("dry_run")):
        return []
    return _collected(Generation(backbone, checked, hooks=step_hooks(on_step)), out)


@file_errors_explained()
def mix(
    pipe: Pipeline,
    prompt: str | None = None,
    *,
    shape: Concept | File,
    look: Concept | File,
    shape_layers: str = "shape",
    text: Text = AUTO,
    lettering: Lettering | None = None,
    out: File | None = None,
    on_step: OnStep | None = None,
    **options: Any,
) -> list[Picture]:
    """Draw `shape` with the look of `look`. Each is a concept, its file or words, and fills the `{}` in `prompt`."""
    if "sweep" in options:
        raise StratypeError("A sweep is a sheet rather than pictures. Call stratype.sweep for it.")
    mixed = _mix_of(prompt, shape, look, text, lettering, options)
    sampling = TypedSettings.of(options).sampling_config()
    request = mixed.request(validated(str, shape_layers, option("shape_layers")), sampling)
    return _collected(generate_pictures(backbone_of(pipe), request, hooks=step_hooks(on_step)), out)


@file_errors_explained()
def sweep(
    pipe: Pipeline,
    prompt: str | None = None,
    *,
    shape: Concept | File,
    look: Concept | File,
    text: Text = AUTO,
    lettering: Lettering | None = None,
    out: File | None = None,
    **options: Any,
) -> Image.Image:
    """The labelled sheet of `mix` over ever wider ranges of shape layers."""
    backbone = backbone_of(pipe)
    mixed = _mix_of(prompt, shape, look, text, lettering, options)
    rows = []
    for shape_layers, request in mixed.sweep(backbone.spec, TypedSettings.of(options).sampling_config()):
        rows.append(SweepRow(shape_layers, _collected(generate_pictures(backbone, request), out)))
    return mixed.sheet(backbone.spec, rows)


def _with_prompt_options(
    request: Request, layers: Layers | None, concepts: Concepts | None, text: Text, options: dict[str, Any]
) -> Request:
    """This takes `layer`, `concept` and `no_text`, which are the command's spellings, out of `options`."""
    return replace(
        request,
        layers=as_layers(layers) + as_layers(options.pop("layer", None)),
        concepts=as_concepts(concepts) + as_concepts(options.pop("concept", None)),
        text=as_text(text, options.pop("no_text", False)),
    )


def _mix_of(
    prompt: object, shape: object, look: object, text: Text, lettering: Lettering | None, options: dict[str, Any]
) -> Mix:
    """This takes `no_text` out of `options`."""
    return Mix(
        shape=as_subject(shape, "shape"),
        look=as_subject(look, "look"),
        prompt=None if prompt is None else validated(str, prompt, option("prompt")),
        text=as_text(text, options.pop("no_text", False)),
        lettering=TypedSettings.of(options).lettering_config(lettering),
    )


def _collected(pictures: Iterable[Picture], out: File | None) -> list[Picture]:
    """With `out`, each picture is written as soon as it is finished."""
    if out is None:
        return list(pictures)
    path = validated(Path, out, option("out"))
    prepare_folder(path)
    folder = OutputFolder(path)
    collected = []
    for picture in pictures:
        collected.append(picture)
        if not picture.blanked:
            folder.add(picture)
    return collected
