"""Reads the recipe in one of our PNGs into the values of a tab's controls."""

import logging
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from stratype.errors import StratypeError
from stratype.generation.pictures import read_recipe
from stratype.generation.recipes import Recipe, digest_of
from stratype.generation.reproduce import Overrides, recorded_text, redraw
from stratype.generation.request import AUTO, Request
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.studio.fields import Form, as_shown
from stratype.studio.layer_prompts import layers_form
from stratype.studio.state import AppState

logger = logging.getLogger(__name__)


def restore(state: AppState, picture: Path) -> Form:
    """The form has `text` if the picture was lettered. Whatever it needs that the studio lacks is a warning."""
    recipe = read_recipe(picture)
    form: dict[str, Any] = {"prompt": recipe["prompt"], **layers_form(recipe["layers"])}
    sampling = SamplingConfig(**recipe["sampling"])
    for name, value in asdict(sampling).items():
        form[name] = as_shown(value)

    font = _saved_font(state, recipe)
    text = recorded_text(recipe)
    if text:
        lettering = Lettering(**recipe.get("lettering", {}))
        form["method"] = lettering.method
        form["hold"] = as_shown(lettering.hold)
        form["boxes"] = "\n".join(lettering.boxes)
        form["text_colour"] = "\n".join(lettering.text_colour)
        form["text"] = "" if text == AUTO else "\n".join(words.replace("\n", r"\n") for words in text)
        if font:
            form["font"] = str(shutil.copy(font, picture.parent))  # Gradio takes only files in its upload folder.

    concepts = []
    for record in recipe["concepts"]:
        concept = state.concepts.recall(record["name"], record["digest"], record["strength"])
        if concept:
            concepts.append(concept)
    logger.info("Restored the settings of %s.", picture.name)
    if regions := recipe.get("regions"):
        places = ", ".join(place for place, _ in regions)
        logger.warning("The studio cannot draw its regions (%s). `stratype generate --from` keeps them.", places)

    available = Request(prompts=[], concepts=concepts, lettering=Lettering(font=font))
    try:
        redraw(picture, available, Overrides(), state.loading, model_given=True)
    except StratypeError as error:
        logger.warning("It will not come out the same here. %s", error)
    return form


def _saved_font(state: AppState, recipe: Recipe) -> Path | None:
    """The recipe's font, if it was once uploaded to this studio."""
    font = recipe.get("font")
    if font is None:
        return None
    for path in state.out.glob("inputs/*/*"):
        if path.name == font["name"] and digest_of(path) == font["digest"]:
            return path
    return None
