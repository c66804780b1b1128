"""Reads the recipe in one of our PNGs into the values of a tab's controls."""

import logging
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from stratype.concepts.concept import Concept
from stratype.errors import StratypeError
from stratype.generation.pictures import read_recipe
from stratype.generation.recipes import Recipe, digest_of
from stratype.generation.reproduce import Overrides, recorded_text, redraw
from stratype.generation.request import AUTO, Request
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.studio.fields import Form, as_shown
from stratype.studio.layer_prompts import layers_form
from stratype.studio.mentions import rename_mentions
from stratype.studio.state import AppState

logger = logging.getLogger(__name__)


def restore(state: AppState, picture: Path) -> Form:
    """The form has `text` if the picture was lettered. Whatever it needs that the studio lacks is a warning."""
    recipe, concepts = _with_concepts(state, read_recipe(picture))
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


def _with_concepts(state: AppState, recipe: Recipe) -> tuple[Recipe, list[Concept]]:
    """The recipe's concepts that the library has. If a name now means another, the prompts name the version."""
    concepts = []
    new_names = {}
    for record in recipe["concepts"]:
        name = record["name"]
        concept = state.concepts.recall(name, record["digest"], record["strength"])
        if concept is None:
            continue
        concepts.append(replace(concept, name=name))
        if concept.name != name:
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
    return recipe, concepts


def _saved_font(state: AppState, recipe: Recipe) -> Path | None:
    """The recipe's font, if it was once uploaded to this studio."""
    font = recipe.get("font")
    if font is None:
        return None
    for path in state.out.glob("inputs/*/*"):
        if path.name == font["name"] and digest_of(path) == font["digest"]:
            return path
    return None
