"""Turns a picture's recipe back into the request that draws it, or names what is missing.

A recipe names files by their digests alone, so the user gives them again, and they are matched to it here.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TypeVar, get_args

from stratype.concepts.concept import Concept
from stratype.core.devices import choose_device, choose_dtype, hardware
from stratype.core.identity import Identity
from stratype.errors import StratypeError, option
from stratype.generation.init_image import full_size_mask
from stratype.generation.masks import read_mask
from stratype.generation.migration import version_1_mask
from stratype.generation.pictures import read_recipe
from stratype.generation.prompts import texts_in, with_region_texts
from stratype.generation.recipes import ConceptRecord, FileRecord, FontRecord, Recipe, WeightsRecord, digest_of
from stratype.generation.request import AUTO, Request, Text
from stratype.generation.settings import MaskRedraws, SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.loading.describing import describe
from stratype.loading.identity import identify
from stratype.loading.pipelines import continuing
from stratype.loading.settings import DEFAULT_MODEL, LoadConfig, split_weight
from stratype.prompts.finding.texts import reworded
from stratype.settings import Settings

logger = logging.getLogger(__name__)

_Settings = TypeVar("_Settings", bound=Settings)


@dataclass(frozen=True)
class Overrides:
    """What the user set by name. These override the recipe even at their defaults, as any other value does."""

    settings: Collection[str] = ()
    """Fields of `SamplingConfig` and `Lettering`."""
    strengths: Collection[str] = ()
    """The names of concepts."""


def redraw(
    picture: Path, given: Request, overrides: Overrides, loading: LoadConfig, model_given: bool
) -> tuple[Request, LoadConfig]:
    """The request, and how to load its model."""
    recipe = read_recipe(picture)
    weights = recipe.get("weights")
    is_model_chosen = model_given or loading.model != DEFAULT_MODEL
    if weights is None:
        missing = [] if is_model_chosen else [f"{option('model')}, which the picture does not record"]
    elif not is_model_chosen and not weights["model"]["portable"]:
        missing = [_wanted("model", weights["model"])]
    else:
        loading = _with_named_weights(weights, loading, model_given)
        missing = list(_missing_weights(weights, identify(loading)))
    request = _request(picture, recipe, given, overrides, missing)
    if weights is None:
        return request, continuing(loading, None)

    loras = _recorded_loras(weights, loading)
    loading = replace(loading, loras=loras, prediction=loading.prediction or weights["prediction"])
    if weights["hardware"] == "float32 on cpu":
        loading = continuing(loading, "float32")
    device = choose_device(loading.device)
    _compare_hardware(weights, hardware(device, choose_dtype(loading.dtype, device, describe(loading))))
    return request, loading


def redraw_on_loaded(
    picture: Path, given: Request, overrides: Overrides, identity: Identity | None, runs_on: str
) -> Request:
    """The same, for a model that is already loaded."""
    recipe = read_recipe(picture)
    weights = recipe.get("weights")
    if weights is None or identity is None:
        logger.warning("Whether this is the model that drew %s cannot be checked.", picture)
        return _request(picture, recipe, given, overrides, [])

    missing = [f"stratype.load_pipeline {wanted}" for wanted in _missing_weights(weights, identity)]
    request = _request(picture, recipe, given, overrides, missing)
    _compare_hardware(weights, runs_on)
    recorded = sorted((lora["hash"], weight) for lora, weight in weights["loras"])
    if recorded != sorted((lora.hash, weight) for lora, weight in identity.loras):
        logger.warning("%s was drawn with its LoRAs at other weights.", picture)
    return request


def recorded_text(recipe: Recipe) -> Text:
    """What to ask for, to letter the same texts again even if the rules for finding them have changed."""
    region_prompts = [prompt for _, prompt in recipe.get("regions", ())]
    found = with_region_texts(texts_in(recipe["prompt"]), region_prompts)
    if recipe.get("text_inferred") and recipe["text"] == list(found):
        return AUTO
    return recipe["text"]


def _request(
    picture: Path, recipe: Recipe, given: Request, overrides: Overrides, missing_weights: Sequence[str]
) -> Request:
    with_mask = _with_recorded_mask(recipe, given)
    missing = [*missing_weights, *_missing_files(recipe, given, has_same_mask=with_mask is not None)]
    if with_mask is None or missing:
        raise StratypeError(f"To redraw {picture}, give {'; and '.join(missing)}.")

    keeps_text = given.text in (AUTO, None)
    recorded_lettering = Lettering(**recipe.get("lettering", {}))
    lettering = _overridden(recorded_lettering, given.lettering, overrides)
    font_count = len(_font_records(recipe))
    keeps_lettering = (
        replace(lettering, fonts=(), trace=False) == recorded_lettering and len(lettering.fonts) == font_count
    )
    return replace(
        with_mask,
        prompts=[recipe["prompt"] if keeps_text else reworded(recipe["prompt"], given.text or ())],
        layers=[*recipe["layers"], *given.layers],
        regions=[*recipe.get("regions", ()), *given.regions],
        concepts=_concepts(recipe["concepts"], given.concepts, overrides.strengths),
        text=recorded_text(recipe) if given.text == AUTO else given.text,
        sampling=_overridden(SamplingConfig(**recipe["sampling"]), given.sampling, overrides),
        lettering=lettering,
        redrawn=recipe,
        letters_as_version_1=recipe.get("lettered_as_version_1", False) and keeps_text and keeps_lettering,
    )


def _overridden(recorded: _Settings, given: _Settings, overrides: Overrides) -> _Settings:
    changes = {}
    for field in fields(given):
        value = getattr(given, field.name)
        if value != field.default or field.name in overrides.settings:
            changes[field.name] = value
    return replace(recorded, **changes)


def _concepts(
    records: Sequence[ConceptRecord], given: Sequence[Concept], strengths_given: Collection[str]
) -> list[Concept]:
    """The recorded concepts, then any others that were given. One file may stand behind several names."""
    recorded_names = {record["name"] for record in records}
    concepts = []
    used = set()
    for record in records:
        copies = [concept for concept in given if concept.digest == record["digest"]]
        source = next((concept for concept in copies if concept.name == record["name"]), copies[0])
        meant_for_another = source.name != record["name"] and source.name in recorded_names
        has_strength = source.strength != 1 or source.name in strengths_given
        strength = source.strength if has_strength and not meant_for_another else record["strength"]
        concepts.append(replace(source, name=record["name"], strength=strength, settings={"like": record["like"]}))
        used.add(source.name)
    return concepts + [concept for concept in given if concept.name not in used]


def _with_recorded_mask(recipe: Recipe, given: Request) -> Request | None:
    """`given`, reading its mask as it was read then. `None` if no reading makes it the recorded one."""
    if given.mask is None or given.image is None:
        return given if recipe["mask"] is None else None

    if recipe.get("cropped"):
        for mask in (version_1_mask(given.mask), given.mask):
            if digest_of(mask) == recipe["mask"]:
                return given if given.mask_redraws else replace(given, mask=mask, crops_inpainting=True)
        return None

    for redraws in get_args(MaskRedraws):
        mask = full_size_mask(read_mask(given.mask, given.image, redraws), given.image)
        if digest_of(mask) == recipe["mask"]:
            return replace(given, mask_redraws=given.mask_redraws or redraws)
    return None


def _with_named_weights(weights: WeightsRecord, loading: LoadConfig, model_given: bool) -> LoadConfig:
    """`mini` and Hub models can be had by their names, unless the user has named others."""
    if weights["model"]["portable"] and not model_given:
        loading = replace(loading, model=weights["model"]["name"])
    if weights["vae"] and weights["vae"]["portable"] and not loading.vae:
        loading = replace(loading, vae=weights["vae"]["name"])
    return loading


def _recorded_loras(weights: WeightsRecord, loading: LoadConfig) -> tuple[str, ...]:
    """The given LoRAs in their recorded order, each at its recorded weight unless another was typed."""
    arguments = defaultdict(list)
    for (fingerprint, _), argument in zip(identify(loading).loras, loading.loras, strict=True):
        arguments[fingerprint.hash].append(argument)
    loras = []
    for record, weight in weights["loras"]:
        copies = arguments[record["hash"]]
        argument = copies.pop(0) if len(copies) > 1 else copies[0]
        file, _ = split_weight(argument)
        loras.append(f"{file}:{weight:.12f}" if argument == file else argument)
    return tuple(loras)


def _compare_hardware(weights: WeightsRecord, runs_on: str) -> None:
    if weights["hardware"] != runs_on:
        logger.warning("The picture was drawn in %s, and this is %s: it may differ.", weights["hardware"], runs_on)


def _missing_weights(weights: WeightsRecord, identity: Identity) -> Iterator[str]:
    if weights["model"]["hash"] != identity.model.hash:
        yield _wanted("model", weights["model"])
    if weights["vae"] is None and identity.vae is not None:
        yield f"no {option('vae')}"
    elif weights["vae"] and weights["vae"]["hash"] != (identity.vae and identity.vae.hash):
        yield _wanted("vae", weights["vae"])

    given_loras = {lora.hash for lora, _ in identity.loras}
    for record, _ in weights["loras"]:
        if record["hash"] not in given_loras:
            yield _wanted("loras", record)
    if given_loras - {record["hash"] for record, _ in weights["loras"]}:
        yield f"no {option('loras')} that it was not drawn with"


def _wanted(setting: str, record: FileRecord) -> str:
    return f"{option(setting)} with {record['name']} (hash {record['hash']})"


def _font_records(recipe: Recipe) -> list[FontRecord]:
    font = recipe.get("font")
    return recipe.get("fonts", [font] if font else [])


def _missing_files(recipe: Recipe, given: Request, has_same_mask: bool) -> Iterator[str]:
    digests = {concept.digest for concept in given.concepts}
    for record in recipe["concepts"]:
        if record["digest"] not in digests:
            yield f"{option('concepts')} with the file of <{record['name']}> (digest {record['digest']})"
    if recipe["image"] != digest_of(given.image):
        yield f"{option('image')} with the one that it was drawn from" if recipe["image"] else f"no {option('image')}"
    if not has_same_mask:
        yield f"{option('mask')} with the one that it was drawn from" if recipe["mask"] else f"no {option('mask')}"

    fonts = _font_records(recipe)
    if fonts and [font["digest"] for font in fonts] != [digest_of(font) for font in given.lettering.fonts]:
        yield f"{option('font')} with the same {', then '.join(font['name'] for font in fonts)}"
    controlnet = recipe.get("controlnet")
    if controlnet and controlnet != Path(given.controlnet or "").name:
        yield f"{option('controlnet')} with {controlnet}"
