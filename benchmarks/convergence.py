"""How many U-Net samples the default needs to learn a subject on mini, beside the `paper` preset.

    python -m benchmarks.convergence FOLDER [--sweep 0.01 0.02 0.04]

`--sweep` tries learning rates for the paper's preset on a subject that is not reported. Both trainers take the best, as
both take the paper's rate on real models. The preset's curves are kept in FOLDER, and a later run reuses them.
"""

import argparse
import json
from dataclasses import asdict, replace
from itertools import pairwise, product
from pathlib import Path

import numpy as np

import stratype
from benchmarks.likeness import TUNING_SUBJECT, Mini, score
from stratype.backends.selection import backbone_of
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig

GOAL = 0.95
TUNING_SEEDS = (0, 100, 200)
SEEDS = (1000, 2000, 3000)
WHOLE_RUN_SEEDS = (0,)
# The counts of samples at which concepts are scored.
SWEEP_MARKS = (64, 128, 256)
PAPER_MARKS = (0, 32, 64, 96, 128, 192, 256, 384, 512)
PAPER_WHOLE_RUN_MARKS = (1000, 2000, 4000)
DEFAULT_MARKS = (0, 8, 16, 24, 32, 48, 64, 96, 128)
DEFAULT_WHOLE_RUN_MARKS = (250, 500, 1000)


def curve(world, photos, config, marks):
    """Rows of samples, likeness and obedience, through one run."""
    batch_size = TrainingPlan([photos], "subject", world.like, config, backbone_of(world.pipe).spec).batch_size
    rows = []

    def watch(progress):
        samples = progress.step * batch_size
        if samples in marks:
            likeness, obedience, _ = score(world, progress.concept, photos, config.seed)
            rows.append([samples, likeness, obedience])

    config = replace(config, steps=marks[-1] // batch_size)
    stratype.learn(world.pipe, photos, name="subject", like=world.like, on_progress=watch, **asdict(config))
    return rows


def paper_curve(world, subjects, seeds, learning_rate, marks):
    """The mean curve of the paper's preset."""
    curves = []
    for photos, seed in product(subjects, seeds):
        cache = photos.with_name(f"{photos.name}-paper-{learning_rate}-{marks[-1]}-{seed}.json")
        if not cache.exists():
            config = TrainingConfig(preset="paper", learning_rate=learning_rate, seed=seed)
            cache.write_text(json.dumps(curve(world, photos, config, marks)))
        curves.append(json.loads(cache.read_text()))
    return np.mean(curves, axis=0)


def default_curve(world, subjects, seeds, learning_rate, marks):
    curves = []
    for photos, seed in product(subjects, seeds):
        config = TrainingConfig(learning_rate=learning_rate, seed=seed)
        curves.append(curve(world, photos, config, marks))
    return np.mean(curves, axis=0)


def first_reaching(rows, likeness):
    """The samples and the obedience where a curve first gets to a likeness, interpolated between its marks."""
    for before, after in pairwise(rows):
        if after[1] >= likeness:
            fraction = (likeness - before[1]) / (after[1] - before[1])
            samples, _, obedience = before + (after - before) * fraction
            return samples, obedience
    return np.inf, np.nan


def print_curve(label, rows):
    cells = [f"{samples:.0f}: {likeness:.3f}, {obedience:.0%}" for samples, likeness, obedience in rows]
    print(label, *cells, sep=" | ", flush=True)


def best_learning_rate(world, photos, candidates):
    mean_likeness = {}
    for learning_rate in candidates:
        rows = paper_curve(world, [photos], TUNING_SEEDS, learning_rate, SWEEP_MARKS)
        print_curve(f"{photos.name} at {learning_rate}", rows)
        mean_likeness[learning_rate] = rows[:, 1].mean()
    return max(mean_likeness, key=mean_likeness.get)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sweep", type=float, nargs="+", default=[0.005, 0.01, 0.02, 0.04, 0.08])
    options = parser.parse_args()
    world = Mini()
    folder = options.folder / "mini"
    for name in (TUNING_SUBJECT, *world.subjects):
        world.photograph(name, folder / name)
    subjects = [folder / name for name in world.subjects]

    print("Samples: likeness, obedience")
    learning_rate = best_learning_rate(world, folder / TUNING_SUBJECT, options.sweep)

    def measure(label, mean_curve, early_marks, late_marks):
        early = mean_curve(world, subjects, SEEDS, learning_rate, early_marks)
        late = mean_curve(world, subjects, WHOLE_RUN_SEEDS, learning_rate, late_marks)
        rows = np.concatenate([early, late])
        print_curve(f"{label} at {learning_rate}", rows)
        return rows

    paper = measure("paper", paper_curve, PAPER_MARKS, PAPER_WHOLE_RUN_MARKS)
    default = measure("default", default_curve, DEFAULT_MARKS, DEFAULT_WHOLE_RUN_MARKS)

    first_likeness = paper[0, 1]
    last_likeness = paper[-1, 1]
    goal = first_likeness + GOAL * (last_likeness - first_likeness)
    paper_samples, paper_obedience = first_reaching(paper, goal)
    samples, obedience = first_reaching(default, goal)
    print(f"\n{GOAL:.0%} of the paper's gain is a likeness of {goal:.3f}.")
    print(f"The paper's preset is there after {paper_samples:.0f} samples, obeying {paper_obedience:.0%}.")
    print(f"The default is there after {samples:.0f}, obeying {obedience:.0%}.")
    print(f"That is {paper_samples / samples:.1f} times fewer.")


if __name__ == "__main__":
    main()
