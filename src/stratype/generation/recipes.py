"""A recipe: all that drew one picture, as JSON values that name no local path."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from stratype.generation.request import Request
from stratype.generation.scripts import AUTO, Script
from stratype.model.loading import identify
from stratype.model.model import Model
from stratype.model.settings import Loading

VERSION = 1

Recipe = Mapping[str, Any]


def write_recipe(request: Request, script: Script, seed: int, scheduler: Any) -> Recipe:
    concepts = [concept for concept in request.concepts if concept.name in script.mentions]
    recipe = {
        "version": VERSION,
        "prompt": script.prompt.source,
        "layers": [[selector, prompt.source] for selector, prompt in script.layers],
        "concepts": [
            {"name": own.name, "digest": own.digest, "strength": own.strength, "like": own.settings.get("like")}
            for own in concepts
        ],
        "text": None if not script.texts else list(script.texts) if script.texts_required else AUTO,
        "sampling": asdict(replace(request.sampling, seed=seed, count=1, batch_size=1)),
        "scheduler": {"class": type(scheduler).__name__, "karras": bool(scheduler.config.get("use_karras_sigmas"))},
        "image": digest_of(request.image),
        "mask": digest_of(request.mask),
    }
    if script.texts:
        font = request.lettering.font
        recipe["lettering"] = asdict(replace(request.lettering, font=None, trace=False))
        recipe["font"] = font and {"name": font.name, "digest": digest_of(font)}
        recipe["controlnet"] = request.controlnet and Path(request.controlnet).name
    return recipe


def record_weights(model: Model, loading: Loading) -> Recipe:
    """The recipe's `weights`, which only whoever loaded the model can know."""
    return {
        **asdict(identify(loading)),
        "prediction": loading.prediction,
        "hardware": hardware(model.device, model.unet.dtype),
    }


def hardware(device: torch.device, dtype: torch.dtype) -> str:
    return f"{str(dtype).removeprefix('torch.')} on {device.type}"


def digest_of(source: Image.Image | Path | None) -> str | None:
    if source is None:
        return None
    return hashlib.sha256(source.read_bytes() if isinstance(source, Path) else source.tobytes()).hexdigest()[:12]
