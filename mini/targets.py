"""Measures a model against its targets, on prompts and seeds that nothing was tuned on."""

import tempfile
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
from mini.judge import ANSWERS, Judge, Labels, draw_examples
from mini.trials import Trial, draw, mixed_trials, plain_trials, share_right, verdicts
from mini.world.canvas import to_image
from mini.world.looks import COLOURS, HELD_OUT_TEXTURES, TEXTURES, accent, repaint
from mini.world.places import PLACES
from mini.world.scenes import THING, Subject, compose
from mini.world.subjects import named
from stratype.generation.sheets import Cell, Row

SUBJECTS = {
    "duck": ("yellow", "plain"),
    "teapot": ("blue", "dotted"),
    "snail": ("purple", "ringed"),
    "dinosaur": ("green", "wavy"),
    "guitar": ("red", "plain"),
}
PHOTO_PLACES = ("studio", "table", "meadow", "desert", "snow")
NEW_PLACES = tuple(place for place in PLACES if place not in PHOTO_PLACES)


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


def measure_judge(judge: Judge, count: int) -> Iterator[Figure]:
    rng = Random("measure the judge")
    expected: list[Labels] = []
    seen: list[Labels] = []
    for start in range(0, count, 100):
        pictures, labels = draw_examples(rng, min(100, count - start))
        expected += labels
        seen += judge.read(pictures)
    for key in ANSWERS:
        yield Figure(f"Judge, on drawn pictures: {key}", share_right(expected, seen, key), 0.99)


def measure_prompts(pipe: Any, judge: Judge, count: int) -> Iterator[Figure | Row]:
    trials, started = list(plain_trials(Random("measure prompts"), count)), time.perf_counter()
    images = draw(pipe, trials, seed=20_000)
    yield Figure(f"A picture, on {_hardware(pipe)}", (time.perf_counter() - started) / count, 1.5, in_seconds=True)
    expected, seen = [trial.expected for trial in trials], verdicts(judge, images)
    for key in ANSWERS:
        yield Figure(f"Prompts: {key}", share_right(expected, seen, key), 0.9)
    yield _row("Prompts", trials, images)


def measure_mixing(pipe: Any, judge: Judge, count: int) -> Iterator[Figure | Row]:
    trials = list(mixed_trials(Random("measure mixing"), count))
    images = draw(pipe, trials, seed=30_000)
    share = share_right([trial.expected for trial in trials], verdicts(judge, images), "object", "colour", "texture")
    yield Figure("Mixing: object, colour and texture at once", share, 0.7)
    yield _row("Mixing", trials, images)


def measure_subjects(pipe: Any, judge: Judge, count: int, **learning: Any) -> Iterator[Figure | Row]:
    """Learn the held-out subjects, then draw and mix them in places that their photos do not show."""
    started = time.perf_counter()
    concepts = [_learn(pipe, name, **learning) for name in SUBJECTS]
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


def photograph(name: str) -> list[Image.Image]:
    """Five pictures of a held-out subject."""
    rng, (colour, texture) = Random(name), SUBJECTS[name]
    sprite = repaint(named(name), COLOURS[colour], accent(COLOURS[colour]), (TEXTURES | HELD_OUT_TEXTURES)[texture])
    return [to_image(compose(rng, Subject(sprite, name), place, freedom=0.5)) for place in PHOTO_PLACES]


def _learn(pipe: Any, name: str, **learning: Any) -> stratype.Concept:
    with tempfile.TemporaryDirectory() as folder:
        for index, photo in enumerate(photograph(name)):
            photo.save(Path(folder, f"{index}.png"))
        return stratype.learn(pipe, folder, name=name, like=THING, **learning)


def _hardware(pipe: Any) -> str:
    return f"{torch.get_num_threads()} CPU thread(s)" if pipe.device.type == "cpu" else "the GPU"


def _row(heading: str, trials: Sequence[Trial], images: Sequence[Image.Image]) -> Row:
    captions = [f"{trial.prompt}\nlook: {trial.look}" if trial.look else trial.prompt for trial in trials]
    return Row(heading, "The first pictures, unchosen.", list(map(Cell, images[:6], captions)))
