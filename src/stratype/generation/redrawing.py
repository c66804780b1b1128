"""Turns a picture's recipe back into the request that draws it, or names what is missing."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from stratype.errors import StratypeError
from stratype.generation.pictures import read_recipe
from stratype.generation.recipes import Recipe, digest_of, hardware
from stratype.generation.request import Request
from stratype.generation.scripts import AUTO
from stratype.generation.settings import Sampling
from stratype.lettering.finding import reworded
from stratype.lettering.settings import Lettering
from stratype.model.devices import choose_device, choose_dtype
from stratype.model.loading import identify
from stratype.model.settings import DEFAULT_MODEL, Loading, split_weight

logger = logging.getLogger(__name__)


def redraw(picture: Path, given: Request, loading: Loading, model_given: bool) -> tuple[Request, Loading]:
    """A recipe names files by their digests alone, so they come from `given` and `loading`."""
    recipe = read_recipe(picture)
    with damage_reported(picture):
        weights = recipe.get("weights")
        loading = _with_named_weights(weights, loading, model_given) if weights else loading
        if missing := [*_missing_weights(weights, loading, model_given), *_missing_files(recipe, given)]:
            raise StratypeError(f"To redraw {picture}, give {'; and '.join(missing)}.")
        request = _request(recipe, given)
        request.scripts()
        return request, _with_recorded_weights(weights, loading) if weights else loading


@contextmanager
def damage_reported(picture: Path) -> Iterator[None]:
    """For a block that reads the picture's recipe, any part of which may be missing or of the wrong type."""
    try:
        yield
    except StratypeError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise StratypeError(f"The recipe in {picture} is damaged ({error!r}).") from error


def _request(recipe: Recipe, given: Request) -> Request:
    concepts = {concept.digest: concept for concept in given.concepts}
    wanted = [
        replace(concepts[own["digest"]], name=own["name"], strength=own["strength"], settings={"like": own["like"]})
        for own in recipe["concepts"]
    ]
    recorded = {concept.digest for concept in wanted}
    lettering: dict[str, Any] = {
        key: tuple(own) if isinstance(own, list) else own for key, own in recipe.get("lettering", {}).items()
    }
    return replace(
        given,
        prompts=[recipe["prompt"] if given.text in (AUTO, None) else reworded(recipe["prompt"], given.text or ())],
        layers=[*((selector, prompt) for selector, prompt in recipe["layers"]), *given.layers],
        concepts=wanted + [concept for concept in given.concepts if concept.digest not in recorded],
        text=recipe["text"] if given.text == AUTO else given.text,
        sampling=Sampling(**recipe["sampling"]),
        lettering=replace(Lettering(**lettering), font=given.lettering.font),
    )


def _with_named_weights(weights: Recipe, loading: Loading, model_given: bool) -> Loading:
    """`mini` and Hub models can be had by their names, unless the user has named others."""
    given = {"model": model_given, "vae": loading.vae}
    named = {part: own["name"] for part in given if (own := weights[part]) and own["portable"] and not given[part]}
    return replace(loading, **named)


def _with_recorded_weights(weights: Recipe, loading: Loading) -> Loading:
    device = choose_device(loading.device)
    if weights["hardware"] != (here := hardware(device, choose_dtype(loading.dtype, device))):
        logger.warning("The picture was drawn in %s, and this is %s: details may differ.", weights["hardware"], here)
    files = {own.hash: lora for (own, _), lora in zip(identify(loading).loras, loading.loras, strict=True)}
    loras = tuple(f"{split_weight(files[own['hash']])[0]}:{weight:.12f}" for own, weight in weights["loras"])
    return replace(loading, loras=loras, prediction=loading.prediction or weights["prediction"])


def _missing_weights(weights: Recipe | None, loading: Loading, model_given: bool) -> Iterator[str]:
    def option(name: str, own: Recipe | None) -> str:
        return f"--{name} with {own['name']} (hash {own['hash']})" if own else f"no --{name}"

    unchosen = not model_given and loading.model == DEFAULT_MODEL
    if not weights:
        yield from ["--model, which a picture saved from Python does not record"] * unchosen
        return
    if unchosen and not weights["model"]["portable"]:
        yield option("model", weights["model"])
        return
    have = identify(loading)
    for part, own in (("model", have.model), ("vae", have.vae)):
        if (weights[part] and weights[part]["hash"]) != (own and own.hash):
            yield option(part, weights[part])
    hashes = {own.hash for own, _ in have.loras}
    yield from (option("lora", own) for own, _ in weights["loras"] if own["hash"] not in hashes)
    if hashes - {own["hash"] for own, _ in weights["loras"]}:
        yield "no --lora that it was not drawn with"


def _missing_files(recipe: Recipe, given: Request) -> Iterator[str]:
    digests = {concept.digest for concept in given.concepts}
    for own in recipe["concepts"]:
        if own["digest"] not in digests:
            yield f"--concept with the file of <{own['name']}> (digest {own['digest']})"
    for option, picture in (("image", given.image), ("mask", given.mask)):
        if recipe[option] != digest_of(picture):
            yield f"--{option} with the one that it was drawn from" if recipe[option] else f"no --{option}"
    if (font := recipe.get("font")) and font["digest"] != digest_of(given.lettering.font):
        yield f"--font with the same {font['name']}"
    if (controlnet := recipe.get("controlnet")) and controlnet != Path(given.controlnet or "").name:
        yield f"--controlnet with {controlnet}"
