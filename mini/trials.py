"""Pictures drawn through Stratype's public interface, each beside what the judge should see in it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

import torch
from PIL import Image

import stratype
from mini.judges import ANSWERS, Labels, Tagger
from mini.training import pixels
from mini.world.canvas import to_array
from mini.world.places import PLACES
from mini.world.subjects import OBJECTS
from stratype.backends.protocols import Pipeline
from stratype.backends.selection import backbone_of

BATCH_SIZE = 8
SHAPE = ("shape",)
SHAPE_WITHOUT_TEXTURE = ("IN07-OUT07", "OUT08@0-0.45")
"""OUT08 carries both the outline and the texture. It settles the outline first, so a window parts the two."""

_TRAINED_WORDS = {**ANSWERS, "object": tuple(OBJECTS)}


@dataclass(frozen=True)
class Trial:
    prompt: str
    expected: Labels = field(default_factory=dict)
    look: str | None = None
    """The prompt for the `look` layers, if it differs."""


def plain_trials(rng: Random, count: int) -> Iterator[Trial]:
    """Prompts that name an object, a colour, a texture and a place."""
    for _ in range(count):
        labels = {key: rng.choice(answers) for key, answers in _TRAINED_WORDS.items()}
        yield Trial(_prompt(labels), labels)


def mixed_trials(rng: Random, count: int) -> Iterator[Trial]:
    """One prompt's object with another's look. The two share their place, and differ in all else."""
    for _ in range(count):
        place = rng.choice(list(PLACES))
        shape = {}
        look = {}
        for key in ("object", "colour", "texture"):
            shape[key], look[key] = rng.sample(_TRAINED_WORDS[key], 2)
        expected = look | {"object": shape["object"]}
        yield Trial(_prompt(shape | {"place": place}), expected, _prompt(look | {"place": place}))


def draw(
    pipe: Pipeline,
    trials: Sequence[Trial],
    seed: int,
    shape: Sequence[str] = SHAPE,
    concepts: Sequence[stratype.Concept] = (),
) -> list[Image.Image]:
    """Picture i has the seed `seed + i`. Where a trial has two prompts, `shape` selects the layers of its first."""
    spec = backbone_of(pipe).spec
    images = []
    for start in range(0, len(trials), BATCH_SIZE):
        batch = trials[start : start + BATCH_SIZE]
        prompts = [trial.prompt for trial in batch]
        looks = [trial.look or trial.prompt for trial in batch]
        layers = {} if looks == prompts else dict.fromkeys(shape, prompts)
        mentioned = [concept for concept in concepts if f"<{concept.name}>" in " ".join(prompts + looks)]
        generators = [torch.Generator().manual_seed(seed + start + i) for i in range(len(batch))]
        with stratype.steer(pipe, looks, layers=layers, concepts=mentioned) as inputs:
            output = pipe(**inputs, num_inference_steps=spec.steps, guidance_scale=spec.guidance, generator=generators)
        images += output.images
    return images


def verdicts(judge: Tagger, images: Sequence[Image.Image], objects: Sequence[str] = ANSWERS["object"]) -> list[Labels]:
    return judge.read(pixels([to_array(image) for image in images]), objects)


def share_right(expected: Sequence[Labels], seen: Sequence[Labels], *keys: str) -> float:
    """Of the pictures that have a label for each of `keys`, the share in which the judge saw them all."""
    outcomes = []
    for truth, verdict in zip(expected, seen, strict=True):
        if all(truth[key] for key in keys):
            outcomes.append(all(truth[key] == verdict[key] for key in keys))
    return sum(outcomes) / len(outcomes)


def _prompt(labels: Mapping[str, str]) -> str:
    return "a {colour} {texture} {object} ".format_map(labels) + PLACES[labels["place"]].phrase
