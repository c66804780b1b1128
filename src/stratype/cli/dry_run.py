"""`generate --dry-run`: what each prompt would draw, or what is wrong with it, without loading any weights."""

import json
import logging
from dataclasses import replace
from functools import cache
from pathlib import Path

import typer

from stratype.errors import StratypeError
from stratype.generation.request import Request
from stratype.generation.scripts import AUTO, Script, check_all_used, report_foreign_syntax, report_passed_over
from stratype.lettering.glyphs import check_font, shape_text
from stratype.model.selectors import Selector
from stratype.model.settings import Loading

logger = logging.getLogger(__name__)


def print_dry_run(request: Request, loading: Loading) -> None:
    """Print a JSON line for every prompt, and then fail if any of them has an `error`."""
    if request.lettering.font:
        check_font(request.lettering.font)
    if request.layers or request.concepts or request.image:
        _check_against_model(request, loading)

    scripts = []
    errors = []
    line: dict[str, object]
    for number, prompt in enumerate(request.prompts, 1):
        try:
            script = _script(request, prompt)
        except StratypeError as error:
            errors.append(f"Prompt {number}: {error}")
            line = {"prompt": prompt, "texts": [], "layers": [], "error": str(error)}
        else:
            scripts.append(script)
            layers = [[selector, layer_prompt.source] for selector, layer_prompt in script.layers]
            line = {"prompt": script.prompt.source, "texts": script.texts, "layers": layers}
        typer.echo(json.dumps(line))

    report_foreign_syntax(scripts)
    if request.text == AUTO:
        report_passed_over(scripts)
    if errors:
        raise StratypeError(f"{len(errors)} of {len(request.prompts)} prompts cannot be drawn. {errors[0]}")
    check_all_used(scripts, [concept.name for concept in request.concepts])


def _script(request: Request, prompt: str) -> Script:
    [script] = replace(request, prompts=[prompt]).scripts(all_used=False)
    for text in script.texts:
        if error := _font_error(text, request.lettering.font):
            if script.texts_required:
                raise error
            logger.warning("%r would be drawn without lettering. %s", prompt, error)
    return script


@cache
def _font_error(text: str, font: Path | None) -> StratypeError | None:
    try:
        shape_text(text, font)
    except StratypeError as error:
        return error
    return None


def _check_against_model(request: Request, loading: Loading) -> None:
    """This reads the model's configs, and so imports torch, which a list of plain prompts does without."""
    for selector, _ in request.layers:
        Selector.parse(selector)

    from stratype.cli.output import check_fits_model

    check_fits_model(request, loading)
