"""Runs each of the product's methods on the built-in model, and lays the results out on one sheet."""

import logging
from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any

import torch
from PIL import Image
from tqdm import tqdm

from stratype.api.drawing import generate, mix
from stratype.api.exporting import export_concept
from stratype.api.learning import learn
from stratype.backends.protocols import Pipeline
from stratype.backends.selection import backbone_of
from stratype.concepts.concept import Concept
from stratype.generation.mixing import Subject
from stratype.generation.sheets import Cell, Row, draw_sheet
from stratype.loading.pipelines import load_pipeline
from stratype.loading.settings import MINI
from stratype.loading.sources import MINI_SUBJECTS
from stratype.pixels import open_picture
from stratype.training.loop import Progress

logger = logging.getLogger(__name__)


def draw_tour() -> Image.Image:
    pipe = _load_mini()
    duck, duck_row = _learning(pipe, "duck")
    teapot, teapot_row = _learning(pipe, "teapot")
    rows = [
        _layers(pipe),
        duck_row,
        teapot_row,
        _mixing(pipe, duck, teapot),
        _regions(pipe, duck, teapot),
        _exporting(pipe, duck),
        *_lettering(pipe),
        _labelling(pipe, teapot),
    ]
    return draw_sheet(
        "Stratype steers a frozen diffusion model from the inside",
        rows,
        "The model is mini, a 96-pixel miniature of Stable Diffusion that knows two dozen objects. Its weights never "
        "change. Every picture but the given ones was made in this run.",
    )


def _load_mini() -> Pipeline:
    pipe = load_pipeline(MINI, dtype="float32")
    pipe.set_progress_bar_config(disable=True)
    return pipe


def _layers(pipe: Pipeline) -> Row:
    logger.info("Prompting layer by layer.")
    heart = "a red heart in a meadow"
    mushroom = "a blue dotted mushroom in a meadow"
    star = "a yellow star on the beach"
    boat = "a teal striped boat on the beach"
    looks = [heart, mushroom, heart, star, boat, star]
    shapes = [heart, mushroom, mushroom, star, boat, boat]
    pictures = generate(pipe, looks, layers={"shape": shapes}, seed=0, batch_size=len(looks))
    cells = []
    for picture, look, shape in zip(pictures, looks, shapes, strict=True):
        caption = look if look == shape else f"outer: {look}\ninner: {shape}"
        cells.append(Cell(picture.image, caption))
    note = "The inner layers decide shape and pattern, and the outer ones the colours. Two prompts make a third."
    return Row("A prompt for each layer", note, cells)


def _learning(pipe: Pipeline, name: str) -> tuple[Concept, Row]:
    photos = sorted((MINI_SUBJECTS / name).iterdir())
    with tqdm(desc=f"Learning <{name}>", unit=" steps") as bar:

        def show(progress: Progress) -> None:
            bar.update(progress.step - bar.n)

        concept = learn(pipe, photos, name=name, like="thing", tune=True, on_progress=show)
    cells = [Cell(open_picture(photo), "given: one of five photos") for photo in photos[:2]]
    cells += _cells(pipe, ["a thing on the beach"], label="before learning: ")
    places = ["on the beach", "in the city", "in space"]
    cells += _cells(pipe, [f"a <{name}> {place}" for place in places], concepts=[concept])
    note = "The model has never seen one. We learn a word for it in each layer (XTI), with a small LoRA (--tune)."
    return concept, Row(f"Learn the {name}", note, cells)


def _mixing(pipe: Pipeline, first: Concept, second: Concept) -> Row:
    logger.info("Mixing.")
    pairs: list[tuple[Subject, Subject]] = [
        (first, second),
        (second, first),
        ("boot", first),
        ("checkered heart", second),
        (first, "pink heart"),
        (second, "red star"),
    ]
    cells = []
    for shape, look in pairs:
        [picture] = mix(pipe, "a {} in the desert", shape=shape, look=look, seed=0)
        cells.append(Cell(picture.image, f"shape: {_label(shape)}\nlook: {_label(look)}"))
    return Row("Mix them", "One subject's shape with another's look. Either side may be plain words.", cells)


def _regions(pipe: Pipeline, left: Concept, right: Concept) -> Row:
    logger.info("Drawing in regions.")
    cells = []
    for place in ("on the beach", "in a meadow", "in the desert", "in the snow", "in the city", "in space"):
        regions = {"left": f"a <{left.name}> {place}", "right": f"a <{right.name}> {place}"}
        [picture] = generate(pipe, regions=regions, concepts=[left, right], width=192, height=96, seed=0)
        cells.append(Cell(picture.image, "\n".join(f"{side}: {prompt}" for side, prompt in regions.items())))
    return Row("Both at once", "Each half of the picture reads its own prompt.", cells)


def _exporting(pipe: Pipeline, concept: Concept) -> Row:
    stock_pipe = _load_mini()
    with TemporaryDirectory() as folder:
        lora, embedding = export_concept(concept, "lora", folder, pipe=pipe)
        stock_pipe.load_lora_weights(str(lora))
        stock_pipe.load_textual_inversion(str(embedding), f"<{concept.name}>")

    spec = backbone_of(pipe).spec
    cells = []
    for place in ("in a meadow", "in the snow", "under the sea"):
        prompt = f"a <{concept.name}> {place}"
        generator = torch.Generator().manual_seed(0)
        output = stock_pipe(prompt, num_inference_steps=spec.steps, guidance_scale=spec.guidance, generator=generator)
        cells += _cells(pipe, [prompt], label="Stratype: ", concepts=[concept])
        cells.append(Cell(output.images[0], f"stock diffusers: {prompt}"))
    return Row("Take it home", "Converted to an ordinary LoRA and embedding, it needs no Stratype to draw.", cells)


def _lettering(pipe: Pipeline) -> list[Row]:
    logger.info("Lettering.")
    prompts = [
        'a red sign that says "OPEN" in the city',
        'a white sign that says "HI" on the beach',
        'a blue sign that says "DIVE" under the sea',
        'a green sign that says "66" in the desert',
        'a purple sign that says "?" in space',
        'a yellow sign that says "SKI" in the snow',
    ]
    unaided_note = "The model garbles words, and has never seen a digit or a symbol."
    textit_note = "The same prompts and seeds, with self-attention aligned to the glyphs. No training."
    default_note = "The same again, with the latents held to a draft that has the right glyphs."
    return [
        Row("Text, unaided", unaided_note, _cells(pipe, prompts, text=None)),
        Row("By TextIT", textit_note, _cells(pipe, prompts, text_method="textit")),
        Row("By the default", default_note, _cells(pipe, prompts)),
    ]


def _labelling(pipe: Pipeline, concept: Concept) -> Row:
    """Each is drawn without its text, and then with it."""
    labels = [
        (f"a <{concept.name}> on a table", "TEA", "yellow", [concept]),
        ("a red striped shirt in a meadow", "10", "black", []),
        ("a red heart on the beach", "US", "white", []),
    ]
    cells = []
    for prompt, text, colour, concepts in labels:
        cells += _cells(pipe, [prompt], concepts=concepts)
        [picture] = generate(pipe, prompt, concepts=concepts, text=text, text_colour=colour, seed=0)
        cells.append(Cell(picture.image, f"--text {text} --text-colour {colour}"))
    return Row("On anything", "The default method also letters what is no sign, in a colour that you choose.", cells)


def _label(subject: Subject) -> str:
    return f"<{subject.name}>" if isinstance(subject, Concept) else subject


def _cells(pipe: Pipeline, prompts: Sequence[str], label: str = "", **options: Any) -> list[Cell]:
    pictures = generate(pipe, prompts, seed=0, batch_size=len(prompts), **options)
    return [Cell(picture.image, label + picture.prompt) for picture in pictures]
