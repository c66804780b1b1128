"""Reads the recipe in one of our PNGs into the values of a tab's controls."""

import logging
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import cast

from stratype.core.devices import hardware
from stratype.generation.pictures import read_recipe
from stratype.generation.recipes import Recipe, WeightsRecord, digest_of
from stratype.generation.reproduce import recorded_text
from stratype.generation.request import AUTO
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.studio.fields import Form, as_shown
from stratype.studio.layer_prompts import routed_form
from stratype.studio.mending import find_mended
from stratype.studio.mentions import rename_mentions
from stratype.studio.state import AppState

logger = logging.getLogger(__name__)


def restore(state: AppState, picture: Path) -> Form:
    """The form has `text` if the picture was lettered. Whatever it needs that the studio lacks is a warning."""
    recipe, lacking = _with_concepts(state, read_recipe(picture))
    form = dict(routed_form(recipe["prompt"], recipe["layers"], recipe.get("regions", ())))
    for name, value in asdict(SamplingConfig(**recipe["sampling"])).items():
        form[name] = as_shown(value)

    def as_upload(path: Path) -> str:
        """Gradio takes only files in its upload folder."""
        return str(shutil.copy(path, tempfile.mkdtemp(dir=picture.parent)))

    if text := recorded_text(recipe):
        form |= _lettering_form(recipe, text)
        if font := _saved_font(state, recipe):
            form["font"] = as_upload(font)
        elif font_record := recipe.get("font"):
            lacking.append(f"It needs the font {font_record['name']}, under “Font”.")

    if text and recipe["mask"] and (mended := find_mended(state, recipe)):
        form["image"] = as_upload(mended[0])
        form["mask"] = mended[1]
    elif recipe["image"]:
        form["strength"] = ""
        lacking.append("It started from a picture that this studio does not have.")

    logger.info("Restored the settings of %s.", picture.name)
    if reasons := [*_other_weights(state, recipe), *lacking, *_command_line_only(recipe)]:
        logger.warning("It will not come out the same here. %s", " ".join(reasons))
    return form


def _lettering_form(recipe: Recipe, text: Sequence[str]) -> Form:
    lettering = Lettering(**recipe.get("lettering", {}))
    return {
        "method": lettering.method,
        "hold": as_shown(lettering.hold),
        "always": lettering.always,
        "boxes": "\n".join(lettering.boxes),
        "text_colour": "\n".join(lettering.text_colour),
        "text": "" if text == AUTO else "\n".join(words.replace("\n", r"\n") for words in text),
    }


def _other_weights(state: AppState, recipe: Recipe) -> Iterator[str]:
    recorded = recipe.get("weights")
    backbone = state.backbone
    if recorded is None or backbone.spec.identity is None:
        logger.warning("The picture does not say which model drew it.")
        return
    running = cast(WeightsRecord, asdict(backbone.spec.identity))
    if _parts(recorded).keys() != _parts(running).keys():
        names = [" with ".join(_parts(weights).values()) for weights in (recorded, running)]
        yield "It was drawn by {}, and the studio is running {}.".format(*names)
    runs_on = hardware(backbone.device, backbone.dtype)
    if recorded["hardware"] != runs_on:
        logger.warning("The picture was drawn in %s, and this is %s: it may differ.", recorded["hardware"], runs_on)


def _parts(weights: WeightsRecord) -> dict[object, str]:
    """The words for each part of a model, by what tells it from others."""
    model = weights["model"]
    parts: dict[object, str] = {model["hash"]: f"{model['name']} (hash {model['hash']})"}
    if vae := weights["vae"]:
        parts[vae["hash"]] = f"the VAE {vae['name']}"
    for lora, weight in weights["loras"]:
        parts[lora["hash"], weight] = f"the LoRA {lora['name']} at {weight:g}"
    if prediction := weights["prediction"]:
        parts[prediction] = f"its prediction set to {prediction}"
    return parts


def _command_line_only(recipe: Recipe) -> Iterator[str]:
    features = {
        "fonts": "a font for each text",
        "controlnet": "a ControlNet of your own",
        "lettered_as_version_1": "an earlier version's lettering",
    }
    for key, words in features.items():
        if recipe.get(key):
            yield f"It has {words}, which only the command line can redraw."


def _with_concepts(state: AppState, recipe: Recipe) -> tuple[Recipe, list[str]]:
    """The recipe, naming a concept's version where its name now means another, and a line for each that is lacking."""
    lacking = []
    new_names = {}
    for record in recipe["concepts"]:
        name = record["name"]
        concept = state.concepts.recall(name, record["digest"], record["strength"])
        if concept is None:
            lacking.append(f"It needs the concept <{name}> (digest {record['digest']}). Drop its file on the page.")
        elif concept.name != name:
            new_names[name] = concept.name
            logger.info("It was drawn with another <%s> than today's, so its prompts now say <%s>.", name, concept.name)

    def reworded(prompt: str) -> str:
        return rename_mentions(prompt, new_names)

    recipe = recipe.copy()
    recipe["prompt"] = reworded(recipe["prompt"])
    recipe["layers"] = [(selector, reworded(prompt)) for selector, prompt in recipe["layers"]]
    if "regions" in recipe:
        recipe["regions"] = [(place, reworded(prompt)) for place, prompt in recipe["regions"]]
    negative_prompt = recipe["sampling"].get("negative_prompt")
    if negative_prompt:
        recipe["sampling"] = recipe["sampling"] | {"negative_prompt": reworded(negative_prompt)}
    return recipe, lacking


def _saved_font(state: AppState, recipe: Recipe) -> Path | None:
    """The recipe's font, if it was once uploaded to this studio."""
    font = recipe.get("font")
    if font is None:
        return None
    for path in state.out.glob("inputs/*/*"):
        if path.name == font["name"] and digest_of(path) == font["digest"]:
            return path
    return None
