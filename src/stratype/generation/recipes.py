"""A recipe: all that drew one picture, as JSON values that name no local path."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from PIL import Image

from stratype.backends.protocols import SchedulerFacts
from stratype.concepts.concept import Concept
from stratype.core.backbone import Backbone
from stratype.core.devices import hardware
from stratype.generation.prompts import PicturePrompt
from stratype.generation.resolve import CheckedRequest
from stratype.generation.settings import SamplingConfig

VERSION = 2

Recipe = Mapping[str, Any]


def write_recipe(
    backbone: Backbone, checked: CheckedRequest, prompt: PicturePrompt, seed: int, scheduler: SchedulerFacts
) -> Recipe:
    request = checked.request
    inpainting = checked.init_image.inpainting if checked.init_image else None
    recipe = {
        "version": VERSION,
        "prompt": prompt.base.source,
        "layers": [[route.selector.source, route.prompt.source] for route in prompt.routes],
        "concepts": [_concept_record(concept) for concept in request.concepts if concept.name in prompt.mentions],
        "text": list(prompt.texts) or None,
        "text_inferred": not prompt.texts_required,
        "sampling": asdict(_sampling_of_one(checked, seed)),
        "scheduler": _scheduler_record(scheduler),
        "renormalises_emphasis": backbone.spec.renormalises_emphasis,
        "image": digest_of(request.image),
        "mask": digest_of(inpainting.mask) if inpainting else None,
    }
    if prompt.texts:
        font = request.lettering.font
        recipe["lettering"] = asdict(replace(request.lettering, font=None, trace=False))
        recipe["font"] = font and {"name": font.name, "digest": digest_of(font)}
        recipe["controlnet"] = request.controlnet and Path(request.controlnet).name
    if backbone.spec.identity:
        recipe["weights"] = {**asdict(backbone.spec.identity), "hardware": hardware(backbone.device, backbone.dtype)}
    return recipe


def _sampling_of_one(checked: CheckedRequest, seed: int) -> SamplingConfig:
    """The settings that draw this picture alone, with the model's defaults written out."""
    sampling = replace(checked.request.sampling, seed=seed, count=1, batch_size=1)
    sampling = replace(sampling, steps=checked.steps, guidance=checked.guidance)
    if checked.init_image:
        sampling = replace(sampling, strength=checked.init_image.strength)
    if checked.request.mask is None:  # With a mask, the two sides are limits rather than the size.
        sampling = replace(sampling, width=checked.layout.width, height=checked.layout.height)
    return sampling


def _concept_record(concept: Concept) -> Recipe:
    like = concept.settings.get("like")
    return {"name": concept.name, "digest": concept.digest, "strength": concept.strength, "like": like}


def _scheduler_record(scheduler: SchedulerFacts) -> Recipe:
    return {
        "class": scheduler.class_name,
        "karras": scheduler.karras,
        "stochastic": scheduler.stochastic,
        "trailing": scheduler.trailing,
    }


def digest_of(source: Image.Image | Path | None) -> str | None:
    if source is None:
        return None
    return hashlib.sha256(source.read_bytes() if isinstance(source, Path) else source.tobytes()).hexdigest()[:12]
