"""Builds the pipelines of SD 1, SD 2 and SDXL, from a diffusers folder or a single file."""

from pathlib import Path
from typing import Any

import diffusers
import torch
from torch import nn

from stratype.backends.origins import Origin
from stratype.backends.protocols import Pipeline
from stratype.backends.unet.spec import unet_spec
from stratype.backends.vae import vae_scale_factor
from stratype.core.families import SDXL
from stratype.core.spec import ModelSpec
from stratype.errors import StratypeError, option
from stratype.loading.components import load_vae
from stratype.loading.folders import ModelFolder, class_of
from stratype.loading.prediction import with_prediction
from stratype.loading.prediction_probe import check_prediction
from stratype.loading.settings import LoadConfig
from stratype.loading.single_file import SingleFile
from stratype.loading.sources import Folder, locate
from stratype.loading.weights import empty_model


class UNetLoader:
    """Implements `pipelines.Loader`, whose docstrings say what each method does."""

    denoiser_name = "unet"

    def __init__(self, source: Path | Folder, loading: LoadConfig) -> None:
        self._loading = loading
        self._files = _open_files(source, loading)
        self.spec = self._read_spec()

    def empty_lora_parts(self) -> dict[str, nn.Module]:
        configs = self._files.configs
        return {part: empty_model(class_of(part), configs[part]) for part in configs if part != "vae"}

    def load(self, dtype: torch.dtype) -> Pipeline:
        files = self._files
        components: dict[str, Any] = {"scheduler": files.scheduler}
        if self._loading.prediction:
            components["scheduler"] = with_prediction(files.scheduler, self._loading.prediction)
        if self._loading.vae:
            components["vae"] = load_vae(self._loading.vae, files.configs["vae"], dtype)
        remaining = [part for part in files.configs if part not in components]
        components |= files.load(remaining, dtype)

        if files.family is SDXL:
            return diffusers.StableDiffusionXLPipeline(**components)
        has_checker = "safety_checker" in components
        if not has_checker:
            components |= {"safety_checker": None, "feature_extractor": None}
        return diffusers.StableDiffusionPipeline(**components, requires_safety_checker=has_checker)

    def check_loaded(self, pipe: Pipeline) -> None:
        if isinstance(self._files, SingleFile) and not self._loading.prediction:
            check_prediction(pipe, self._loading.model)

    def _read_spec(self) -> ModelSpec:
        name = self._loading.model
        configs = self._files.configs
        try:
            unet = empty_model(diffusers.UNet2DConditionModel, configs["unet"])
            int(unet.config.sample_size)  # It must be one number, and diffusers also allows none or a pair.
            encoders = [part for part in configs if part.startswith("text_encoder")]
            widths = tuple(int(configs[part]["hidden_size"]) for part in encoders)
            scale_factor = vae_scale_factor(configs["vae"])
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise StratypeError(
                f"The configs of {name} describe no model that diffusers can build ({error!r})."
            ) from error
        try:
            return unet_spec(unet, self._files.scheduler.config, widths, scale_factor, Origin(self._files.profile))
        except StratypeError as error:
            raise StratypeError(f"The layer groups of {name}, set in its profile, do not fit it. {error}") from error


def _open_files(source: Path | Folder, loading: LoadConfig) -> ModelFolder | SingleFile:
    if isinstance(source, Folder):
        if loading.config:
            raise StratypeError(
                f"{option('config')} is for single-file checkpoints, and {loading.model} has its own configs."
            )
        return ModelFolder(source)
    if not loading.config:
        return SingleFile(source, None, loading.prediction)
    config_folder = locate(loading.config, "config folder")
    if isinstance(config_folder, Path):
        raise StratypeError(
            f"{option('config')} takes a diffusers folder or a Hub name, and {config_folder} is a file."
        )
    return SingleFile(source, ModelFolder(config_folder), loading.prediction)
