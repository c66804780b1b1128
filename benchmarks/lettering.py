"""Scores the lettering methods on `mini`: spelling, colours, the rest of the scene, and variety.

    python -m benchmarks.lettering draw FOLDER [--methods base prior] [--device cuda] [--scheduler ddim]
    python -m benchmarks.lettering score FOLDER

`draw` saves one contact sheet for each method, so several processes can share a folder. `score` reads the sheets that
it finds there, and compares them with that of `base`. Only `score` needs the ocr extra.

Every picture is one try. Settings were tuned with `--tuning`, whose strings and seeds are not those reported.
"""

import argparse
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import stratype
from benchmarks.signs import bounds, has_colour_and_place, ink_mask, random_sign, reads_right, rendered
from stratype.backends.selection import backbone_of
from stratype.backends.unet.schedulers import make_scheduler

METHODS = ["base", "prior", "prior+attention", "textit", "attention", "points"]
BATCH_SIZE = 8
SHEET_COLUMNS = 18

_TUNING_WORDS = """HI OK GO UP WE AN BE DO EX IF MY NO OX PA TV US AT CAT SUN BOX RED MAP ART BUS DOG EGG FLY FOX GYM
    HAT INK JAM KEY LOW MUD NEW OWL PEN RUG SKY TEA VAN WEB YES ZIP JOY"""
_HELD_OUT_WORDS = """AM AS BY HE IN IS IT ME OF ON OR SO AIR BED BIG COW CUP DAY EAR END FAN GAS HOT ICE JET KID LAB
    MIX NUT OAK PIG RUN SEA TOY WIN ZOO"""


def sign_sets(tuning):
    """Lone characters that the model never saw, and words."""
    characters = list("247#?@$") * 6 if tuning else list("0135689&%") * 8
    words = (_TUNING_WORDS if tuning else _HELD_OUT_WORDS).split() * 2
    first_seed = 0 if tuning else 40_000
    return {
        "characters": [random_sign(text, seed) for seed, text in enumerate(characters, first_seed)],
        "words": [random_sign(text, seed) for seed, text in enumerate(words, first_seed + 1000)],
    }


def sample(pipe, signs, method):
    spec = backbone_of(pipe).spec
    options = {"text": None} if method == "base" else {"text": "auto", "lettering": stratype.Lettering(method=method)}
    pictures = []
    for first in range(0, len(signs), BATCH_SIZE):
        batch = signs[first : first + BATCH_SIZE]
        generators = [torch.Generator().manual_seed(sign.seed) for sign in batch]
        with stratype.steer(pipe, [sign.prompt for sign in batch], **options) as inputs:
            output = pipe(**inputs, num_inference_steps=spec.steps, guidance_scale=spec.guidance, generator=generators)
        pictures += output.images
    return pictures


def sheet_path(folder, method, tuning):
    name = method.replace("+", "-")
    return folder / (f"tuning-{name}.png" if tuning else f"{name}.png")


def tile_box(index, side):
    row, column = divmod(index, SHEET_COLUMNS)
    return column * side, row * side, (column + 1) * side, (row + 1) * side


def save_sheet(pictures, path):
    side = pictures[0].width
    rows = math.ceil(len(pictures) / SHEET_COLUMNS)
    sheet = Image.new("RGB", (SHEET_COLUMNS * side, rows * side))
    for index, picture in enumerate(pictures):
        sheet.paste(picture, tile_box(index, side))
    sheet.save(path)


def load_tiles(path, indices):
    with Image.open(path) as sheet:
        side = sheet.width // SHEET_COLUMNS
        return [sheet.crop(tile_box(index, side)) for index in indices]


def changes_outside(sign, picture, base_picture):
    """The difference of each pixel outside the box that holds the lettering of both pictures."""
    corners = np.concatenate([bounds(ink_mask(sign, picture)), bounds(ink_mask(sign, base_picture))])
    top, left = np.floor(corners.min(axis=0)).astype(int)
    bottom, right = np.ceil(corners.max(axis=0)).astype(int)
    outside = np.ones((picture.height, picture.width), bool)
    outside[top:bottom, left:right] = False
    changes = np.abs(np.asarray(picture, float) - np.asarray(base_picture, float)).mean(axis=2)
    return changes[outside]


def geometry(ink):
    """The centre of the ink's box, the side of a square of the same area, and the width of its strokes."""
    box = bounds(ink)
    y, x = box.mean(axis=0)
    size = np.sqrt(np.prod(box[1] - box[0]))
    slopes = np.gradient(np.pad(ink, 2).astype(float))
    perimeter = np.hypot(*slopes).sum()
    return y, x, size, 2 * ink.sum() / perimeter


def spread(signs, pictures):
    """The standard deviation of position, size and weight among the seeds of one text, pooled over the texts."""
    geometries_by_text = defaultdict(list)
    for sign, picture in zip(signs, pictures, strict=True):
        geometries_by_text[sign.text].append(geometry(ink_mask(sign, picture)))
    variances = [np.var(geometries, axis=0, ddof=1) for geometries in geometries_by_text.values()]
    y, x, size, weight = np.mean(variances, axis=0)
    return np.sqrt([y + x, size, weight])


def score_line(signs, pictures, base_pictures):
    right = sum(map(reads_right, signs, pictures))
    kept = sum(map(has_colour_and_place, signs, pictures)) / len(signs)
    changes = np.concatenate(list(map(changes_outside, signs, pictures, base_pictures)))
    share_outside = len(changes) / sum(picture.width * picture.height for picture in pictures)
    position, size, weight = spread(signs, pictures) / spread(signs, base_pictures)
    return (
        f"read {right:2} of {len(signs)}   colour and place {kept:4.0%}   "
        f"outside {changes.mean():4.1f} over {share_outside:.0%}   "
        f"position / size / weight {position:.2f} / {size:.2f} / {weight:.2f}"
    )


def draw(options):
    pipe = stratype.load_pipeline("mini", device=options.device, dtype="float32")
    pipe.scheduler = make_scheduler(pipe.scheduler, options.scheduler, backbone_of(pipe).spec.steps)
    pipe.set_progress_bar_config(disable=True)
    options.folder.mkdir(parents=True, exist_ok=True)
    for method in options.methods:
        pictures = []
        for signs in sign_sets(options.tuning).values():
            pictures += sample(pipe, signs, method)
        path = sheet_path(options.folder, method, options.tuning)
        save_sheet(pictures, path)
        print(f"Saved {path}", flush=True)


def score(options):
    base_path = sheet_path(options.folder, "base", options.tuning)
    if not base_path.exists():
        raise SystemExit(f"There is no {base_path}. Draw it with --methods base.")
    first = 0
    for name, signs in sign_sets(options.tuning).items():
        indices = range(first, first + len(signs))
        first += len(signs)
        ceiling = sum(reads_right(sign, rendered(sign)) for sign in signs)
        print(f"{name}: with rendered glyphs, {ceiling} of {len(signs)} read right")
        base_pictures = load_tiles(base_path, indices)
        for method in METHODS:
            path = sheet_path(options.folder, method, options.tuning)
            line = score_line(signs, load_tiles(path, indices), base_pictures) if path.exists() else "not drawn"
            print(f"  {method:16}{line}", flush=True)


def main():
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("folder", type=Path, help="where the contact sheets are kept")
    shared.add_argument("--tuning", action="store_true", help="use the strings and seeds that settings were tuned on")

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("score", parents=[shared]).set_defaults(run=score)
    draw_parser = commands.add_parser("draw", parents=[shared])
    draw_parser.set_defaults(run=draw)
    draw_parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    draw_parser.add_argument("--device", default="cpu", help="such as cuda")
    draw_parser.add_argument("--scheduler", help="such as ddim or euler-a; the default is the model's own")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
