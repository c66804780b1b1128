"""Builds the pipelines of SD 1, SD 2 and SDXL, from a diffusers folder or a single file."""

from collections.abc import Sequence
from typing import Any

import diffusers
import torch
import transformers
from safetensors.torch import load_file
from torch import nn

from stratype.backends.protocols import Pipeline
from stratype.core.families import SDXL
from stratype.errors import StratypeError, option
from stratype.loading.components import load_vae
from stratype.loading.default_configs import PAD_TOKENS, default_scheduler
from stratype.loading.folders import ModelFolder, class_of
from stratype.loading.original_keys import to_diffusers_keys
from stratype.loading.prediction import with_prediction, with_zero_terminal_snr
from stratype.loading.prediction_probe import check_prediction
from stratype.loading.settings import DEFAULT_MODEL, LoadConfig
from stratype.loading.single_file import SingleFile
from stratype.loading.sources import open_repository
from stratype.loading.weights import assign_weights, empty_model, load_parts, load_tokenizer


class UNetLoader:
    """Implements `pipelines.Loader`, whose docstrings say what each method does."""

    denoiser_name = "unet"

    def __init__(self, files: ModelFolder | SingleFile, loading: LoadConfig) -> None:
        self._loading = loading
        self._files = files

    def empty_part(self, part: str) -> nn.Module:
        model: nn.Module = empty_model(class_of(part), self._files.configs[part])
        return model

    def lora_parts(self) -> list[str]:
        return [part for part in self._files.configs if part != "vae"]

    def load(self, dtype: torch.dtype) -> Pipeline:
        files = self._files
        components: dict[str, Any] = {"scheduler": self._scheduler()}
        if self._loading.vae:
            components["vae"] = load_vae(self._loading.vae, files.configs["vae"], dtype)
        remaining = [part for part in files.configs if part not in components]
        if isinstance(files, SingleFile):
            components |= _load_single_file(files, remaining, dtype)
        else:
            components |= _load_folder(files, remaining, dtype)

        if files.family is SDXL:
            return diffusers.StableDiffusionXLPipeline(**components)
        has_checker = "safety_checker" in components
        if not has_checker:
            components |= {"safety_checker": None, "feature_extractor": None}
        return diffusers.StableDiffusionPipeline(**components, requires_safety_checker=has_checker)

    def check_loaded(self, pipe: Pipeline) -> None:
        if isinstance(self._files, SingleFile) and not self._loading.prediction:
            check_prediction(pipe, self._loading.model)

    def _scheduler(self) -> diffusers.SchedulerMixin:
        files = self._files
        if isinstance(files, ModelFolder):
            prediction = self._loading.prediction
            return with_prediction(files.scheduler(), prediction) if prediction else files.scheduler()
        scheduler = files.config_folder.scheduler() if files.config_folder else default_scheduler(files.family)
        scheduler = with_prediction(scheduler, files.prediction)
        return with_zero_terminal_snr(scheduler) if files.has_zero_terminal_snr else scheduler


def _load_folder(files: ModelFolder, parts: Sequence[str], dtype: torch.dtype) -> dict[str, Any]:
    """The pipeline's arguments: the named models, the tokenizers, and any safety checker."""
    folder = files.folder
    classes = {part: class_of(part) for part in parts}
    loaded = _folder_tokenizers(files)
    if files.family is not SDXL and files.lists("safety_checker"):
        if not any(file.startswith("safety_checker/") for file in folder.files()):
            raise StratypeError(
                f"{folder.name} lists a safety checker, and has no safety_checker folder. "
                "Restore the folder, or take that entry out of model_index.json to run without one."
            )
        classes["safety_checker"] = diffusers.pipelines.stable_diffusion.StableDiffusionSafetyChecker
        config = folder.config("feature_extractor/preprocessor_config.json")
        loaded["feature_extractor"] = transformers.CLIPImageProcessor.from_dict(config)
    return loaded | load_parts(classes, folder, dtype)


def _folder_tokenizers(files: ModelFolder) -> dict[str, Any]:
    """The pipeline's arguments for reading a prompt, which have no weights."""
    loaded = {"tokenizer": load_tokenizer(transformers.CLIPTokenizer, files.folder, "tokenizer")}
    if files.family is SDXL:
        loaded["tokenizer_2"] = load_tokenizer(transformers.CLIPTokenizer, files.folder, "tokenizer_2")
        loaded["force_zeros_for_empty_prompt"] = files.index.get("force_zeros_for_empty_prompt", True)
    return loaded


def _load_single_file(file: SingleFile, parts: Sequence[str], dtype: torch.dtype) -> dict[str, Any]:
    """The pipeline's arguments: the named models, and the tokenizers."""
    for part in parts:
        if not any(key.startswith(file.prefixes[part]) for key in file.header.shapes):
            fix = f"Name one with {option('vae')}." if part == "vae" else "Use the whole checkpoint."
            raise StratypeError(f"{file.path} holds no {part}. {fix}")
    loaded = _folder_tokenizers(file.config_folder) if file.config_folder else _default_tokenizers(file)
    tensors = load_file(file.path)
    for part in parts:
        what = f"The {part} in {file.path}"
        model = empty_model(class_of(part), file.configs[part])
        state = to_diffusers_keys(tensors, file.prefixes[part], model, what)
        loaded[part] = assign_weights(model, state, dtype, what)
    return loaded


def _default_tokenizers(file: SingleFile) -> dict[str, Any]:
    advice = (
        f"{file.path.name} needs its tokenizer. Pass {option('config')} with an {file.family.title} diffusers folder."
    )
    source = open_repository(DEFAULT_MODEL, advice)
    tokenizers = {}
    for part, token in PAD_TOKENS[file.family.name].items():
        tokenizers[part] = load_tokenizer(transformers.CLIPTokenizer, source, "tokenizer", pad_token=token)
    return tokenizers
