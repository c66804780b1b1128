"""Turns a picture's recipe back into the request that draws it, or names what is missing."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from stratype.concepts.concept import Concept
from stratype.core.devices import choose_device, choose_dtype, hardware
from stratype.errors import StratypeError
from stratype.generation.init_image import full_size_mask
from stratype.generation.masks import read_mask
from stratype.generation.pictures import damage_reported, read_recipe
from stratype.generation.prompts import read_prompts, texts_in
from stratype.generation.recipes import Recipe, digest_of
from stratype.generation.request import AUTO, Request, Text
from stratype.generation.settings import MaskRedraws, SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.loading.identity import identify
from stratype.loading.settings import DEFAULT_MODEL, LoadConfig, split_weight
from stratype.prompts.finding.texts import reworded

logger = logging.getLogger(__name__)


def redraw(
    picture: Path, given: Request, loading: LoadConfig, model_given: bool, strengths_given: Collection[str] = ()
) -> tuple[Request, LoadConfig]:
    """A recipe names files by their digests alone, so they come from `given` and `loading`.

    `strengths_given` names the concepts of `given` whose strength is to replace the recorded one.
    """
    recipe = read_recipe(picture)
    with damage_reported(picture):
        weights = recipe.get("weights")
        loading = _with_named_weights(weights, loading, model_given) if weights else loading
        if missing := [*_missing_weights(weights, loading, model_given), *_missing_files(recipe, given)]:
            raise StratypeError(f"To redraw {picture}, give {'; and '.join(missing)}.")
        if recipe["version"] == 1 and recipe["mask"]:
            logger.warning("An earlier release drew this, and scaled masked pictures otherwise: details may differ.")
        request = _request(recipe, given, strengths_given)
        read_prompts(request)  # The recipe's prompts may be of any type.
        return request, _with_recorded_weights(weights, loading) if weights else loading


def recorded_text(recipe: Recipe) -> Text:
    """What to ask for, to letter the same texts again even if the rules for finding them have changed."""
    texts: list[str] | None = recipe["text"]
    return AUTO if recipe["text_inferred"] and texts == texts_in(recipe["prompt"]) else texts


def _request(recipe: Recipe, given: Request, strengths_given: Collection[str]) -> Request:
    lettering: dict[str, Any] = dict(recipe.get("lettering", {}))
    lettering["boxes"] = tuple(lettering.get("boxes", ()))
    lettering["font"] = given.lettering.font
    prompt = recipe["prompt"] if given.text in (AUTO, None) else reworded(recipe["prompt"], given.text or ())
    return replace(
        given,
        prompts=[prompt],
        layers=[*((selector, prompt) for selector, prompt in recipe["layers"]), *given.layers],
        concepts=_concepts(recipe["concepts"], given.concepts, strengths_given),
        text=recorded_text(recipe) if given.text == AUTO else given.text,
        sampling=SamplingConfig(**recipe["sampling"]),
        lettering=Lettering(**lettering),
        mask_redraws=given.mask_redraws or next(_mask_readings(recipe, given), None),
    )


def _concepts(records: Sequence[Recipe], given: Sequence[Concept], strengths_given: Collection[str]) -> list[Concept]:
    """The recorded concepts, then any others that were given. One file may stand behind several names."""
    recorded_names = {record["name"] for record in records}
    concepts = []
    used = set()
    for record in records:
        copies = [concept for concept in given if concept.digest == record["digest"]]
        source = next((concept for concept in copies if concept.name == record["name"]), copies[0])
        meant_for_another = source.name != record["name"] and source.name in recorded_names
        strength = source.strength if source.name in strengths_given and not meant_for_another else record["strength"]
        concepts.append(replace(source, name=record["name"], strength=strength, settings={"like": record["like"]}))
        used.add(source.name)
    return concepts + [concept for concept in given if concept.name not in used]


def _mask_readings(recipe: Recipe, given: Request) -> Iterator[MaskRedraws | None]:
    """The ways of reading the given mask that make it the recorded one."""
    if given.mask is None or given.image is None:
        return
    for redraws in (None, *get_args(MaskRedraws)):
        try:
            mask = read_mask(given.mask, given.image, redraws)
        except StratypeError:  # The file alone cannot tell, but the recipe can.
            continue
        if recipe["mask"] == digest_of(mask if recipe["version"] == 1 else full_size_mask(mask, given.image)):
            yield redraws


def _with_named_weights(weights: Recipe, loading: LoadConfig, model_given: bool) -> LoadConfig:
    """`mini` and Hub models can be had by their names, unless the user has named others."""
    given = {"model": model_given, "vae": loading.vae}
    named = {part: own["name"] for part in given if (own := weights[part]) and own["portable"] and not given[part]}
    return replace(loading, **named)


def _with_recorded_weights(weights: Recipe, loading: LoadConfig) -> LoadConfig:
    device = choose_device(loading.device)
    if weights["hardware"] != (here := hardware(device, choose_dtype(loading.dtype, device))):
        logger.warning("The picture was drawn in %s, and this is %s: it may differ.", weights["hardware"], here)
    arguments = defaultdict(list)
    for (fingerprint, _), argument in zip(identify(loading).loras, loading.loras, strict=True):
        arguments[fingerprint.hash].append(argument)
    loras = []
    for fingerprint, weight in weights["loras"]:
        copies = arguments[fingerprint["hash"]]
        argument = copies.pop(0) if len(copies) > 1 else copies[0]
        file, _ = split_weight(argument)
        loras.append(f"{file}:{weight:.12f}" if argument == file else argument)  # A weight that was typed wins.
    return replace(loading, loras=tuple(loras), prediction=loading.prediction or weights["prediction"])


def _missing_weights(weights: Recipe | None, loading: LoadConfig, model_given: bool) -> Iterator[str]:
    def option(name: str, own: Recipe | None) -> str:
        return f"--{name} with {own['name']} (hash {own['hash']})" if own else f"no --{name}"

    unchosen = not model_given and loading.model == DEFAULT_MODEL
    if not weights:
        yield from ["--model, which the picture does not record"] * unchosen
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
    same_mask = list(_mask_readings(recipe, given)) if recipe["mask"] else given.mask is None
    for option, is_same in (("image", recipe["image"] == digest_of(given.image)), ("mask", same_mask)):
        if not is_same:
            yield f"--{option} with the one that it was drawn from" if recipe[option] else f"no --{option}"
    if (font := recipe.get("font")) and font["digest"] != digest_of(given.lettering.font):
        yield f"--font with the same {font['name']}"
    if (controlnet := recipe.get("controlnet")) and controlnet != Path(given.controlnet or "").name:
        yield f"--controlnet with {controlnet}"
