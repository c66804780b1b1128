"""Scores the lettering methods on a small model: spelling, colours, the rest of the scene, and variety.

    python -m benchmarks.lettering [--pilot FOLDER] [--methods prior textit] [--scheduler ddim] [--sheets FOLDER]

Every picture is one try. Settings were tuned with `--tuning`, whose strings and seeds are not those reported.
"""

import argparse
import random
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import stratype
from benchmarks.signs import Case, Mini, Pilot, bounds
from stratype.backends.unet.backbone import UNetBackbone
from stratype.backends.unet.schedulers import make_scheduler
from stratype.lettering.settings import Lettering

METHODS = ["prior", "prior+attention", "textit", "attention", "points"]
_TUNING_WORDS = """HI OK GO UP WE AN BE DO EX IF MY NO OX PA TV US AT CAT SUN BOX RED MAP ART BUS DOG EGG FLY FOX GYM
    HAT INK JAM KEY LOW MUD NEW OWL PEN RUG SKY TEA VAN WEB YES ZIP JOY"""
_HELD_OUT_WORDS = """AM AS BY HE IN IS IT ME OF ON OR SO AIR BED BIG COW CUP DAY EAR END FAN GAS HOT ICE JET KID LAB
    MIX NUT OAK PIG RUN SEA TOY WIN ZOO"""
TUNING = {"unseen": list("247#?@$") * 6, "words": _TUNING_WORDS.split() * 2}
HELD_OUT = {"unseen": list("0135689&%") * 8, "words": _HELD_OUT_WORDS.split() * 2}


def sample(world, cases, method, batch=8):
    pipe, model, pictures = world.pipe, UNetBackbone(world.pipe), []
    for group in (cases[first : first + batch] for first in range(0, len(cases), batch)):
        asked = {"text": "auto", "lettering": Lettering(method=method)} if method != "base" else {}
        with stratype.steer(pipe, [world.prompt(case) for case in group], **asked) as inputs:
            seeds = [torch.Generator().manual_seed(case.seed) for case in group]
            pictures += pipe(
                **inputs, num_inference_steps=model.spec.steps, guidance_scale=model.spec.guidance, generator=seeds
            ).images
    return pictures


def read_right(world, cases, pictures):
    readings = map(world.read, cases, pictures)
    return sum(read.replace(" ", "").upper() == case.text for case, read in zip(cases, readings, strict=True))


def change_outside(world, case, picture, base):
    """The summed difference outside the box that holds the lettering of both pictures, that area, and the whole's."""
    corners = np.concatenate([bounds(world.ink(case, own)) for own in (picture, base)])
    (top, left), (bottom, right) = np.floor(corners.min(0)).astype(int), np.ceil(corners.max(0)).astype(int)
    outside = np.ones(picture.size[::-1], bool)
    outside[top:bottom, left:right] = False
    change = np.abs(np.asarray(picture, float) - np.asarray(base, float)).mean(2)
    return change[outside].sum(), outside.sum(), outside.size


def manner(ink):
    """The middle of its box, down and across, the side of a square of the same area, and its strokes' width."""
    perimeter, box = np.hypot(*np.gradient(np.pad(ink, 2).astype(float))).sum(), bounds(ink)
    return [*box.mean(0), np.diff(box, axis=0).prod() ** 0.5, 2 * ink.sum() / perimeter]


def spread(world, cases, pictures):
    """The standard deviation of position, size and weight among the seeds of one text, pooled over the texts."""
    manners = {}
    for case, picture in zip(cases, pictures, strict=True):
        manners.setdefault(case.text, []).append(manner(world.ink(case, picture)))
    down, across, size, weight = np.mean([np.var(group, axis=0, ddof=1) for group in manners.values()], axis=0)
    return np.sqrt([down + across, size, weight])


def scores(world, cases, pictures, base):
    change, outside, area = np.sum(list(map(partial(change_outside, world), cases, pictures, base)), axis=0)
    variety = " / ".join(f"{ratio:.2f}" for ratio in spread(world, cases, pictures) / spread(world, cases, base))
    kept = [world.setting(own) == (case.colour, case.ground) for case, own in zip(cases, pictures, strict=True)]
    return (
        f"read {read_right(world, cases, pictures):2} of {len(cases)}   colour and ground {np.mean(kept):4.0%}   "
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
    parser.add_argument("--pilot", type=Path, help="the second small model, to score in place of mini")
    parser.add_argument("--only", choices=list(HELD_OUT), help="one of the two sets of strings")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--scheduler", help="such as ddim or euler-a; the default is the model's own")
    parser.add_argument("--tuning", action="store_true", help="use the strings and seeds that settings were tuned on")
    parser.add_argument("--sheets", type=Path, help="a folder for the pictures")
    options = parser.parse_args()

    world = Pilot(options.pilot) if options.pilot else Mini()
    pipe = world.pipe
    pipe.scheduler = make_scheduler(pipe.scheduler, options.scheduler, UNetBackbone(pipe).spec.steps)
    pipe.set_progress_bar_config(disable=True)
    for index, (name, texts) in enumerate((TUNING if options.tuning else HELD_OUT).items()):
        if options.only not in (None, name):
            continue
        seeded = enumerate(texts, (0 if options.tuning else 40_000) + 1000 * index)
        cases = [Case(text, *random.Random(seed).choice(world.settings), seed) for seed, text in seeded]
        own = read_right(world, cases, map(world.clean, cases))
        print(f"{name}: the reader's own score is {own} of {len(cases)}")
        base = sample(world, cases, "base")
        for method in ["base", *options.methods]:
            pictures = base if method == "base" else sample(world, cases, method)
            print(f"  {method:16}{scores(world, cases, pictures, base)}", flush=True)
            if options.sheets:
                save_sheet(pictures, options.sheets / f"{name}-{method}.png")


if __name__ == "__main__":
    main()
