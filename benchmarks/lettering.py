"""Scores the lettering methods on a miniature: spelling, contrast, margins, the rest of the scene, and variety.

    python -m benchmarks.lettering draw FOLDER [--rows base prior] [--sets words] [--count 24] [--model mini/flux]
    python -m benchmarks.lettering score FOLDER [--rows prior]

A row is a method, or the default method with other settings. `draw` saves a contact sheet for each row and set, so
several processes can share a folder. `score` reads the sheets that it finds there, and compares them with those of
`base`. Give each model a folder of its own. `score` needs the ocr extra, and so does `draw`, to read Flux's drafts.

Every picture is one try. Settings were tuned with `--tuning`, whose strings and seeds are not those reported.
"""

import argparse
import json
import logging
import math
import re
from pathlib import Path

import numpy as np
from PIL import Image

import stratype
from benchmarks import signs
from benchmarks.letterforms import letterform_distance
from benchmarks.lettering_sets import sign_sets, surface_sets
from stratype.glyphs.shaping import BUNDLED_FONT
from stratype.lettering.methods import METHODS

ROWS = {
    "base": {"no_text": True},
    **{method: {"text_method": method} for method in METHODS},
    "one-font": {"font": BUNDLED_FONT},
    "lcm-8": {"scheduler": "lcm", "steps": 8},
    "trailing-4": {"timestep_spacing": "trailing", "steps": 4},
}
BATCH_SIZE = 12
SHEET_COLUMNS = 12
MIN_MARGIN = 2  # Pixels between the ink and the edge of its board.
MIN_CONTRAST_RATIO = 2  # `mini`'s own signs go down to 2.5, with white on teal.
MAX_CHANGED_SHARE = 0.1  # Of the pixels round a text.


def sets_of(options):
    sets = sign_sets(options.tuning) | surface_sets(options.tuning)
    return {name: sets[name] for name in options.sets or sets}


def sheet_path(options, row, set_name):
    name = re.sub(r"\W+", "-", f"{row} {set_name}")
    return options.folder / (f"tuning-{name}.png" if options.tuning else f"{name}.png")


def tile_box(index, side):
    row, column = divmod(index, SHEET_COLUMNS)
    return column * side, row * side, (column + 1) * side, (row + 1) * side


def save_sheet(pictures, path):
    """Beside the sheet goes the box of each picture's text."""
    side = pictures[0].image.width
    sheet = Image.new("RGB", (SHEET_COLUMNS * side, math.ceil(len(pictures) / SHEET_COLUMNS) * side))
    for index, picture in enumerate(pictures):
        sheet.paste(picture.image, tile_box(index, side))
    sheet.save(path)
    text_boxes = [picture.boxes[0] if picture.boxes else None for picture in pictures]
    path.with_suffix(".json").write_text(json.dumps(text_boxes))


def load_sheet(path):
    """Each picture, and the box of its text."""
    text_boxes = json.loads(path.with_suffix(".json").read_text())
    with Image.open(path) as sheet:
        side = sheet.width // SHEET_COLUMNS
        return [(sheet.crop(tile_box(index, side)), box) for index, box in enumerate(text_boxes)]


def verdicts_on(item, picture, box, base_picture):
    """What holds of one picture. On a sign, the ink is found afresh. Elsewhere it is read in its reported box."""
    is_sign = isinstance(item, signs.Sign)
    verdicts = {"read right": signs.reads_right(item, picture) if is_sign else signs.reads_right_in(box, item, picture)}
    if is_sign:
        verdicts["colour and place"] = signs.has_colour_and_place(item, picture)
    if box:
        verdicts["contrast"] = signs.contrast_in(box, picture) >= MIN_CONTRAST_RATIO
    if box and is_sign:
        verdicts["margin"] = signs.margin_in(box, item, picture) >= MIN_MARGIN
    if box and base_picture and is_sign:
        verdicts["board kept"] = signs.keeps_board(item, picture, base_picture)
    elif box and base_picture:
        verdicts["object kept"] = signs.changed_share_round(box, picture, base_picture) <= MAX_CHANGED_SHARE
    return verdicts


def score_line(items, tiles, base_tiles):
    counts = {}
    distances = []
    misread = []
    for index, (item, (picture, box)) in enumerate(zip(items, tiles, strict=False)):
        base_picture = base_tiles[index][0] if index < len(base_tiles) else None
        verdicts = verdicts_on(item, picture, box, base_picture)
        for name, holds in verdicts.items():
            counts.setdefault(name, []).append(bool(holds))
        if not verdicts["read right"]:
            misread.append(index)
        elif isinstance(item, signs.Sign) and len(item.text) <= 3:
            distances.append(letterform_distance(picture, signs.ink_mask(item, picture), item.text))

    cells = [f"{name} {sum(held)}/{len(held)}" for name, held in counts.items()]
    if distances:
        cells.append(f"distance from the font {np.nanmedian(distances):.1%}")
    if 0 < len(misread) <= 8:
        cells.append(f"misread: {misread}")
    return "   ".join(cells)


def draw(options):
    logging.getLogger("stratype").setLevel(logging.ERROR)
    pipe = stratype.load_pipeline(options.model, device=options.device, dtype="float32")
    pipe.set_progress_bar_config(disable=True)
    options.folder.mkdir(parents=True, exist_ok=True)
    for row in options.rows:
        for name, picture_set in sets_of(options).items():
            items = picture_set.items[: options.count]
            prompts = [item.prompt for item in items]
            keywords = picture_set.options | ROWS[row]
            pictures = stratype.generate(pipe, prompts, seed=items[0].seed, batch_size=BATCH_SIZE, **keywords)
            save_sheet(pictures, sheet_path(options, row, name))
            left_alone = [index for index, picture in enumerate(pictures) if picture.recipe.get("left_alone")]
            if left_alone:
                print(f"{row}, {name}: the model's own text was left alone in pictures {left_alone}.")
        print(f"Drew {row}.", flush=True)


def score(options):
    for name, picture_set in sets_of(options).items():
        items = picture_set.items[: options.count]
        print(name)
        if "base" in options.rows and name in ("characters", "words", "long words"):
            ceiling = sum(signs.reads_right(sign, signs.rendered(sign)) for sign in items)
            print(f"  {'no model':16}read right {ceiling}/{len(items)}")

        base_path = sheet_path(options, "base", name)
        base_tiles = load_sheet(base_path) if base_path.exists() else []
        for row in options.rows:
            path = sheet_path(options, row, name)
            if path.exists():
                has_same_scene = "steps" not in ROWS[row]
                line = score_line(items, load_sheet(path), base_tiles if has_same_scene else [])
                print(f"  {row:16}{line}", flush=True)


def main():
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("folder", type=Path, help="where the contact sheets are kept")
    shared.add_argument("--tuning", action="store_true", help="use the strings and seeds that settings were tuned on")
    shared.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    shared.add_argument("--sets", nargs="+", choices=[*sign_sets(False), *surface_sets(False)])
    shared.add_argument("--count", type=int, help="take only so many pictures of each set")

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("score", parents=[shared]).set_defaults(run=score)
    draw_parser = commands.add_parser("draw", parents=[shared])
    draw_parser.set_defaults(run=draw)
    draw_parser.add_argument("--model", default="mini", help="one that draws mini's world, such as mini/flux")
    draw_parser.add_argument("--device", default="cpu", help="such as cuda")
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
