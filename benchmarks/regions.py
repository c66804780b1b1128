"""Whether two regions draw two subjects, each right and apart from the other, on mini at 192 x 96.

    python -m benchmarks.regions [--count 40] [--seed 1000] [--only regions] [--sheet FOLDER]

mini's judge reads each half of a picture as a picture of its own. A subject is right if the judge sees its object and
its colour there. `one prompt` names both subjects, and is the floor: it may have them in either order. `alone` draws
each half as a picture of its own, and is the ceiling. The judge cannot tell whether two subjects touch: see the sheet.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

from PIL import Image

import stratype
from mini.judges import Tagger
from mini.trials import verdicts
from mini.world.canvas import SIZE
from mini.world.looks import COLOURS
from mini.world.places import PLACES
from mini.world.subjects import OBJECTS
from stratype.backends.origins import origin_of, remember_origin
from stratype.loading.sources import locate_model

SHEET_COLUMNS = 5


def regions(pipe, subjects, place, seed, isolated=True):
    origin = origin_of(pipe.unet)
    remember_origin(pipe.unet, replace(origin, profile=replace(origin.profile, isolate_regions=isolated)))
    prompts = {"left": f"{subjects[0]} {place}", "right": f"{subjects[1]} {place}"}
    [picture] = stratype.generate(pipe, regions=prompts, width=2 * SIZE, seed=seed)
    return picture.image


def one_prompt(pipe, subjects, place, seed):
    [picture] = stratype.generate(pipe, f"{subjects[0]} with {subjects[1]} {place}", width=2 * SIZE, seed=seed)
    return picture.image


def alone(pipe, subjects, place, seed):
    pictures = stratype.generate(pipe, [f"{subject} {place}" for subject in subjects], seed=seed, batch_size=2)
    return tiled([picture.image for picture in pictures], columns=2)


METHODS = {
    "regions": regions,
    "not isolated": partial(regions, isolated=False),
    "one prompt": one_prompt,
    "alone": alone,
}


def tiled(images, columns, gap=0):
    width = images[0].width + gap
    height = images[0].height + gap
    sheet = Image.new("RGB", (columns * width, -(-len(images) // columns) * height), "white")
    for index, image in enumerate(images):
        row, column = divmod(index, columns)
        sheet.paste(image, (column * width, row * height))
    return sheet


def seen_in_halves(tagger, image):
    halves = [image.crop((left, 0, left + SIZE, SIZE)) for left in (0, SIZE)]
    return [f"a {seen['colour']} {seen['object']}" for seen in verdicts(tagger, halves)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1000, help="chooses the subjects too")
    parser.add_argument("--only", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--sheet", type=Path, help="a folder for a sheet of each method's pictures")
    options = parser.parse_args()

    pipe = stratype.load_pipeline("mini", device="cpu")
    pipe.set_progress_bar_config(disable=True)
    tagger = Tagger(locate_model("mini").path / "text_judge")
    for name in options.only:
        images = []
        right = 0
        for seed in range(options.seed, options.seed + options.count):
            rng = Random(seed)
            pairs = zip(rng.sample(list(COLOURS), 2), rng.sample(list(OBJECTS), 2), strict=True)
            subjects = [f"a {colour} {thing}" for colour, thing in pairs]
            images.append(METHODS[name](pipe, subjects, PLACES[rng.choice(list(PLACES))].phrase, seed))
            seen = seen_in_halves(tagger, images[-1])
            if seen == subjects or (name == "one prompt" and seen[::-1] == subjects):
                right += 1
            elif name != "one prompt":
                print(f"Seed {seed} asks for {subjects}, and shows {seen}.", flush=True)
        print(f"{name}: both right in {right} of {options.count}", flush=True)
        if options.sheet:
            tiled(images, SHEET_COLUMNS, gap=4).save(options.sheet / f"{name}.png")


if __name__ == "__main__":
    main()
