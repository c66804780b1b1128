"""A recipe: all that drew one picture, as JSON values that name no local path."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from stratype.concepts.concept import Concept
from stratype.generation.request import Request
from stratype.generation.scripts import Script
from stratype.model.loading import LOADINGS, identity_of
from stratype.model.model import Model

VERSION = 2

Recipe = Mapping[str, Any]


def write_recipe(model: Model, request: Request, script: Script, seed: int, scheduler: Any) -> dict[str, Any]:
    """The request's mask must be the one that was read: white where the picture is redrawn."""
    concepts = [concept for concept in request.concepts if concept.name in script.mentions]
    recipe = {
        "version": VERSION,
        "family": model.family.name,
        "prompt": script.prompt.source,
        "layers": [[selector, prompt.source] for selector, prompt in script.layers],
        "concepts": [_concept_record(concept) for concept in concepts],
        "text": list(script.texts) or None,
        "text_inferred": not script.texts_required,
        "sampling": asdict(replace(request.sampling, seed=seed, count=1, batch_size=1)),
        "scheduler": _scheduler_record(scheduler),
        "image": digest_of(request.image),
        "mask": digest_of(request.mask),
    }
    if script.texts:
        font = request.lettering.font
        recipe["lettering"] = asdict(replace(request.lettering, font=None, trace=False))
        recipe["font"] = font and {"name": font.name, "digest": digest_of(font)}
        recipe["controlnet"] = request.controlnet and Path(request.controlnet).name
    if identity := identity_of(model.pipe):
        recipe["weights"] = {
            **asdict(identity),
            "prediction": LOADINGS[model.unet].prediction,
            "hardware": hardware(model.device, model.unet.dtype),
        }
    return recipe


def _concept_record(concept: Concept) -> Recipe:
    like = concept.settings.get("like")
    return {"name": concept.name, "digest": concept.digest, "strength": concept.strength, "like": like}


def _scheduler_record(scheduler: Any) -> Recipe:
    return {
        "class": type(scheduler).__name__,
        "karras": bool(scheduler.config.get("use_karras_sigmas")),
        "stochastic": scheduler.config.get("algorithm_type", "").startswith("sde"),
        "trailing": scheduler.config.get("timestep_spacing") == "trailing",
    }


def hardware(device: torch.device, dtype: torch.dtype) -> str:
    return f"{str(dtype).removeprefix('torch.')} on {device.type}"


def digest_of(source: Image.Image | Path | None) -> str | None:
    if source is None:
        return None
    return hashlib.sha256(source.read_bytes() if isinstance(source, Path) else source.tobytes()).hexdigest()[:12]
