"""How many U-Net samples the default needs to learn a subject, beside the `paper` preset at its best rate.

    python -m benchmarks.convergence FOLDER [--pilot FOLDER] [--sweep 0.01 0.02 0.04]

`--sweep` tries rates for the paper's preset on a subject that is not reported. The curves of that preset are kept in
FOLDER, and a later run reuses them.
"""

import argparse
import json
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

import stratype
from benchmarks.likeness import Mini, Pilot, score
from stratype.inversion.settings import Learning

MARKS = (0, 16, 32, 64, 128, 256, 512, 1024, 4000)
"""Counts of samples at which a concept is scored. The last is the paper's 500 steps of 8."""
GOAL = 0.95


def curve(world, photos, settings, last, seed):
    """Rows of samples, likeness and obedience, through one run."""
    batch, rows = settings.batch_size, []

    def watch(progress):
        if (samples := progress.step * batch) in MARKS:
            rows.append([samples, *score(world, progress.concept, photos, seed)[:2]])

    options = vars(replace(settings, steps=last // batch))
    stratype.learn(world.pipe, photos, name="subject", like=world.like, on_progress=watch, **options)
    return rows


def baseline(world, photos, rate, last, seed):
    if not (path := photos.with_name(f"{photos.name}-paper-{rate}-{last}.json")).exists():
        path.write_text(json.dumps(curve(world, photos, Learning(preset="paper", learning_rate=rate), last, seed)))
    return json.loads(path.read_text())


def reaching(rows, likeness):
    """The samples and the obedience where a curve first gets to a likeness. Between marks, it is taken as straight."""
    for before, after in pairwise(rows):
        if after[1] >= likeness:
            samples, _, obedience = before + (after - before) * (likeness - before[1]) / (after[1] - before[1])
            return samples, obedience
    return np.inf, np.nan


def show(label, rows):
    print(
        f"| {label} | " + " | ".join(f"{likeness:.3f}, {obeyed:.0%}" for _, likeness, obeyed in rows) + " |", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pilot", type=Path, help="the second small model, to measure in place of mini")
    parser.add_argument("--sweep", type=float, nargs="+", default=[0.01, 0.02, 0.04, 0.08])
    options = parser.parse_args()
    world = Pilot(options.pilot) if options.pilot else Mini()
    tuning, *subjects = (options.folder / world.name / name for name in (world.tuning[0], *world.subjects))
    for photos in (tuning, *subjects):
        photos.mkdir(parents=True, exist_ok=True)
        world.photograph(photos.name, photos)

    print("Likeness and obedience after", ", ".join(map(str, MARKS)), "samples")
    swept = {rate: np.array(baseline(world, tuning, rate, 256, seed=0)) for rate in options.sweep}
    for rate, rows in swept.items():
        show(f"paper at {rate}, on the {tuning.name}", rows)
    rate = max(swept, key=lambda rate: swept[rate][-3:, 1].mean())
    paper = np.mean([baseline(world, photos, rate, MARKS[-1], seed=1000) for photos in subjects], axis=0)
    show(f"paper at {rate}", paper)
    ours = np.mean([curve(world, photos, Learning(), 256, seed=1000) for photos in subjects], axis=0)
    show("default", ours)

    goal = paper[0, 1] + GOAL * (paper[-1, 1] - paper[0, 1])
    (slow, theirs), (fast, own) = reaching(paper, goal), reaching(ours, goal)
    print(f"\n{GOAL:.0%} of the paper's gain is a likeness of {goal:.3f}.")
    print(f"The paper's preset is there after {slow:.0f} samples, obeying {theirs:.0%}.")
    print(f"The default is there after {fast:.0f}, obeying {own:.0%}: {slow / fast:.1f} times fewer.")
    print(f"Apart from that, stopping the paper's preset there would save {MARKS[-1] / slow:.1f} times.")


if __name__ == "__main__":
    main()
