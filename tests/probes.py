"""Ways to watch a pipeline from outside, for tests that compare us with stock diffusers."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from PIL import Image, ImageDraw

from mini.judges import Tagger
from mini.trials import verdicts
from stratype import Concept
from stratype.backends.unet.backbone import UNetBackbone
from stratype.loading.sources import MINI_FOLDER

# Written out, so that the layer map is checked against something other than itself.
SD_PATHS = [
    *(f"down_blocks.{block}.attentions.{index}" for block in (0, 1, 2) for index in (0, 1)),
    "mid_block.attentions.0",
    *(f"up_blocks.{block}.attentions.{index}" for block in (1, 2, 3) for index in (0, 1, 2)),
]
SD_NAMES = ["IN01", "IN02", "IN04", "IN05", "IN07", "IN08", "MID", *(f"OUT{index:02d}" for index in range(3, 12))]


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def pixels(image):
    return np.asarray(image).astype(int)


def judged(image, *keys, **among):
    """The object, colour, texture or place that `mini`'s judge sees."""
    [seen] = verdicts(_judge(), [image], **among)
    return tuple(seen[key] for key in keys)


@cache
def _judge():
    return Tagger(MINI_FOLDER / "text_judge")


def stock_context(pipe, prompts, **options):
    with torch.no_grad():
        return pipe.encode_prompt(
            prompts, device="cpu", num_images_per_prompt=1, do_classifier_free_guidance=False, **options
        )[0]


@contextmanager
def contexts_seen(pipe, paths=SD_PATHS):
    """For each block, what the key projection of its cross-attention is given, call by call."""
    seen = [[] for _ in paths]
    with ExitStack() as stack:
        for path, calls in zip(paths, seen, strict=True):
            keys = pipe.unet.get_submodule(path).transformer_blocks[-1].attn2.to_k
            stack.enter_context(keys.register_forward_pre_hook(lambda _, args, calls=calls: calls.append(args[0])))
        yield seen


def condition(pipe):
    """All that steering or learning could leave changed."""
    parts = [part for part in pipe.components.values() if isinstance(part, torch.nn.Module)]
    modules = [module for part in parts for module in part.modules()]
    return (
        [(len(module._forward_pre_hooks), len(module._forward_hooks), module.training) for module in modules],
        [
            (own.requires_grad, own.grad, own.dtype, own.double().sum().item())
            for part in parts
            for own in part.parameters()
        ],
        pipe.tokenizer.get_vocab(),
        pipe.unet.is_gradient_checkpointing,
        "step" in vars(pipe.scheduler),
    )


def random_concept(pipe, name="toy", count=1, xti=True, seed=0):
    model = UNetBackbone(pipe)
    layers = model.spec.layers.names if xti else ()
    shapes = [(len(layers) or 1, count, width) for width in model.spec.widths]
    vectors = tuple(0.1 * torch.randn(shape, generator=seeded(seed)) for shape in shapes)
    return Concept(name, vectors, layers, model.spec.family.name, {"like": "cat"})


def named_concept(name):
    """For tests that need no model."""
    return Concept(name, (torch.ones(1, 1, 4),))


def write_photos(folder, count=3):
    """A blue triangle on several grounds."""
    folder.mkdir()
    for index, ground in enumerate(["white", "yellow", "pink", "black"][:count]):
        photo = Image.new("RGB", (80, 72), ground)
        ImageDraw.Draw(photo).polygon([(40, 10), (66, 60), (14, 60)], (40, 80, 220))
        photo.save(folder / f"{index}.png")
    return folder


def tuned_concept(pipe, name="toy", xti=True, seed=0, layers="all", modules="both"):
    """A random concept with a random LoRA of rank 2."""
    backbone = UNetBackbone(pipe)
    generator = seeded(seed)
    weights = {}
    for path, (outputs, *inputs) in backbone.tunable_shapes(backbone.spec.layers.blocks_in(layers), modules).items():
        down = torch.randn(2, *inputs, generator=generator) / np.prod(inputs) ** 0.5
        weights[path] = (down, 0.1 * torch.randn(outputs, 2, generator=generator))
    return replace(random_concept(pipe, name, xti=xti, seed=seed), weights=weights)
