"""Runs each of the product's methods on the built-in model, and lays the results out on one sheet."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image
from tqdm import tqdm

from stratype.concepts.concept import Concept
from stratype.demo.subjects import hourglass, mushroom, photograph
from stratype.generation.drawing import generate
from stratype.generation.mixing import mix
from stratype.generation.sheets import Cell, Row, draw_sheet
from stratype.inversion.learning import Progress, learn
from stratype.model.loading import load_pipeline
from stratype.model.model import Pipeline
from stratype.model.settings import MINI

logger = logging.getLogger(__name__)


def draw_tour() -> Image.Image:
    pipe = load_pipeline(MINI, dtype="float32")
    pipe.set_progress_bar_config(disable=True)
    first, first_row = _learning(pipe, "hourglass", hourglass(), (40, 80, 220))
    second, second_row = _learning(pipe, "mushroom", mushroom(), (220, 40, 40))
    rows = [_layers(pipe), first_row, second_row, _mixing(pipe, first, second), *_lettering(pipe, second)]
    return draw_sheet(
        "Stratype steers a frozen diffusion model from the inside",
        rows,
        "The model is mini, a 64-pixel miniature of Stable Diffusion that knows a few flat shapes, colours and "
        "capitals. Its weights never change. Every picture here was made in this run.",
    )


def _layers(pipe: Pipeline) -> Row:
    logger.info("Prompting layer by layer.")
    star, heart = "a red star on white", "a green heart on white"
    car, bell = "a yellow car on blue", "a black bell on pink"
    looks, shapes = [star, heart, star, car, bell, car], [star, heart, heart, car, bell, bell]
    pictures = generate(pipe, looks, layers={"shape": shapes}, seed=0, batch_size=len(looks))
    cells = [
        Cell(picture.image, look if look == shape else f"outer: {look}\ninner: {shape}")
        for picture, look, shape in zip(pictures, looks, shapes, strict=True)
    ]
    note = "The inner layers decide the shape and the outer ones the colours, so two prompts make a third picture."
    return Row("A prompt for each layer", note, cells)


def _learning(pipe: Pipeline, name: str, outline: Image.Image, colour: tuple[int, int, int]) -> tuple[Concept, Row]:
    with tempfile.TemporaryDirectory() as scratch, tqdm(desc=f"Learning <{name}>", unit="step") as bar:

        def show(progress: Progress) -> None:
            bar.total = progress.steps
            bar.update(progress.step - bar.n)

        photos = photograph(outline, colour, folder := Path(scratch) / name)
        concept = learn(pipe, folder, name=name, like="*", on_progress=show)
    cells = [Cell(photo, "given: one of five photos") for photo in photos[:2]]
    cells += _cells(pipe, ["a * on white"], label="before learning, from its word for any subject: ")
    cells += _cells(pipe, [f"a <{name}> on {ground}" for ground in ("orange", "purple", "white")], concepts=[concept])
    note = (
        "The model has never seen one. We learn a word for it in each layer (XTI), then use that word in new prompts."
    )
    return concept, Row(f"Learn the {name}", note, cells)


def _mixing(pipe: Pipeline, first: Concept, second: Concept) -> Row:
    logger.info("Mixing.")
    pairs: list[tuple[Concept | str, Concept | str]] = [
        (first, second),
        (second, first),
        ("star", first),
        ("house", second),
    ]
    pairs += [(first, "green star"), (second, "purple star")]
    cells = []
    for shape, look in pairs:
        [picture] = mix(pipe, "a {} on white", shape=shape, look=look, seed=0)
        names = [f"<{side.name}>" if isinstance(side, Concept) else side for side in (shape, look)]
        cells.append(Cell(picture.image, "shape: {}\nlook: {}".format(*names)))
    return Row("Mix them", "One subject's shape with another's look. Either side may be plain words.", cells)


def _lettering(pipe: Pipeline, concept: Concept) -> list[Row]:
    logger.info("Lettering.")
    prompts = ["the red letter 7 on white", "the white letter & on blue", "the black letter 4 on yellow"]
    prompts += ["the yellow word SUN on purple", "the white word BOX on green"]
    rows = []
    for text, heading, note in (
        (None, "Text, unaided", "The model garbles words, and has never seen a digit or a symbol."),
        (
            "auto",
            "Text, lettered",
            "The same prompts and seeds, steered towards the glyphs while sampling. No training.",
        ),
    ):
        cells = _cells(pipe, prompts, text=text)
        look = f"a <{concept.name}> on white"
        [picture] = generate(pipe, "the letter 5", layers={"look": look}, concepts=[concept], text=text, seed=0)
        rows.append(Row(heading, note, [*cells, Cell(picture.image, f"{picture.prompt}\nlook: {look}")]))
    return rows


def _cells(pipe: Pipeline, prompts: Sequence[str], label: str = "", **options: Any) -> list[Cell]:
    pictures = generate(pipe, prompts, seed=0, batch_size=len(prompts), **options)
    return [Cell(picture.image, label + picture.prompt) for picture in pictures]
