"""Reads the recipe in one of our PNGs into the values of a tab's controls."""

import logging
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from stratype.errors import StratypeError
from stratype.generation.pictures import damage_reported, read_recipe
from stratype.generation.recipes import Recipe, digest_of
from stratype.generation.reproduce import recorded_text, redraw
from stratype.generation.request import AUTO, Request
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.studio.fields import Form, as_shown
from stratype.studio.layer_prompts import layers_form
from stratype.studio.workshop import Workshop

logger = logging.getLogger(__name__)


def restore(workshop: Workshop, picture: Path) -> Form:
    """The form has `words` if the picture was lettered. Whatever it needs that the studio lacks is a warning."""
    recipe = read_recipe(picture)
    with damage_reported(picture):
        form: dict[str, Any] = {"prompt": str(recipe["prompt"]), **layers_form(recipe["layers"])}
        form |= {name: as_shown(value) for name, value in asdict(SamplingConfig(**recipe["sampling"])).items()}
        font = _kept_font(workshop, recipe)
        if text := recorded_text(recipe):
            lettering = Lettering(**recipe["lettering"])
            form |= {"method": lettering.method, "hold": lettering.hold, "places": "\n".join(lettering.boxes)}
            form["words"] = "" if text == AUTO else "\n".join(words.replace("\n", r"\n") for words in text)
            form["font_file"] = font and str(shutil.copy(font, picture.parent))  # Gradio takes only its own files.
        for concept in recipe["concepts"]:
            workshop.library.recall(concept["name"], concept["digest"], concept["strength"])
        concepts = workshop.library.mentioned(f"<{concept['name']}>" for concept in recipe["concepts"])
    logger.info("Restored the settings of %s.", picture.name)
    given = Request(prompts=[], concepts=concepts, lettering=Lettering(font=font))
    try:
        redraw(picture, given, workshop.loading, model_given=True)
    except StratypeError as error:
        logger.warning("It will not come out the same here. %s", error)
    return form


def _kept_font(workshop: Workshop, recipe: Recipe) -> Path | None:
    if not (font := recipe.get("font")):
        return None
    namesakes = (path for path in workshop.out.glob("inputs/*/*") if path.name == font["name"])
    return next((path for path in namesakes if digest_of(path) == font["digest"]), None)
