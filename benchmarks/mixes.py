"""What the scores of `evaluate mixing` give on mini to mixes that are known to be right, or wrong in one way.

    python -m benchmarks.mixes [--tuning]

Each is drawn by code and passed through the VAE, for every ordered pair of subjects. The true mix is the ceiling.
"""

import argparse
from itertools import permutations
from random import Random

import numpy as np

from benchmarks.likeness import Mini
from mini.held_out import PHOTO_PLACES, SUBJECTS, TUNING_SUBJECTS, painted, take_photo
from stratype.studies.mix_scores import CutOutScorer


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tuning", action="store_true", help="Use the tuning subjects.")
    looks = TUNING_SUBJECTS if parser.parse_args().tuning else SUBJECTS
    world = Mini()
    photos = {}
    for name in looks:
        rng = Random(name)
        photos[name] = [take_photo(rng, painted(name), place) for place in PHOTO_PLACES]
    scorer = CutOutScorer(world.segmenter, photos)

    rng = Random(0)
    scores = {}
    for shape, look in permutations(looks, 2):
        colour, texture = looks[look]
        mixes = {
            "The true mix": painted(shape, (colour, texture)),
            "With the look's outline": painted(look),
            "With the shape's colour": painted(shape, (looks[shape][0], texture)),
            "With checks, which no subject has": painted(shape, (colour, "checkered")),
        }
        if texture != "plain":
            mixes["Plain, where the look has a pattern"] = painted(shape, (colour, "plain"))
        pictures = world.through_vae([take_photo(rng, subject, "beach") for subject in mixes.values()])
        for row, picture in zip(mixes, pictures, strict=True):
            scores.setdefault(row, []).append(list(scorer.score(picture, shape, look).values()))

    print("| Drawn by code | Shape | Colour | Pattern |\n|---|---|---|---|")
    for row, values in scores.items():
        print(f"| {row} |", " | ".join(f"{mean:.2f}" for mean in np.mean(values, axis=0)), "|")


if __name__ == "__main__":
    main()
