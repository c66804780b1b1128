"""What TextIT's control-point loss adds on `mini`, and how clean each method's ink is.

    python -m benchmarks.lettering draw FOLDER --rows attention textit --sets characters words
    python -m benchmarks.textit FOLDER [--rows attention textit]

The first row is compared with each of the others, seed by seed, on the signs that read right in both.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import wilcoxon

from benchmarks.letterforms import letterform_distance, stray_colour
from benchmarks.lettering import load_sheet, sheet_path
from benchmarks.lettering_sets import sign_sets
from benchmarks.signs import has_colour_and_place, ink_mask, reads_right

STAINED = 0.05  # A picture is stained if more than this share of its strokes is of a stray colour.


def report(row, signs, pictures):
    """Prints a row's scores. Returns the distance from the font of each sign that reads right."""
    distances = {}
    strays = []
    for sign, picture in zip(signs, pictures, strict=True):
        if reads_right(sign, picture):
            ink = ink_mask(sign, picture)
            distances[sign] = letterform_distance(picture, ink, sign.text)
            strays.append(stray_colour(picture, ink))
    kept = sum(map(has_colour_and_place, signs, pictures))
    stained = sum(stray > STAINED for stray in strays)
    print(f"  {row}: of {len(signs)}, {len(distances)} read right and {kept} keep their colour and place.")
    print(f"    Of those that read right, {stained} are stained. The mean stray colour is {np.mean(strays):.1%}.")
    return distances


def compare(first_distances, distances):
    pairs = [(first_distances[sign], distances[sign]) for sign in distances if sign in first_distances]
    before, after = np.transpose(pairs)
    print(
        f"    The median distance from the font goes from {np.median(before):.2%} to {np.median(after):.2%}, and falls"
        f" in {(after < before).sum()} of {len(pairs)} (Wilcoxon's p = {wilcoxon(before, after).pvalue:.1g})."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the contact sheets are kept")
    parser.add_argument("--rows", nargs="+", default=["attention", "textit"])
    parser.add_argument("--tuning", action="store_true", help="use the strings and seeds that settings were tuned on")
    options = parser.parse_args()

    for name in ("characters", "words"):
        print(name)
        signs = sign_sets(options.tuning)[name].items
        first_distances = None
        for row in options.rows:
            pictures = [picture for picture, _ in load_sheet(sheet_path(options, row, name))]
            distances = report(row, signs[: len(pictures)], pictures)
            if first_distances is None:
                first_distances = distances
            else:
                compare(first_distances, distances)


if __name__ == "__main__":
    main()
