"""What a single-vector export of an XTI concept loses, on the built-in model: python -m benchmarks.export FOLDER

Each subject is a symbol that the model has never seen, learned from five pictures and then drawn on four grounds.
Learned concepts are kept in FOLDER, and a later run reuses them.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from benchmarks.lettering import COLOURS
from stratype.concepts.concept import Concept
from stratype.concepts.export import single_vector
from stratype.concepts.files import load_concept, save_concept
from stratype.generation.steering import steer
from stratype.inversion.learning import learn
from stratype.model.loading import load_pipeline
from stratype.model.model import Model
from stratype.prompts.encoding import word_vectors

SUBJECTS = {"rook": ("♜", "blue"), "umbrella": ("☂", "red"), "notes": ("♫", "purple"), "spade": ("♠", "orange")}
PHOTO_GROUNDS = ("white", "black", "yellow", "pink", "green")
TEST_GROUNDS = ("white", "black", "yellow", "green") * 2
LIKE, STEPS = "*", 100


def silhouette(symbol: str, size: int) -> Image.Image:
    """The symbol's coverage, centred and filling two thirds of the picture."""
    font = ImageFont.truetype(str(files("stratype.lettering") / "fonts/DejaVuSans-Bold.ttf"), 400)
    large = Image.new("L", (800, 800))
    ImageDraw.Draw(large).text((400, 400), symbol, 255, font, anchor="mm")
    left, top, right, bottom = large.getbbox()
    x, y, reach = (left + right) // 2, (top + bottom) // 2, round(0.75 * max(right - left, bottom - top))
    return large.resize((size, size), Image.Resampling.BOX, box=(x - reach, y - reach, x + reach, y + reach))


def photograph(shape: Image.Image, ink: str) -> list[Image.Image]:
    figure = Image.new("RGB", shape.size, COLOURS[ink])
    return [Image.composite(figure, Image.new("RGB", shape.size, COLOURS[ground]), shape) for ground in PHOTO_GROUNDS]


def draw(model: Model, concept: Concept, grounds: Sequence[str], seed: int) -> list[Image.Image]:
    prompts = [f"a <{concept.name}> on {ground}" for ground in grounds]
    generators = [torch.Generator().manual_seed(seed + i) for i in range(len(prompts))]
    sampling = {"num_inference_steps": model.steps, "guidance_scale": model.guidance}
    with steer(model.pipe, prompts, concepts=[concept]) as inputs:
        return model.pipe(**inputs, **sampling, generator=generators).images


def learned(model: Model, stem: Path, photos: Sequence[Image.Image], method: str) -> Concept:
    if not (path := stem.with_suffix(".safetensors")).exists():
        stem.mkdir(parents=True, exist_ok=True)
        for ground, photo in zip(PHOTO_GROUNDS, photos, strict=True):
            photo.save(stem / f"{ground}.png")
        save_concept(learn(model.pipe, stem, name="subject", like=LIKE, method=method, steps=STEPS), path)
    return load_concept(path)


def candidates(model: Model, folder: Path, name: str, photos: Sequence[Image.Image]) -> Iterator[tuple[str, Concept]]:
    xti = learned(model, folder / f"{name}-xti", photos, "xti")
    yield "XTI", xti
    yield "TI, from the photos", learned(model, folder / f"{name}-ti", photos, "ti")
    redrawn = draw(model, xti, PHOTO_GROUNDS, seed=100)
    yield "TI, from XTI's pictures", learned(model, folder / f"{name}-relearned", redrawn, "ti")
    yield "mean (the export)", single_vector(xti)

    rows, start = xti.vectors[0], word_vectors(model, LIKE, xti.count)[0]
    plain = {
        "mean, norm restored": full_length_mean(rows),
        "mean, distance from the start word restored": start + full_length_mean(rows - start),
        "mean of the shape layers": rows[[xti.layers.index(layer) for layer in model.layers.groups["shape"]]].mean(0),
        "median": rows.median(0).values,
        "MID alone": rows[xti.layers.index("MID")],
        "the start word": start,
    }
    yield from ((label, replace(xti, vectors=(vectors[None],), layers=())) for label, vectors in plain.items())


def full_length_mean(rows: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.normalize(rows.mean(0), dim=-1) * rows.norm(dim=-1, keepdim=True).mean(0)


def score(picture: np.ndarray, shape: Image.Image, ink: str) -> tuple[float, float]:
    """The overlap (IoU) of the figure with the subject's silhouette, and its distance in RGB from the subject's ink."""
    ground = np.median(np.concatenate([picture[0], picture[-1], picture[:, 0], picture[:, -1]]), axis=0)
    contrast = np.linalg.norm(picture - ground, axis=-1)
    figure, truth = contrast >= np.percentile(contrast, 95) / 2, np.asarray(shape) > 127
    colour = np.median(picture[figure], axis=0)
    return (figure & truth).sum() / (figure | truth).sum(), float(np.linalg.norm(colour - COLOURS[ink]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    model = Model(load_pipeline("mini", device="cpu"))
    model.pipe.set_progress_bar_config(disable=True)

    scores, strips = defaultdict(list), defaultdict(list)
    for name, (symbol, ink) in SUBJECTS.items():
        shape = silhouette(symbol, model.size)
        for label, concept in candidates(model, arguments.folder, name, photograph(shape, ink)):
            pictures = np.array(draw(model, concept, TEST_GROUNDS, seed=0), dtype=float)
            scores[label].append(np.mean([score(picture, shape, ink) for picture in pictures], axis=0))
            strips[label] += list(pictures[:4])

    print(f"| | Overlap | Colour error | Overlap for {', '.join(SUBJECTS)} |\n|---|---|---|---|")
    for label, rows in scores.items():
        overlap, error = np.mean(rows, axis=0)
        print(f"| {label} | {overlap:.2f} | {error:.0f} | {', '.join(f'{row[0]:.2f}' for row in rows)} |")
    sheet = np.vstack([np.hstack(strip) for strip in strips.values()])
    Image.fromarray(sheet.astype(np.uint8)).save(arguments.folder / "sheet.png")


if __name__ == "__main__":
    main()
