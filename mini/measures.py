"""Measures a model on prompts and seeds that nothing was tuned on."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, permutations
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
from stratype.backends.protocols import Pipeline
from stratype.generation.sheets import Cell, Row


@dataclass(frozen=True)
class Measurement:
    name: str
    value: float
    threshold: float
    in_seconds: bool = False
    """To pass, a time must stay under its threshold, and a share must reach it."""

    def __str__(self) -> str:
        if self.in_seconds:
            passes = self.value <= self.threshold
            template = "{:.2f} s"
        else:
            passes = self.value >= self.threshold
            template = "{:.1%}"
        value = template.format(self.value)
        threshold = template.format(self.threshold)
        return f"{self.name:<52}{value:>9}   threshold {threshold:>7}   {'met' if passes else 'MISSED'}"


def measure_judge(judge: Tagger, count: int) -> Iterator[Measurement]:
    rng = Random("measure the judge")
    expected: list[Labels] = []
    seen: list[Labels] = []
    for start in range(0, count, 100):
        pictures, labels = draw_examples(rng, min(100, count - start))
        expected += labels
        seen += judge.read(pictures)
    for key in ANSWERS:
        yield Measurement(f"Judge, on drawn pictures: {key}", share_right(expected, seen, key), 0.99)


def measure_prompts(pipe: Pipeline, judge: Tagger, count: int) -> Iterator[Measurement | Row]:
    trials = list(plain_trials(Random("measure prompts"), count))
    started = time.perf_counter()
    images = draw(pipe, trials, seed=20_000)
    seconds = (time.perf_counter() - started) / count
    yield Measurement(f"A picture, on {_hardware(pipe)}", seconds, 1.5, in_seconds=True)
    expected = [trial.expected for trial in trials]
    seen = verdicts(judge, images)
    for key in ANSWERS:
        yield Measurement(f"Prompts: {key}", share_right(expected, seen, key), 0.9)
    yield _row("Prompts", trials, images)


def measure_mixing(pipe: Pipeline, judge: Tagger, count: int) -> Iterator[Measurement | Row]:
    trials = list(mixed_trials(Random("measure mixing"), count))
    for name, shape in (("Mixing", SHAPE), ("Mixing, with a window", SHAPE_WITHOUT_TEXTURE)):
        images = draw(pipe, trials, seed=30_000, shape=shape)
        expected = [trial.expected for trial in trials]
        seen = verdicts(judge, images)
        for keys in (("object", "colour"), ("object", "colour", "texture")):
            yield Measurement(f"{name}: {', '.join(keys)}", share_right(expected, seen, *keys), 0.7)
        yield _row(name, trials, images)


def measure_subjects(
    pipe: Pipeline, judge: Tagger, count: int, photos: Path, **learning: Any
) -> Iterator[Measurement | Row]:
    """Learn the held-out subjects, then draw and mix them in places that their photos do not show."""
    started = time.perf_counter()
    concepts = [stratype.learn(pipe, photos / name, name=name, like=THING, **learning) for name in SUBJECTS]
    seconds = (time.perf_counter() - started) / len(concepts)
    yield Measurement(f"Learning a subject, on {_hardware(pipe)}", seconds, 60, in_seconds=True)

    alone = []
    mixed = []
    for place in NEW_PLACES:
        phrase = PLACES[place].phrase
        for name in SUBJECTS:
            alone.append(Trial(f"a <{name}> {phrase}", {"object": name, "place": place}))
        for shape, look in permutations(SUBJECTS, 2):
            colour, _ = SUBJECTS[look]
            mixed.append(Trial(f"a <{shape}> {phrase}", {"object": shape, "colour": colour}, f"a <{look}> {phrase}"))
    Random("measure subjects").shuffle(mixed)

    for name, distinct_trials, threshold in [
        ("told apart, in the place asked", alone, 0.9),
        ("mixed: shape and colour", mixed, 0.7),
    ]:
        trials = list(islice(cycle(distinct_trials), count))
        images = draw(pipe, trials, seed=40_000, concepts=concepts)
        expected = [trial.expected for trial in trials]
        seen = verdicts(judge, images, objects=list(SUBJECTS))
        yield Measurement(f"Subjects {name}", share_right(expected, seen, *expected[0]), threshold)
        yield _row(f"Subjects {name}", trials, images)


def _hardware(pipe: Pipeline) -> str:
    return f"{torch.get_num_threads()} CPU thread(s)" if pipe.device.type == "cpu" else "the GPU"


def _row(heading: str, trials: Sequence[Trial], images: Sequence[Image.Image]) -> Row:
    captions = [f"{trial.prompt}\nlook: {trial.look}" if trial.look else trial.prompt for trial in trials]
    return Row(heading, "The first pictures, unchosen.", list(map(Cell, images[:6], captions)))
