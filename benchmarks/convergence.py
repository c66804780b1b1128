"""A whole default run on mini against the paper's 4,000 samples: the U-Net's work, the likeness and the obedience.

    python -m benchmarks.convergence FOLDER [--seeds 0 1 2] [--paper-seeds 0 1] [--steps 128 256] [--only NAME...]

The default run is as the command makes it, with its probes and previews. FOLDER keeps every concept and score for later
runs, and gets sheet.png. A run of the paper's takes about four minutes on one core.
"""

import argparse
import json
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import torch
from PIL import Image

import stratype
from benchmarks.likeness import Mini, photograph
from benchmarks.subjects import mean_figures
from mini.held_out import SUBJECTS, TUNING_SUBJECTS
from mini.world.canvas import SIZE
from stratype.generation.sheets import Cell, Row, draw_sheet
from stratype.pixels import open_picture
from stratype.training.settings import PAPER_BATCH_SIZE, PAPER_STEPS

FORWARD_COST = 0.48
"""A forward pass, as a share of a training sample's FLOPs, on the SD 1.5 architecture."""
MEASURES = ("outline", "dino", "place", "colour")
_HEADINGS = ("Run", "Samples", "Forward passes", "Times less work", "Outline", "DINOv2", "Place", "New colour")


def learn_by_default(world, photos, path, seed, steps=None):
    """The concept, and how many rows went through the U-Net with gradients and without."""
    passes = Counter()

    def count(_unet, arguments):
        passes["samples" if torch.is_grad_enabled() else "forward"] += len(arguments[0])

    settings = {"seed": seed, "steps": steps, "out": path, "previews": True, "overwrite": True}
    with world.pipe.unet.register_forward_pre_hook(count):
        concept = stratype.learn(world.pipe, photos, name="subject", like=world.like, **settings)
    return concept, passes


def learn_as_in_paper(world, photos, path, seed, learning_rate):
    """The paper has no probes or previews, so none are counted."""
    if not path.exists():
        settings = {"preset": "paper", "learning_rate": learning_rate, "seed": seed}
        stratype.learn(world.pipe, photos, name="subject", like=world.like, out=path, resume=True, **settings)
    return stratype.load_concept(path), {"samples": PAPER_STEPS * PAPER_BATCH_SIZE, "forward": 0}


def measure(world, photos, path, learn, seed):
    """One run's figures. Every run is drawn from the same seeds, and its pictures are saved in a strip."""
    cache = path.with_suffix(".json")
    if not cache.exists():
        concept, passes = learn(world, photos, path, seed)
        score = world.score(photos, "<subject>", [concept], count=2)
        strip = Image.new("RGB", (SIZE * len(score.pictures), SIZE))
        for index, picture in enumerate(score.pictures):
            strip.paste(picture, (SIZE * index, 0))
        strip.save(path.with_suffix(".png"))
        cache.write_text(json.dumps({**passes, **{name: getattr(score, name) for name in MEASURES}}))
    return json.loads(cache.read_text())


def print_row(label, figures):
    work = figures["samples"] + FORWARD_COST * figures["forward"]
    cells = [
        label,
        f"{figures['samples']:.0f}",
        f"{figures['forward']:.0f}",
        f"{PAPER_STEPS * PAPER_BATCH_SIZE / work:.1f}",
        f"{figures['outline']:.3f}",
        f"{figures['dino']:.3f}",
        f"{figures['place']:.0%}",
        f"{figures['colour']:.0%}",
    ]
    print("|", " | ".join(cells), "|", flush=True)


def sheet_row(label, path):
    """The first picture in each new place, and in each new colour."""
    strip = open_picture(path.with_suffix(".png"))
    cells = [Cell(strip.crop((SIZE * column, 0, SIZE * (column + 1), SIZE))) for column in (0, 1, 2, 3, 8, 9, 10, 11)]
    return Row(label, "", cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="Those of the default runs.")
    parser.add_argument("--steps", type=int, nargs="+", default=[], help="Also run the default for these lengths.")
    parser.add_argument("--paper-seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--paper-learning-rate", type=float, default=0.005, help="mini's own is 0.02.")
    parser.add_argument("--tuning", action="store_true", help="Use the tuning subjects.")
    parser.add_argument("--only", nargs="+", choices=[*SUBJECTS, *TUNING_SUBJECTS], help="Use these subjects.")
    options = parser.parse_args()
    subjects = photograph(options.only or (TUNING_SUBJECTS if options.tuning else SUBJECTS), options.folder / "photos")
    runs = [("default", learn_by_default, seed) for seed in options.seeds]
    for steps in options.steps:
        runs += [(f"steps-{steps}", partial(learn_by_default, steps=steps), seed) for seed in options.seeds]
    as_in_paper = partial(learn_as_in_paper, learning_rate=options.paper_learning_rate)
    runs += [(f"paper-{options.paper_learning_rate}", as_in_paper, seed) for seed in options.paper_seeds]
    world = Mini()

    print("|", " | ".join(_HEADINGS), "|")
    print("|---" * len(_HEADINGS) + "|")
    results = defaultdict(list)
    rows = []
    for photos in subjects:
        for trainer, learn, seed in runs:
            path = options.folder / f"{photos.name}-{trainer}-{seed}.safetensors"
            results[trainer].append(measure(world, photos, path, learn, seed))
            print_row(path.stem, results[trainer][-1])
            rows.append(sheet_row(path.stem, path))
    for trainer, figures in results.items():
        print_row(f"Mean: {trainer}", mean_figures(figures))
    draw_sheet("New places, then new colours", rows).save(options.folder / "sheet.png")


if __name__ == "__main__":
    main()
