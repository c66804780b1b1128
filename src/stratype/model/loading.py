"""Turns a model's name into a stock pipeline."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import diffusers
import torch

from stratype.model.families import Family, family_of
from stratype.model.layers import LayerMap
from stratype.model.model import PROFILES, Pipeline
from stratype.model.profile import PROFILE_FILE, Profile
from stratype.model.settings import DEFAULT_MODEL, MINI, Loading


@dataclass(frozen=True)
class Blueprint:
    family: Family
    widths: tuple[int, ...]
    layers: LayerMap
    size: int
    cell: int
    profile: Profile


@dataclass(frozen=True)
class Fingerprint:
    name: str
    hash: str
    portable: bool


@dataclass(frozen=True)
class Identity:
    model: Fingerprint
    vae: Fingerprint | None = None
    loras: tuple[tuple[Fingerprint, float], ...] = ()


def load_pipeline(model: str | Path | Loading = DEFAULT_MODEL, **options: Any) -> Pipeline:
    loading = dataclasses.replace(model if isinstance(model, Loading) else Loading(model=str(model)), **options)
    pipe = diffusers.DiffusionPipeline.from_pretrained(_folder(loading), use_safetensors=True)
    for part in pipe.components.values():
        if isinstance(part, torch.nn.Module):
            part.requires_grad_(False)
    PROFILES[pipe.unet] = describe(loading).profile
    return pipe.to(loading.device or "cpu")


def describe(loading: Loading) -> Blueprint:
    folder = _folder(loading)
    configs = {path.parent.name: json.loads(path.read_bytes()) for path in sorted(folder.glob("*/config.json"))}
    profile = Profile.read(folder / PROFILE_FILE) if (folder / PROFILE_FILE).is_file() else Profile()
    with torch.device("meta"):
        unet = diffusers.UNet2DConditionModel.from_config(configs["unet"])
    widths = tuple(config["hidden_size"] for name, config in configs.items() if name.startswith("text_encoder"))
    cell = 2 ** (len(configs["vae"]["block_out_channels"]) - 1)
    layers = LayerMap(unet, profile.groups)
    return Blueprint(family_of(unet.config), widths, layers, unet.config.sample_size * cell, cell, profile)


def _folder(loading: Loading) -> Path:
    return Path(__file__).with_name(MINI) if loading.model == MINI else Path(loading.model)
