"""A recipe: all that drew one picture, as JSON values that name no local path."""

import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal, NotRequired, cast

from PIL import Image
from typing_extensions import TypedDict

from stratype.backends.protocols import SchedulerFacts
from stratype.concepts.concept import Concept
from stratype.core.backbone import Backbone
from stratype.core.devices import hardware
from stratype.generation.prompts import PicturePrompt
from stratype.generation.resolve import CheckedRequest
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering

VERSION = 2


class ConceptRecord(TypedDict):
    name: str
    digest: str
    strength: float
    like: str | None


class FileRecord(TypedDict):
    name: str
    hash: str
    portable: bool


class WeightsRecord(TypedDict):
    """An `Identity`, and what it ran on."""

    model: FileRecord
    vae: FileRecord | None
    loras: list[tuple[FileRecord, float]]
    prediction: Literal["epsilon", "v_prediction"] | None
    hardware: str


class FontRecord(TypedDict):
    name: str
    digest: str | None


SchedulerRecord = TypedDict(
    "SchedulerRecord", {"class": str, "karras": bool, "stochastic": NotRequired[bool], "trailing": NotRequired[bool]}
)


class Recipe(TypedDict):
    """Its pairs are lists, as in JSON.

    Version 1 has no `text_inferred` or `renormalises_emphasis`, and its `text` may be `"auto"`.
    """

    version: int
    prompt: str
    layers: list[tuple[str, str]]
    regions: NotRequired[list[tuple[str, str]]]
    concepts: list[ConceptRecord]
    text: list[str] | Literal["auto"] | None
    text_inferred: NotRequired[bool]
    sampling: dict[str, Any]
    """The fields of `SamplingConfig`."""
    scheduler: SchedulerRecord
    renormalises_emphasis: NotRequired[bool]
    image: str | None
    mask: str | None
    cropped: NotRequired[bool]
    """`Request.crops_inpainting`."""
    lettering: NotRequired[dict[str, Any]]
    """Keywords of `Lettering`. This and the next two are there if the picture was lettered."""
    font: NotRequired[FontRecord | None]
    controlnet: NotRequired[str | None]
    fonts: NotRequired[list[FontRecord]]
    """One for each text, if they differ. `font` is then the first."""
    lettered_as_version_1: NotRequired[bool]
    """`Request.letters_as_version_1`."""
    left_alone: NotRequired[list[int]]
    """The indices of the texts that were left as the model drew them. It is there if the model can spell."""
    weights: NotRequired[WeightsRecord]
    """It is there if Stratype loaded the model."""


def write_recipe(
    backbone: Backbone, checked: CheckedRequest, prompt: PicturePrompt, seed: int, scheduler: SchedulerFacts
) -> Recipe:
    request = checked.request
    inpainting = checked.init_image.inpainting if checked.init_image else None
    recipe: Recipe = {
        "version": VERSION,
        "prompt": prompt.base.source,
        "layers": [route.as_written for route in prompt.routes],
        "concepts": [_concept_record(concept) for concept in request.concepts if concept.name in prompt.mentions],
        "text": list(prompt.texts) or None,
        "text_inferred": not prompt.texts_required,
        "sampling": asdict(_sampling_of_one(checked, seed)),
        "scheduler": _scheduler_record(scheduler),
        "renormalises_emphasis": backbone.spec.renormalises_emphasis,
        "image": digest_of(request.image),
        "mask": digest_of(inpainting.mask) if inpainting else None,
    }
    if request.sampling.true_cfg is None:
        del recipe["sampling"]["true_cfg"]
    if prompt.regions:
        recipe["regions"] = [route.as_written for route in prompt.regions]
    if request.crops_inpainting:
        recipe["mask"] = digest_of(request.mask)
        recipe["cropped"] = True
    if prompt.texts:
        fonts = [_font_record(font) for font in request.lettering.fonts]
        recipe["lettering"] = _lettering_record(request.lettering)
        recipe["font"] = fonts[0] if fonts else None
        if len(fonts) > 1:
            recipe["fonts"] = fonts
        if backbone.spec.can_spell:
            recipe["left_alone"] = []
        if request.letters_as_version_1:
            recipe["lettered_as_version_1"] = True
        recipe["controlnet"] = Path(request.controlnet).name if request.controlnet else None
    if backbone.spec.identity:
        weights = {**asdict(backbone.spec.identity), "hardware": hardware(backbone.device, backbone.dtype)}
        recipe["weights"] = cast(WeightsRecord, weights)
    return as_stored(recipe)


def asks_for_same_picture(recipe: Recipe, other: Recipe) -> bool:
    """Whether both have the same words and settings. The files behind them were matched when one was read."""
    keys = ("prompt", "layers", "regions", "text", "sampling", "lettering")
    loras = [each["weights"]["loras"] for each in (recipe, other) if "weights" in each]
    return all(recipe.get(key) == other.get(key) for key in keys) and (len(loras) < 2 or loras[0] == loras[1])


def as_stored(recipe: Recipe) -> Recipe:
    """The recipe as JSON gives it back, so that one that is read equals the one that was written."""
    stored: Recipe = json.loads(json.dumps(recipe))
    return stored


def digest_of(source: Image.Image | Path | None) -> str | None:
    if source is None:
        return None
    data = source.read_bytes() if isinstance(source, Path) else source.tobytes()
    return hashlib.sha256(data).hexdigest()[:12]


def _sampling_of_one(checked: CheckedRequest, seed: int) -> SamplingConfig:
    """The settings that draw this picture alone, with the model's defaults written out."""
    settled: dict[str, Any] = {"steps": checked.steps, "guidance": checked.guidance}
    if checked.init_image:
        settled["strength"] = checked.init_image.strength
    if checked.request.mask is None:  # With a mask, the two sides are limits rather than the size.
        settled |= {"width": checked.layout.width, "height": checked.layout.height}
    return replace(checked.request.sampling, seed=seed, count=1, batch_size=1, **settled)


def _lettering_record(lettering: Lettering) -> dict[str, Any]:
    """The fonts are local paths, and have records of their own."""
    record = asdict(replace(lettering, trace=False)) | {"font": None}
    del record["fonts"]
    for name in ("text_colour", "always"):
        if not record[name]:
            del record[name]
    return record


def _font_record(font: Path) -> FontRecord:
    return {"name": font.name, "digest": digest_of(font)}


def _concept_record(concept: Concept) -> ConceptRecord:
    like = concept.settings.get("like")
    return {"name": concept.name, "digest": concept.digest, "strength": concept.strength, "like": like}


def _scheduler_record(scheduler: SchedulerFacts) -> SchedulerRecord:
    return {
        "class": scheduler.class_name,
        "karras": scheduler.karras,
        "stochastic": scheduler.stochastic,
        "trailing": scheduler.trailing,
    }
