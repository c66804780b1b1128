"""Measures a model against its targets, on prompts and seeds that nothing was tuned on."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, permutations, product
from pathlib import Path
from random import Random
from typing import Any

import torch
from PIL import Image

import stratype
from mini.held_out import NEW_PLACES, SUBJECTS
from mini.judges import ANSWERS, Labels, Tagger, draw_examples
from mini.trials import SHAPE, SHAPE_WITHOUT_TEXTURE, Trial, draw, mixed_trials, plain_trials, share_right, verdicts
from mini.world.places import PLACES
from mini.world.scenes import THING
from stratype.generation.sheets import Cell, Row


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    target: float
    in_seconds: bool = False
    """A time must stay under its target, and a share must reach it."""

    def __str__(self) -> str:
        met = self.value <= self.target if self.in_seconds else self.value >= self.target
        value, target = (f"{each:.2f} s" if self.in_seconds else f"{each:.1%}" for each in (self.value, self.target))
        return f"{self.name:<52}{value:>9}   target {target:>7}   {'met' if met else 'MISSED'}"


def measure_judge(judge: Tagger, count: int) -> Iterator[Figure]:
    rng = Random("measure the judge")
    expected: list[Labels] = []
    seen: list[Labels] = []
    for start in range(0, count, 100):
        pictures, labels = draw_examples(rng, min(100, count - start))
        expected += labels
        seen += judge.read(pictures)
    for key in ANSWERS:
        yield Figure(f"Judge, on drawn pictures: {key}", share_right(expected, seen, key), 0.99)


def measure_prompts(pipe: Any, judge: Tagger, count: int) -> Iterator[Figure | Row]:
    trials, started = list(plain_trials(Random("measure prompts"), count)), time.perf_counter()
    images = draw(pipe, trials, seed=20_000)
    yield Figure(f"A picture, on {_hardware(pipe)}", (time.perf_counter() - started) / count, 1.5, in_seconds=True)
    expected, seen = [trial.expected for trial in trials], verdicts(judge, images)
    for key in ANSWERS:
        yield Figure(f"Prompts: {key}", share_right(expected, seen, key), 0.9)
    yield _row("Prompts", trials, images)


def measure_mixing(pipe: Any, judge: Tagger, count: int) -> Iterator[Figure | Row]:
    trials = list(mixed_trials(Random("measure mixing"), count))
    for name, shape in (("Mixing", SHAPE), ("Mixing, with a window", SHAPE_WITHOUT_TEXTURE)):
        images = draw(pipe, trials, seed=30_000, shape=shape)
        expected, seen = [trial.expected for trial in trials], verdicts(judge, images)
        for keys in (("object", "colour"), ("object", "colour", "texture")):
            yield Figure(f"{name}: {', '.join(keys)}", share_right(expected, seen, *keys), 0.7)
        yield _row(name, trials, images)


def measure_subjects(pipe: Any, judge: Tagger, count: int, photos: Path, **learning: Any) -> Iterator[Figure | Row]:
    """Learn the held-out subjects, then draw and mix them in places that their photos do not show."""
    started = time.perf_counter()
    concepts = [stratype.learn(pipe, photos / name, name=name, like=THING, **learning) for name in SUBJECTS]
    seconds = (time.perf_counter() - started) / len(concepts)
    yield Figure(f"Learning a subject, on {_hardware(pipe)}", seconds, 60, in_seconds=True)

    phrases = {place: PLACES[place].phrase for place in NEW_PLACES}
    alone = [
        Trial(f"a <{name}> {phrases[at]}", {"object": name, "place": at}) for at, name in product(phrases, SUBJECTS)
    ]
    mixed = [
        Trial(f"a <{shape}> {phrase}", {"object": shape, "colour": SUBJECTS[look][0]}, f"a <{look}> {phrase}")
        for phrase, (shape, look) in product(phrases.values(), permutations(SUBJECTS, 2))
    ]
    Random("measure subjects").shuffle(mixed)
    for name, kinds, target in [
        ("told apart, in the place asked", alone, 0.9),
        ("mixed: shape and colour", mixed, 0.7),
    ]:
        trials = list(islice(cycle(kinds), count))
        images = draw(pipe, trials, seed=40_000, concepts=concepts)
        expected, seen = [trial.expected for trial in trials], verdicts(judge, images, objects=list(SUBJECTS))
        yield Figure(f"Subjects {name}", share_right(expected, seen, *expected[0]), target)
        yield _row(f"Subjects {name}", trials, images)


def _hardware(pipe: Any) -> str:
    return f"{torch.get_num_threads()} CPU thread(s)" if pipe.device.type == "cpu" else "the GPU"


def _row(heading: str, trials: Sequence[Trial], images: Sequence[Image.Image]) -> Row:
    captions = [f"{trial.prompt}\nlook: {trial.look}" if trial.look else trial.prompt for trial in trials]
    return Row(heading, "The first pictures, unchosen.", list(map(Cell, images[:6], captions)))
