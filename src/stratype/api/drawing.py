"""`steer`, `generate`, `mix` and `sweep`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from PIL import Image, ImageOps
from torch import Tensor

from stratype.backends.protocols import Pipeline
from stratype.backends.selection import backbone_of
from stratype.concepts.concept import Concept
from stratype.generation.mixing import Mix, Subject, SweepRow
from stratype.generation.pictures import Picture
from stratype.generation.request import AUTO, Prompts, Request, Text
from stratype.generation.run import generate_pictures
from stratype.generation.settings import MaskRedraws, SamplingConfig
from stratype.generation.steering import steered_inputs
from stratype.lettering.settings import Lettering

Layers = Mapping[str, Prompts] | Sequence[tuple[str, Prompts]]


@contextmanager
def steer(
    pipe: Pipeline,
    prompt: Prompts,
    *,
    layers: Layers = (),
    concepts: Sequence[Concept] = (),
    negative_prompt: Prompts | None = None,
    text: Text = None,
    lettering: Lettering | None = None,
    plain: bool = False,
    clip_skip: int = 1,
) -> Iterator[dict[str, Tensor]]:
    """Yield the arguments that stand in for `prompt` and `negative_prompt` in calls of `pipe` within the block.

        with stratype.steer(pipe, "a <teapot>", layers={"look": "a <mug>"}, concepts=[teapot, mug]) as inputs:
            image = pipe(**inputs, num_inference_steps=30).images[0]

    `text` is the words to letter, or `"auto"` for those that the prompt asks for. `plain` reads brackets and `BREAK`
    as ordinary text. `clip_skip` counts as in A1111, one more than in diffusers. Other threads that steer the same
    model wait for the block to end, and calls that do not pass these inputs are left alone.
    """
    request = Request(
        prompts=[prompt] if isinstance(prompt, str) else prompt,
        layers=list(layers.items()) if isinstance(layers, Mapping) else layers,
        concepts=concepts,
        text=text,
        sampling=SamplingConfig(plain=plain, clip_skip=clip_skip),
        lettering=lettering or Lettering(),
    )
    with steered_inputs(backbone_of(pipe), request, negative_prompt, ()) as inputs:
        yield inputs


def generate(
    pipe: Pipeline,
    prompt: Prompts,
    *,
    layers: Layers = (),
    concepts: Sequence[Concept] = (),
    text: Text = AUTO,
    lettering: Lettering | None = None,
    verify: bool = False,
    controlnet: str | None = None,
    image: Image.Image | None = None,
    mask: Image.Image | None = None,
    mask_redraws: MaskRedraws | None = None,
    **sampling: Any,
) -> list[Picture]:
    """Draw pictures as the command line does, in the order of prompts, then seeds."""
    request = Request(
        prompts=[prompt] if isinstance(prompt, str) else prompt,
        layers=list(layers.items()) if isinstance(layers, Mapping) else layers,
        concepts=concepts,
        text=text,
        sampling=SamplingConfig(**sampling),
        lettering=lettering or Lettering(),
        verify=verify,
        controlnet=controlnet,
        image=image and ImageOps.exif_transpose(image),
        mask=mask and ImageOps.exif_transpose(mask),
        mask_redraws=mask_redraws,
    )
    return list(generate_pictures(backbone_of(pipe), request))


def mix(
    pipe: Pipeline,
    prompt: str | None = None,
    *,
    shape: Subject,
    look: Subject,
    shape_layers: str = "shape",
    text: Text = AUTO,
    lettering: Lettering | None = None,
    **sampling: Any,
) -> list[Picture]:
    """Draw `shape` with the look of `look`. Each is a concept or words, and takes the place of `{}` in `prompt`."""
    mixed = Mix(shape, look, prompt, text, lettering or Lettering())
    return list(generate_pictures(backbone_of(pipe), mixed.request(shape_layers, SamplingConfig(**sampling))))


def sweep(
    pipe: Pipeline,
    prompt: str | None = None,
    *,
    shape: Subject,
    look: Subject,
    text: Text = AUTO,
    lettering: Lettering | None = None,
    **sampling: Any,
) -> Image.Image:
    """The labelled sheet of `mix` over ever wider ranges of shape layers."""
    backbone = backbone_of(pipe)
    mixed = Mix(shape, look, prompt, text, lettering or Lettering())
    rows = []
    for shape_layers, request in mixed.sweep(backbone.spec, SamplingConfig(**sampling)):
        rows.append(SweepRow(shape_layers, list(generate_pictures(backbone, request))))
    return mixed.sheet(backbone.spec, rows)
