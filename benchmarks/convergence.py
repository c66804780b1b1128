"""How likeness grows with the U-Net samples seen on mini, for the default trainer and for the `paper` preset.

    python -m benchmarks.convergence FOLDER [--samples 32 64 128 256 512] [--seeds 0 1 2] [--tuning]

Both take the same learning rate, as both take the paper's on real models. Each curve is kept in FOLDER, and a later run
with the same options reuses it.
"""

import argparse
import json
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path

import numpy as np

import stratype
from benchmarks.likeness import Mini, photograph
from mini.held_out import NEW_PLACES, SUBJECTS, TUNING_SUBJECTS
from mini.trials import Trial, draw
from stratype.training.settings import BATCH_SIZE, PAPER_BATCH_SIZE, TrainingConfig

TRAINERS = {
    "paper": TrainingConfig(preset="paper", batch_size=PAPER_BATCH_SIZE),
    "default": TrainingConfig(batch_size=BATCH_SIZE),
}


def curve(world, photos, config, marks):
    """The outline overlap and DINOv2's similarity at each count of samples in `marks`, through one run."""
    trials = [Trial(world.prompt("<subject>", place)) for place in NEW_PLACES]
    scores = []

    def watch(progress):
        if progress.step * config.batch_size in marks:
            pictures = draw(world.pipe, trials, config.seed, concepts=[progress.concept])
            scores.append(world.likeness(pictures, photos))

    config = replace(config, steps=marks[-1] // config.batch_size)
    stratype.learn(world.pipe, photos, name="subject", like=world.like, on_progress=watch, **asdict(config))
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--samples", type=int, nargs="+", default=[32, 64, 128, 256, 512])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--learning-rate", type=float, default=0.04)
    parser.add_argument("--tuning", action="store_true", help="Use the tuning subjects.")
    options = parser.parse_args()
    marks = sorted(set(options.samples))
    if any(mark % PAPER_BATCH_SIZE for mark in marks):
        parser.error(f"Each of --samples must be a multiple of {PAPER_BATCH_SIZE}.")
    subjects = photograph(TUNING_SUBJECTS if options.tuning else SUBJECTS, options.folder / "photos")
    world = Mini()

    print("| Samples seen: outline overlap, DINOv2 |", " | ".join(map(str, marks)), "|")
    print("|---" * (len(marks) + 1) + "|")
    for trainer, defaults in TRAINERS.items():
        curves = []
        for photos, seed in product(subjects, options.seeds):
            key = "-".join(map(str, [photos.name, trainer, options.learning_rate, seed, *marks]))
            cache = options.folder / f"{key}.json"
            if not cache.exists():
                config = replace(defaults, learning_rate=options.learning_rate, seed=seed)
                cache.write_text(json.dumps(curve(world, photos, config, marks)))
            curves.append(json.loads(cache.read_text()))
        cells = [f"{outline:.2f}, {dino:.2f}" for outline, dino in np.mean(curves, axis=0)]
        print(f"| {trainer} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
