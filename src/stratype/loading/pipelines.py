"""Turns a model's name into a stock pipeline, or into a description of one that costs no weights."""

import dataclasses
import logging
import weakref
from pathlib import Path
from typing import Any

import diffusers
import torch

from stratype.backends.origins import Origin, remember_origin
from stratype.backends.protocols import Pipeline
from stratype.backends.unet.backbone import UNetBackbone
from stratype.backends.unet.spec import unet_spec
from stratype.core.devices import choose_device, choose_dtype
from stratype.core.families import SDXL
from stratype.core.spec import ModelSpec
from stratype.errors import StratypeError
from stratype.loading.addons import load_vae
from stratype.loading.folders import ModelFolder, class_of
from stratype.loading.identity import identify
from stratype.loading.loras import Lora
from stratype.loading.prediction import check_prediction, with_prediction
from stratype.loading.settings import DEFAULT_MODEL, LoadConfig
from stratype.loading.single_file import Checkpoint
from stratype.loading.sources import Folder, locate, locate_model
from stratype.loading.weights import empty_model, quiet_libraries

logger = logging.getLogger(__name__)

LOADINGS: weakref.WeakKeyDictionary[Any, LoadConfig] = weakref.WeakKeyDictionary()
"""How each U-Net was loaded, so that another process can load the same."""


@quiet_libraries()
def describe(loading: LoadConfig) -> ModelSpec:
    """Reads or downloads configs and headers only."""
    return _spec(_open(loading), loading.model)


@quiet_libraries()
def load_pipeline(model: str | Path | LoadConfig = DEFAULT_MODEL, **options: Any) -> Pipeline:
    """A frozen, stock text-to-image pipeline. `options` are the other fields of `LoadConfig`."""
    if not isinstance(model, LoadConfig):
        model = LoadConfig(model=str(model.absolute() if isinstance(model, Path) else model))
    loading = dataclasses.replace(model, **options)
    device = choose_device(loading.device)
    dtype = choose_dtype(loading.dtype, device)
    loras = [Lora.open(lora) for lora in loading.loras]
    origin = _open(loading)
    spec = _spec(origin, loading.model)
    if loras:
        _check_loras(loras, origin, spec)
    if loading.compile:
        _check_compiler(device)

    precision = str(dtype).removeprefix("torch.")
    logger.info("Loading %s (%s) on %s in %s.", loading.model, origin.family.title, device, precision)
    pipe = _assemble(origin, loading, dtype).to("cpu" if loading.offload else device)
    for lora in loras:
        lora.merge_into({part: getattr(pipe, part) for part in _lora_parts(origin)})
    for part in pipe.components.values():
        if isinstance(part, torch.nn.Module):
            part.eval().requires_grad_(False)
    # The identity is taken now, since the files may later move or change.
    remember_origin(pipe.unet, Origin(origin.profile, identify(loading)))
    LOADINGS[pipe.unet] = loading

    if device.type == "cuda":  # The layout that tensor cores convolve in.
        pipe.unet.to(memory_format=torch.channels_last)
    if loading.offload:
        pipe.enable_model_cpu_offload(device=device)
    if isinstance(origin, Checkpoint) and not loading.prediction:
        check_prediction(UNetBackbone(pipe), loading.model)
    if loading.compile:  # After the check, whose shapes are not worth compiling for.
        pipe.unet.compile_repeated_blocks()
    return pipe


def _lora_parts(origin: ModelFolder | Checkpoint) -> list[str]:
    return [part for part in origin.configs if part != "vae"]


def _check_loras(loras: list[Lora], origin: ModelFolder | Checkpoint, spec: ModelSpec) -> None:
    """Refuse a LoRA that does not fit, before any of the model's weights are downloaded or read."""
    empty_parts = {part: empty_model(class_of(part), origin.configs[part]) for part in _lora_parts(origin)}
    for lora in loras:
        lora.check(spec.family, spec.widths)
        lora.place(empty_parts)


def _check_compiler(device: torch.device) -> None:
    """PyTorch looks for its compilers only at the first call, so we compile and call something small."""
    try:
        torch.compile(lambda values: values.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:  # Each backend fails in its own way.
        cause = str(error).strip().partition("\n")[0][:300]
        needs = "Triton and a C compiler" if device.type == "cuda" else "a C++ compiler"
        raise StratypeError(
            f"PyTorch cannot compile for {device} here ({cause}). It needs {needs}. Or leave out --compile."
        ) from error


def _open(loading: LoadConfig) -> ModelFolder | Checkpoint:
    source = locate_model(loading.model)
    if isinstance(source, Folder):
        if loading.config:
            raise StratypeError(f"--config is for single-file checkpoints, and {loading.model} has its own configs.")
        return ModelFolder(source)
    template = locate(str(loading.config), "config folder") if loading.config else None
    if isinstance(template, Path):
        raise StratypeError(f"--config takes a diffusers folder or a Hub name, and {template} is a file.")
    return Checkpoint(source, ModelFolder(template) if template else None, loading.prediction)


def _spec(origin: ModelFolder | Checkpoint, name: str) -> ModelSpec:
    configs = origin.configs
    try:
        unet = empty_model(diffusers.UNet2DConditionModel, configs["unet"])
        widths = tuple(int(configs[part]["hidden_size"]) for part in configs if part.startswith("text_encoder"))
        cell = 2 ** (len(configs["vae"]["block_out_channels"]) - 1)
        int(unet.config.sample_size)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise StratypeError(f"The configs of {name} describe no model that diffusers can build ({error!r}).") from error
    try:
        return unet_spec(unet, origin.scheduler.config, widths, cell, Origin(origin.profile))
    except StratypeError as error:
        raise StratypeError(f"The layer groups of {name}, set in its profile, do not fit it. {error}") from error


def _assemble(origin: ModelFolder | Checkpoint, loading: LoadConfig, dtype: torch.dtype) -> Pipeline:
    parts = {"vae": load_vae(str(loading.vae), origin.configs["vae"], dtype)} if loading.vae else {}
    parts |= origin.load([part for part in origin.configs if part not in parts], dtype)
    parts["scheduler"] = (
        with_prediction(origin.scheduler, loading.prediction) if loading.prediction else origin.scheduler
    )
    if origin.family is SDXL:
        return diffusers.StableDiffusionXLPipeline(**parts)
    unguarded = {"safety_checker": None, "feature_extractor": None}
    return diffusers.StableDiffusionPipeline(**unguarded | parts, requires_safety_checker="safety_checker" in parts)


def for_learning(loading: LoadConfig) -> LoadConfig:
    """How to load a model only to learn. bfloat16 needs no loss scaling, so it is the default where the GPU has it."""
    device = choose_device(loading.device)
    native = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return dataclasses.replace(loading, dtype="bfloat16") if native and not loading.dtype else loading
