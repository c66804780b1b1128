"""What a single-vector export of an XTI concept loses, on the built-in model: python -m benchmarks.export FOLDER

The pictures, and the photos that TI learns from, are left in FOLDER.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

import stratype
from benchmarks.likeness import Mini, score
from mini.held_out import PHOTO_PLACES
from stratype.backends.selection import backbone_of
from stratype.concepts.embedding import word_vectors
from stratype.concepts.export import single_vector
from stratype.generation.sheets import Cell, Row, draw_sheet


def candidates(world, photos):
    """An XTI concept, and the single-vector concepts that can be had from it, each with its label."""

    def learn(source, method):
        return stratype.learn(world.pipe, source, name="subject", like=world.like, method=method, steps=64)

    xti = learn(photos, "xti")
    yield "XTI, before the export", xti

    redrawn = photos.with_name(f"{photos.name}-redrawn")
    redrawn.mkdir(exist_ok=True)
    prompts = [world.prompt("<subject>", place) for place in PHOTO_PLACES]
    for picture in stratype.generate(world.pipe, prompts, concepts=[xti], seed=100):
        picture.image.save(redrawn / f"{picture.seed}.png")
    yield "TI, from five of XTI's pictures", learn(redrawn, "ti")

    yield "The mean of XTI's layers, as exported", single_vector(xti)
    start = word_vectors(backbone_of(world.pipe), world.like, 1)[0]
    yield "The start word, with nothing learned", replace(xti, vectors=(start[None],), layers=())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    world = Mini()
    scores = defaultdict(list)
    cells = defaultdict(list)
    for name in world.subjects:
        world.photograph(name, folder / name)
        for label, concept in candidates(world, folder / name):
            likeness, obedience, pictures = score(world, concept, folder / name, seed=0)
            scores[label].append((likeness, obedience))
            cells[label].append(Cell(pictures[0], name))

    print("| Concept | Likeness | Obedience |\n|---|---|---|")
    for label, subject_scores in scores.items():
        likeness, obedience = np.mean(subject_scores, axis=0)
        print(f"| {label} | {likeness:.2f} | {obedience:.0%} |")
    rows = [Row(label, "", row_cells) for label, row_cells in cells.items()]
    draw_sheet("Exports", rows).save(folder / "sheet.png")


if __name__ == "__main__":
    main()
