"""Small runs of the narrowed Flux models: ours, and stock diffusers' to compare them with."""

import torch

from stratype.backends.selection import backbone_of
from stratype.core.step import StepHook
from stratype.generation.request import Request
from stratype.generation.run import generate_pictures
from stratype.generation.settings import SamplingConfig

SIZE = {"width": 128, "height": 96}  # Not square, so that rows cannot pass for columns.
TOKEN_GRID = (6, 8)


class Recorder(StepHook):
    """Keeps each step as the scheduler left it, and what the hooks before this one made of it and of its estimate."""

    def __init__(self):
        self.steps = []
        self.edited_steps = []
        self.estimates = []

    def edit_latents(self, step):
        self.edited_steps.append(step)

    def edit_x0(self, step, x0):
        self.steps.append(step)
        self.estimates.append(x0)


def draw(pipe, prompt, *, hooks=(), steps=3, sampling=None, **request):
    config = SamplingConfig(seed=0, steps=steps, **SIZE, **sampling or {})
    [picture] = generate_pictures(backbone_of(pipe), Request(prompts=[prompt], sampling=config, **request), hooks=hooks)
    return picture.image


def draw_stock(pipe, prompt=None, steps=3, **arguments):
    length = backbone_of(pipe).padded_length([], {})
    arguments |= {"prompt": prompt, "num_inference_steps": steps, "max_sequence_length": length}
    return latents_of(pipe, output_type="pil", **arguments)[0]


def latents_of(pipe, **arguments):
    defaults = {"num_inference_steps": 2, "output_type": "latent", "generator": torch.Generator().manual_seed(0)}
    return pipe(**defaults | SIZE | arguments).images


def first_step(pipe, prompt, **request):
    recorder = Recorder()
    draw(pipe, prompt, hooks=[recorder], steps=1, **request)
    return recorder.steps[0]
