"""Counts how often `--verify` passes garbled lettering, and how often it passes legible lettering.

    python -m benchmarks.verdicts FOLDER [--tuning]

Synthetic pictures are labelled by how they were made. Those of `mini` are listed in verdicts.csv, and were
model-labelled from contact sheets before any was read. They are drawn once, and kept in FOLDER.
The thresholds were tuned with `--tuning`, whose pictures are not those reported.
"""

import argparse
import csv
import functools
import json
from collections import Counter
from pathlib import Path

from PIL import Image

import stratype
from benchmarks.garbling import Case, make_case
from stratype.lettering.reading import misread
from stratype.studies.spelling import nearest, readings

LABELS = Path(__file__).with_suffix(".csv")
TEAPOT = Path(__file__).parents[1] / "tests" / "released" / "304ecce" / "teapot.safetensors"
SIGN = (0.3, 0.3, 0.7, 0.66)
"""Where `mini` writes when it is not lettered."""


@functools.cache
def mini():
    pipe = stratype.load_pipeline("mini", device="cpu")
    pipe.set_progress_bar_config(disable=True)
    return pipe


def draw(row):
    options = {"text": None}
    if row["method"] != "none":
        boxes = (row["box"],) if row["box"] else ()
        options = {"text": row["text"], "lettering": stratype.Lettering(method=row["method"], boxes=boxes)}
    concepts = [stratype.load_concept(TEAPOT)] if "<teapot>" in row["prompt"] else []
    [picture] = stratype.generate(mini(), row["prompt"], concepts=concepts, seed=int(row["seed"]), **options)
    return picture


def drawn_cases(folder, tuning):
    folder.mkdir(parents=True, exist_ok=True)
    rows = list(csv.DictReader(LABELS.read_text().splitlines()))
    for row in rows[0::2] if tuning else rows[1::2]:
        path = folder / f"{row['number']}.png"
        box_path = path.with_suffix(".json")
        if not box_path.exists():
            picture = draw(row)
            picture.image.save(path)
            box_path.write_text(json.dumps(picture.boxes[0] if picture.boxes else SIGN))
        box = json.loads(box_path.read_text())
        yield Case(Image.open(path).convert("RGB"), row["text"], box, "", row["label"])


def synthetic_cases(tuning):
    garbled = range(320) if tuning else range(10_000, 10_800)
    legible = range(80) if tuning else range(10_000, 10_200)
    yield from (make_case(seed, legible=False) for seed in garbled)
    yield from (make_case(seed, legible=True) for seed in legible)


def verified(case):
    return not misread(case.picture, [case.text], [case.box])


def exact_in_study(case):
    distance, _ = nearest(case.text, readings(case.picture))
    return distance == 0


def report(title, cases, passes):
    totals = Counter()
    passed = Counter()
    for case in cases:
        groups = {(case.label, ""), (case.label, case.kind)}
        totals.update(groups)
        if passes(case):
            passed.update(groups)
    print(title)
    for group, total in sorted(totals.items()):
        label, kind = group
        print(f"  {label:10}{kind or 'all':10}{passed[group]:4} of {total:3} pass  {passed[group] / total:6.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where mini's pictures are kept")
    parser.add_argument("--tuning", action="store_true", help="use the pictures that the thresholds were tuned on")
    options = parser.parse_args()

    drawn = list(drawn_cases(options.folder, options.tuning))
    report("--verify, on mini's pictures", drawn, verified)
    report("The text study's exact match, on mini's pictures", drawn, exact_in_study)
    report("--verify, on synthetic pictures", synthetic_cases(options.tuning), verified)


if __name__ == "__main__":
    main()
