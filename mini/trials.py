"""Pictures drawn through Stratype's own interface, each beside what the judge should see in it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

import torch
from PIL import Image

import stratype
from mini.judges import ANSWERS, Labels, Tagger
from mini.training import pixels
from mini.world.canvas import to_array
from mini.world.places import PLACES
from mini.world.subjects import OBJECTS
from stratype.backends.unet.backbone import UNetBackbone

BATCH = 8
SHAPE = ("shape",)
SHAPE_WITHOUT_TEXTURE = ("IN07-OUT07", "OUT08@0-0.45")
"""OUT08 carries both the outline and the texture. It settles the outline first, so a window parts the two."""


@dataclass(frozen=True)
class Trial:
    prompt: str
    expected: Labels = field(default_factory=dict)
    look: str | None = None
    """The prompt for the `look` layers, if they have one of their own."""


def plain_trials(rng: Random, count: int) -> Iterator[Trial]:
    """Prompts that name an object, a colour, a texture and a place."""
    for _ in range(count):
        labels = {key: rng.choice(list(OBJECTS if key == "object" else answers)) for key, answers in ANSWERS.items()}
        yield Trial(_prompt(labels), labels)


def mixed_trials(rng: Random, count: int) -> Iterator[Trial]:
    """One prompt's object with another's look. The two share their place, and differ in all else."""
    for _ in range(count):
        place = rng.choice(list(PLACES))
        nouns, colours, textures = (
            rng.sample(list(each), 2) for each in (OBJECTS, ANSWERS["colour"], ANSWERS["texture"])
        )
        shape, look = ({"object": nouns[i], "colour": colours[i], "texture": textures[i]} for i in range(2))
        yield Trial(_prompt(shape | {"place": place}), look | {"object": nouns[0]}, _prompt(look | {"place": place}))


def draw(
    pipe: Any,
    trials: Sequence[Trial],
    seed: int,
    shape: Sequence[str] = SHAPE,
    concepts: Sequence[stratype.Concept] = (),
) -> list[Image.Image]:
    """Picture i has the seed `seed + i`. Where a trial has two prompts, `shape` selects the layers of its first."""
    model, images = UNetBackbone(pipe), []
    for start in range(0, len(trials), BATCH):
        batch = trials[start : start + BATCH]
        prompts, looks = [trial.prompt for trial in batch], [trial.look or trial.prompt for trial in batch]
        used = [concept for concept in concepts if f"<{concept.name}>" in " ".join(prompts + looks)]
        generators = [torch.Generator().manual_seed(seed + start + i) for i in range(len(batch))]
        layers = dict.fromkeys(shape if looks != prompts else (), prompts)
        with stratype.steer(pipe, looks, layers=layers, concepts=used) as inputs:
            options = {"num_inference_steps": model.spec.steps, "guidance_scale": model.spec.guidance}
            images += pipe(**inputs, **options, generator=generators).images
    return images


def verdicts(judge: Tagger, images: Sequence[Image.Image], objects: Sequence[str] = ANSWERS["object"]) -> list[Labels]:
    return judge.read(pixels([to_array(image) for image in images]), objects)


def share_right(expected: Sequence[Labels], seen: Sequence[Labels], *keys: str) -> float:
    """Of the pictures that have a label for each of `keys`, the share in which the judge saw them all."""
    pairs = [(want, got) for want, got in zip(expected, seen, strict=True) if all(want[key] for key in keys)]
    return sum(all(want[key] == got[key] for key in keys) for want, got in pairs) / len(pairs)


def _prompt(labels: Mapping[str, str]) -> str:
    return "a {colour} {texture} {object} ".format_map(labels) + PLACES[labels["place"]].phrase
