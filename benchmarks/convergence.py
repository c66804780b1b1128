"""How many U-Net samples the default needs to learn a subject, beside the `paper` preset at its best rate.

    python -m benchmarks.convergence FOLDER [--pilot FOLDER] [--sweep 0.01 0.02 0.04]

`--sweep` tries rates for the paper's preset on a subject that is not reported. The default takes the winner too, as it
takes the paper's rate on real models. The preset's curves are kept in FOLDER, and a later run reuses them.
"""

import argparse
import json
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path

import numpy as np

import stratype
from benchmarks.likeness import Mini, Pilot, score
from stratype.core.profile import Profile
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig

GOAL = 0.95
SEEDS = (1000, 2000, 3000)
# The counts of samples at which concepts are scored.
SWEEP_MARKS = (64, 128, 256)
PAPER_MARKS = (0, 32, 64, 96, 128, 192, 256, 384, 512)
WHOLE_RUN = (1000, 2000, 4000)
OUR_MARKS = (0, 8, 16, 24, 32, 48, 64, 96, 128)
OUR_WHOLE_RUN = (250, 500, 1000)


def curve(world, photos, settings, marks):
    """Rows of samples, likeness and obedience, through one run."""
    rows, batch = [], TrainingPlan([photos], "subject", world.like, settings, Profile(), 0).batch_size

    def watch(progress):
        if (samples := progress.step * batch) in marks:
            rows.append([samples, *score(world, progress.concept, photos, settings.seed)[:2]])

    options = vars(replace(settings, steps=marks[-1] // batch))
    stratype.learn(world.pipe, photos, name="subject", like=world.like, on_progress=watch, **options)
    return rows


def baseline(world, subjects, seeds, rate, marks):
    """The mean curve of the paper's preset."""
    curves = []
    for photos, seed in product(subjects, seeds):
        if not (path := photos.with_name(f"{photos.name}-paper-{rate}-{marks[-1]}-{seed}.json")).exists():
            settings = TrainingConfig(preset="paper", learning_rate=rate, seed=seed)
            path.write_text(json.dumps(curve(world, photos, settings, marks)))
        curves.append(json.loads(path.read_text()))
    return np.mean(curves, axis=0)


def default(world, subjects, seeds, rate, marks):
    runs = product(subjects, (TrainingConfig(learning_rate=rate, seed=seed) for seed in seeds))
    return np.mean([curve(world, photos, settings, marks) for photos, settings in runs], axis=0)


def reaching(rows, likeness):
    """The samples and the obedience where a curve first gets to a likeness. Between marks, it is taken as straight."""
    for before, after in pairwise(rows):
        if after[1] >= likeness:
            samples, _, obedience = before + (after - before) * (likeness - before[1]) / (after[1] - before[1])
            return samples, obedience
    return np.inf, np.nan


def shown(label, rows):
    cells = (f"{samples:.0f}: {likeness:.3f}, {obeyed:.0%}" for samples, likeness, obeyed in rows)
    print(label, *cells, sep=" | ", flush=True)
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pilot", type=Path, help="the second small model, to measure in place of mini")
    parser.add_argument("--sweep", type=float, nargs="+", default=[0.005, 0.01, 0.02, 0.04, 0.08])
    options = parser.parse_args()
    world = Pilot(options.pilot) if options.pilot else Mini()
    tuning, *subjects = (options.folder / world.name / name for name in (world.tuning[0], *world.subjects))
    for photos in (tuning, *subjects):
        photos.mkdir(parents=True, exist_ok=True)
        world.photograph(photos.name, photos)

    def trial(rate):
        return shown(f"{tuning.name} at {rate}", baseline(world, [tuning], (0, 100, 200), rate, SWEEP_MARKS))

    print("Samples: likeness, obedience")
    rate = max(options.sweep, key=lambda rate: trial(rate)[:, 1].mean())

    def whole(trainer, early, late):
        parts = trainer(world, subjects, SEEDS, rate, early), trainer(world, subjects, [0], rate, late)
        return shown(f"{trainer.__name__} at {rate}", np.concatenate(parts))

    paper, ours = whole(baseline, PAPER_MARKS, WHOLE_RUN), whole(default, OUR_MARKS, OUR_WHOLE_RUN)

    goal = paper[0, 1] + GOAL * (paper[-1, 1] - paper[0, 1])
    (slow, theirs), (fast, own) = reaching(paper, goal), reaching(ours, goal)
    print(f"\n{GOAL:.0%} of the paper's gain is a likeness of {goal:.3f}.")
    print(f"The paper's preset is there after {slow:.0f} samples, obeying {theirs:.0%}.")
    print(f"The default is there after {fast:.0f}, obeying {own:.0%}: {slow / fast:.1f} times fewer.")
    print(f"Apart from that, stopping the paper's preset there would save {WHOLE_RUN[-1] / slow:.1f} times.")


if __name__ == "__main__":
    main()
