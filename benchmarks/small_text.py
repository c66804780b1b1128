"""Scores close-ups on `mini`: type that is too small for its latents, and a small sign in a large picture.

    python -m benchmarks.small_text FOLDER [--count 36] [--tuning]

Every picture is one try, and is read where its text was asked for. FOLDER gets a contact sheet of each case.
Settings were tuned with `--tuning`, whose strings and seeds are not those reported.
"""

import argparse
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageDraw

import stratype
from benchmarks.lettering import save_sheet
from benchmarks.lettering_sets import sign_sets
from mini.world import looks, subjects
from mini.world.canvas import SIZE, to_image
from mini.world.places import PLACES
from stratype.glyphs import boxes
from stratype.glyphs.shaping import shape_text
from stratype.lettering.layout import Layout
from stratype.lettering.reading import folded, read_line

LARGE = 1024
ONE_PASS_LIMIT = 12 / SIZE
"""The smallest font size that one pass of `mini` takes, as a share of the picture's side."""


def box_for(text, font_size, x, y):
    """The box that the text fills at this size. All are in fractions of a square picture."""
    width, height = boxes.sides(shape_text(text).outline.bounds)
    return boxes.around(x, y, 1.001 * font_size * width, 1.001 * font_size * height)


def in_pixels(box, side):
    return tuple(round(side * edge) for edge in box)


def colour_of(channels):
    return tuple(round(255 * channel) for channel in channels)


def with_text(picture, sign, text, box):
    layout = Layout(*picture.size, None)
    coverage = layout.set_in_box(text, box).outline.coverage(*picture.size)
    ink = Image.new("RGB", picture.size, colour_of(subjects.ink_on(looks.COLOURS[sign.colour])))
    return Image.composite(ink, picture, Image.fromarray((255 * coverage).round().astype(np.uint8)))


def crop(picture, box):
    _, height = boxes.sides(box)
    return picture.crop(in_pixels(boxes.padded(box, 0.4 * height, 0.4 * height), picture.width))


def reads_right(sign, picture, box):
    return folded(read_line(crop(picture, box))) == folded(sign.text)


def small_type(pipe, sign, font_size):
    """A new picture, with a small box on its sign. With no `pipe`, the type is rendered on a plain board instead."""
    rng = Random(sign.seed)
    box = box_for(sign.text, font_size, rng.uniform(0.45, 0.55), rng.uniform(0.43, 0.53))
    if pipe is None:
        board = Image.new("RGB", (SIZE, SIZE), colour_of(looks.COLOURS[sign.colour]))
        return with_text(board, sign, sign.text, box), box
    [picture] = stratype.generate(pipe, sign.prompt, text=sign.text, box=box, seed=sign.seed)
    return picture.image, box


def mended_sign(pipe, sign, font_size):
    """A large picture, whose small sign has the wrong letters, is given with a mask on the board and no box."""
    rng = Random(sign.seed)
    box = box_for(sign.text, font_size, rng.uniform(0.2, 0.8), rng.uniform(0.3, 0.6))
    masked = boxes.padded(box, 0.15 * font_size, 0.15 * font_size)
    board = boxes.padded(box, 0.45 * font_size, 0.6 * font_size)
    board_colour = looks.COLOURS[sign.colour]

    photo = to_image(PLACES[sign.place].draw(rng)).resize((LARGE, LARGE), Image.Resampling.BICUBIC)
    x, y = boxes.centre(box)
    post = (x - 0.2 * font_size, y, x + 0.2 * font_size, y + 2.5 * font_size)
    draw = ImageDraw.Draw(photo)
    draw.rectangle(in_pixels(post, LARGE), fill="#8a5a34")
    draw.rounded_rectangle(in_pixels(board, LARGE), 12, colour_of(board_colour), colour_of(0.62 * board_colour), 8)
    if pipe is None:
        return with_text(photo, sign, sign.text, box), box

    photo = with_text(photo, sign, "".join(rng.choices(subjects.LETTERS, k=len(sign.text))), box)
    mask = Image.new("L", photo.size)
    mask.paste(255, in_pixels(masked, LARGE))
    [picture] = stratype.generate(pipe, sign.prompt, text=sign.text, image=photo, mask=mask, seed=sign.seed)
    is_changed = (np.asarray(picture.image) != np.asarray(photo)).any(axis=2)
    if is_changed[np.asarray(mask) == 0].any():
        raise SystemExit(f"With seed {sign.seed}, pixels outside the mask have changed.")
    return picture.image, box


CASES = {
    "mended": partial(mended_sign, font_size=ONE_PASS_LIMIT / 2),
    "type-6": partial(small_type, font_size=ONE_PASS_LIMIT / 2),
}


def tile(picture, box):
    """A small picture whole, or the surroundings of a large one's text."""
    if picture.width == SIZE:
        return picture
    surroundings = boxes.around(*boxes.centre(box), 0.28, 0.28)
    return picture.crop(in_pixels(surroundings, picture.width)).resize((2 * SIZE, 2 * SIZE), Image.Resampling.LANCZOS)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the contact sheets go")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--count", type=int, default=36, help="words for each case")
    parser.add_argument("--tuning", action="store_true", help="use the strings and seeds that settings were tuned on")
    options = parser.parse_args()

    pipe = stratype.load_pipeline("mini", device="cpu", dtype="float32")
    pipe.set_progress_bar_config(disable=True)
    options.folder.mkdir(parents=True, exist_ok=True)
    signs = sign_sets(options.tuning)["words"].items[-options.count :]
    for name in options.cases:
        drawn = [CASES[name](pipe, sign) for sign in signs]
        save_sheet([stratype.Picture(tile(*each), {}) for each in drawn], options.folder / f"{name}.png")
        right = sum(reads_right(sign, *each) for sign, each in zip(signs, drawn, strict=True))
        ceiling = sum(reads_right(sign, *CASES[name](None, sign)) for sign in signs)
        print(f"{name}: {right} of {len(signs)} read right, and {ceiling} with rendered type", flush=True)


if __name__ == "__main__":
    main()
