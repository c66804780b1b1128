"""Scores the lettering methods on the built-in model: spelling, colours, the rest of the scene, and variety.

    python benchmarks/lettering.py [--methods prior textit] [--scheduler ddim] [--sheets FOLDER]

Every picture is one try. Settings were tuned with `--tuning`, whose strings and seeds are not those reported.
"""

import argparse
import itertools
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import stratype
from stratype.generation.pipelines import make_scheduler
from stratype.lettering.glyphs import shape_text
from stratype.lettering.reading import read_line
from stratype.lettering.settings import Lettering
from stratype.model.model import Model

METHODS = ["prior", "prior+attention", "textit", "attention", "points"]
COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 170, 60),
    "blue": (40, 80, 220),
    "yellow": (245, 220, 50),
    "orange": (245, 140, 30),
    "purple": (140, 60, 190),
    "pink": (250, 150, 200),
    "white": (245, 245, 245),
    "black": (20, 20, 20),
}
_TUNING_WORDS = """HI OK GO UP WE AN BE DO EX IF MY NO OX PA TV US AT CAT SUN BOX RED MAP ART BUS DOG EGG FLY FOX GYM
    HAT INK JAM KEY LOW MUD NEW OWL PEN RUG SKY TEA VAN WEB YES ZIP JOY"""
_HELD_OUT_WORDS = """AM AS BY HE IN IS IT ME OF ON OR SO AIR BED BIG COW CUP DAY EAR END FAN GAS HOT ICE JET KID LAB
    MIX NUT OAK PIG RUN SEA TOY WIN ZOO"""
TUNING = {"unseen": list("247#?@$") * 6, "words": _TUNING_WORDS.split() * 2}
HELD_OUT = {"unseen": list("0135689&%") * 8, "words": _HELD_OUT_WORDS.split() * 2}


@dataclass(frozen=True)
class Case:
    text: str
    ink: str
    ground: str
    seed: int

    @property
    def prompt(self):
        return f"the {self.ink} {'letter' if len(self.text) == 1 else 'word'} {self.text} on {self.ground}"


@dataclass(frozen=True)
class Figure:
    """A two-colour picture, taken apart without the help of the code that lettered it."""

    mask: np.ndarray
    ink: np.ndarray
    ground: np.ndarray

    @classmethod
    def of(cls, picture):
        pixels = np.asarray(picture, float)
        ground = np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0)
        distance = np.linalg.norm(pixels - ground, axis=2)
        mask = distance >= np.quantile(distance, 0.97) / 2
        return cls(mask, np.median(pixels[mask], axis=0), ground)

    @property
    def colours(self):
        return [min(COLOURS, key=lambda name: np.linalg.norm(rgb - COLOURS[name])) for rgb in (self.ink, self.ground)]

    @property
    def box(self):
        """`[[top, left], [bottom, right]]`, with stray pixels left out."""
        return np.quantile(np.argwhere(self.mask), [0.005, 0.995], axis=0) + np.array([[0], [1]])

    @property
    def manner(self):
        """The middle of its box, down and across, the side of a square of the same area, and its strokes' width."""
        perimeter = np.hypot(*np.gradient(np.pad(self.mask, 2).astype(float))).sum()
        return [*self.box.mean(0), np.diff(self.box, axis=0).prod() ** 0.5, 2 * self.mask.sum() / perimeter]


def make_cases(texts, first_seed):
    """Each text in two colours that differ in brightness enough to be read."""
    luma = {name: np.dot(rgb, (0.299, 0.587, 0.114)) for name, rgb in COLOURS.items()}
    pairs = [(ink, ground) for ink, ground in itertools.permutations(COLOURS, 2) if abs(luma[ink] - luma[ground]) > 50]
    return [Case(text, *random.Random(seed).choice(pairs), seed) for seed, text in enumerate(texts, first_seed)]


def sample(pipe, cases, method, batch=16):
    model, pictures = Model(pipe), []
    for group in (cases[first : first + batch] for first in range(0, len(cases), batch)):
        asked = {"text": "auto", "lettering": Lettering(method=method)} if method != "base" else {}
        with stratype.steer(pipe, [case.prompt for case in group], **asked) as inputs:
            seeds = [torch.Generator().manual_seed(case.seed) for case in group]
            pictures += pipe(
                **inputs, num_inference_steps=model.steps, guidance_scale=model.guidance, generator=seeds
            ).images
    return pictures


def clean_glyphs(case, side):
    coverage = shape_text(case.text).placed((0.08, 0.18, 0.92, 0.82)).outline.coverage(side, side)[..., None]
    return Image.fromarray((coverage * COLOURS[case.ink] + (1 - coverage) * COLOURS[case.ground]).astype(np.uint8))


def read_right(cases, pictures):
    return sum(read_line(p).replace(" ", "").upper() == case.text for case, p in zip(cases, pictures, strict=True))


def colours_right(cases, pictures):
    return np.mean([Figure.of(p).colours == [case.ink, case.ground] for case, p in zip(cases, pictures, strict=True)])


def change_outside(picture, base):
    """The mean difference outside the box that holds the lettering of both pictures, and the share that lies there."""
    corners = np.concatenate([Figure.of(picture).box, Figure.of(base).box])
    (top, left), (bottom, right) = np.floor(corners.min(0)).astype(int), np.ceil(corners.max(0)).astype(int)
    outside = np.ones(picture.size[::-1], bool)
    outside[top:bottom, left:right] = False
    change = np.abs(np.asarray(picture, float) - np.asarray(base, float)).mean(2)
    return change[outside].sum(), outside.sum(), outside.size


def spread(cases, pictures):
    """The standard deviation of position, size and weight among the seeds of one text, pooled over the texts."""
    manners = {}
    for case, picture in zip(cases, pictures, strict=True):
        manners.setdefault(case.text, []).append(Figure.of(picture).manner)
    down, across, size, weight = np.mean([np.var(group, axis=0, ddof=1) for group in manners.values()], axis=0)
    return np.sqrt([down + across, size, weight])


def scores(cases, pictures, base):
    change, outside, area = np.sum([change_outside(*pair) for pair in zip(pictures, base, strict=True)], axis=0)
    variety = " / ".join(f"{ratio:.2f}" for ratio in spread(cases, pictures) / spread(cases, base))
    return (
        f"read {read_right(cases, pictures):2} of {len(cases)}   colours {colours_right(cases, pictures):4.0%}   "
        f"outside {change / outside:4.1f} over {outside / area:.0%}   position / size / weight {variety}"
    )


def save_sheet(pictures, path, columns=18):
    side = pictures[0].width
    sheet = Image.new("RGB", (columns * side, -(-len(pictures) // columns) * side))
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (index % columns * side, index // columns * side))
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--scheduler", help="such as ddim or euler-a; the default is the model's own")
    parser.add_argument("--tuning", action="store_true", help="use the strings and seeds that settings were tuned on")
    parser.add_argument("--sheets", type=Path, help="a folder for the pictures")
    options = parser.parse_args()

    pipe = stratype.load_pipeline("mini", device="cpu")
    pipe.scheduler = make_scheduler(Model(pipe), options.scheduler)
    pipe.set_progress_bar_config(disable=True)
    for index, (name, texts) in enumerate((TUNING if options.tuning else HELD_OUT).items()):
        cases = make_cases(texts, first_seed=(0 if options.tuning else 40_000) + 1000 * index)
        own = read_right(cases, [clean_glyphs(case, Model(pipe).size) for case in cases])
        print(f"{name}: the reader's own score is {own} of {len(cases)}")
        base = sample(pipe, cases, "base")
        for method in ["base", *options.methods]:
            pictures = base if method == "base" else sample(pipe, cases, method)
            print(f"  {method:16}{scores(cases, pictures, base)}", flush=True)
            if options.sheets:
                save_sheet(pictures, options.sheets / f"{name}-{method}.png")


if __name__ == "__main__":
    main()
