"""`generate --dry-run`: what each prompt would draw, or what is wrong with it, without loading any weights."""

import json
import logging
from functools import cache
from pathlib import Path

import typer

from stratype.errors import StratypeError
from stratype.generation.notices import about_prompts, report
from stratype.generation.prompts import PicturePrompt, PromptReader
from stratype.generation.request import Request, check_combinations
from stratype.glyphs.shaping import check_font, shape_text
from stratype.lettering.settings import Lettering, for_each_text
from stratype.loading.settings import LoadConfig
from stratype.settings import MAX_SIDE

logger = logging.getLogger(__name__)


def print_dry_run(request: Request, loading: LoadConfig) -> None:
    """Print a JSON line for every prompt, and then fail if any of them has an `error`."""
    check_combinations(request)
    for font in request.lettering.fonts:
        check_font(font)
    reader = PromptReader(request)

    pictures = []
    errors = []
    for number, prompt in enumerate(request.prompts, 1):
        try:
            picture = _read(reader, request, prompt)
        except StratypeError as error:
            errors.append(f"Prompt {number}: {error}")
            _print_line(prompt=prompt, texts=[], layers=[], error=str(error))
        else:
            pictures.append(picture)
            print_picture(picture)

    report(about_prompts(request, pictures))
    if errors:
        raise StratypeError(f"{len(errors)} of {len(request.prompts)} prompts cannot be drawn. {errors[0]}")
    reader.check_all_used(pictures)
    if request.verify and any(picture.texts for picture in pictures):
        from stratype.lettering.reading import require_reader

        require_reader()
    if request.route_prompts or request.concepts or request.image:
        _check_against_model(request, loading)


def print_picture(picture: PicturePrompt) -> None:
    routes = {"layers": [route.as_written for route in picture.routes]}
    if picture.regions:
        routes["regions"] = [route.as_written for route in picture.regions]
    _print_line(prompt=picture.base.source, texts=picture.texts, **routes)


def _print_line(**fields: object) -> None:
    typer.echo(json.dumps(fields))


def _read(reader: PromptReader, request: Request, prompt: str) -> PicturePrompt:
    route_prompts = [str(route_prompt) for route_prompt in request.route_prompts]
    picture = reader.read(prompt, route_prompts, request.sampling.negative_prompt or None)
    lettering = request.lettering
    if picture.texts and (lettering.boxes or len(lettering.fonts) > 1 or len(lettering.text_colour) > 1):
        _check_counts_and_boxes(picture, lettering)
    for text, font in zip(picture.texts, for_each_text(lettering.fonts, len(picture.texts), None), strict=False):
        if error := _font_error(text, font):
            if picture.texts_required:
                raise error
            logger.warning("%r would be drawn without lettering. %s", prompt, error)
    return picture


def _check_counts_and_boxes(picture: PicturePrompt, lettering: Lettering) -> None:
    """The layout imports torch, which most runs do not wait for."""
    from stratype.lettering.checks import check_options
    from stratype.lettering.layout import Layout

    check_options(picture.texts, lettering, Layout(MAX_SIDE, MAX_SIDE, lettering.font))


@cache
def _font_error(text: str, font: Path | None) -> StratypeError | None:
    try:
        shape_text(text, font)
    except StratypeError as error:
        return error
    return None


def _check_against_model(request: Request, loading: LoadConfig) -> None:
    """Resolving imports torch, which a list of plain prompts does without."""
    from stratype.generation.resolve import resolve
    from stratype.loading.describing import describe

    resolve(request, describe(loading))
