"""Reads a model in the diffusers layout, from disk or from the Hub.

`model_index.json` names the code that should load each part. We check those names, and never import them.
"""

import inspect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

from stratype.backends.unet.families import family_of
from stratype.core.families import SDXL
from stratype.core.profile import PROFILE_FILE, Profile
from stratype.errors import StratypeError
from stratype.loading.sources import Config, Folder
from stratype.loading.weights import load_pretrained, weight_files

INDEX = "model_index.json"

_PIPELINES = re.compile(r"(StableDiffusion(XL)?(Img2Img|Inpaint)?|LatentConsistencyModel)Pipeline")
_CLASSES = {
    "unet": ("diffusers", "UNet2DConditionModel"),
    "vae": ("diffusers", "AutoencoderKL"),
    "text_encoder": ("transformers", "CLIPTextModel"),
    "text_encoder_2": ("transformers", "CLIPTextModelWithProjection"),
}
_BY_INPUT_CHANNELS = {5: "a depth model", 7: "an upscaler", 8: "an InstructPix2Pix model", 9: "an inpainting model"}


class ModelFolder:
    """Made from the configs alone. Weights are fetched by `load`."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.index = folder.config(INDEX)
        pipeline = self.index.get("_class_name")
        if not isinstance(pipeline, str):
            raise unsupported(folder.name, "a custom pipeline, whose code Stratype will not run")
        if not _PIPELINES.fullmatch(pipeline):
            raise unsupported(folder.name, f"a {pipeline.removesuffix('Pipeline')} model")
        if self._lists("text_encoder_2") and not self._lists("text_encoder"):
            raise unsupported(folder.name, "the SDXL refiner")
        self.configs = {part: self._config(part) for part in ("unet", "vae", "text_encoder")}
        self.family = family_of(self.configs["unet"])
        if self.family is SDXL:
            self.configs["text_encoder_2"] = self._config("text_encoder_2")
        check_input_channels(folder.name, self.configs["unet"].get("in_channels", 4))
        if self.configs["unet"].get("mid_block_type", "UNetMidBlock2DCrossAttn") != "UNetMidBlock2DCrossAttn":
            raise unsupported(folder.name, "a pruned model with no attention in its middle block")
        self.scheduler = self._scheduler()
        self.profile = Profile.read(folder.file(PROFILE_FILE)) if PROFILE_FILE in folder.files() else Profile()

    def load(self, parts: Sequence[str], dtype: torch.dtype) -> dict[str, Any]:
        """The pipeline's arguments: the named models, the tokenizers, and any safety checker."""
        has_checker = self.family is not SDXL and self._lists("safety_checker")
        if has_checker and not any(file.startswith("safety_checker/") for file in self.folder.files()):
            raise StratypeError(
                f"{self.folder.name} lists a safety checker, and has no safety_checker folder. "
                "Restore the folder, or take that entry out of model_index.json to run without one."
            )
        for part in [*parts, "safety_checker"] if has_checker else parts:
            weight_files(self.folder, part, dtype)  # Refuse before the first download, not after the third.
        loaded = self.load_tokenizers()
        loaded |= {part: load_pretrained(class_of(part), self.folder, part, dtype) for part in parts}
        if has_checker:
            checker = diffusers.pipelines.stable_diffusion.StableDiffusionSafetyChecker
            loaded["safety_checker"] = load_pretrained(checker, self.folder, "safety_checker", dtype)
            config = self.folder.config("feature_extractor/preprocessor_config.json")
            loaded["feature_extractor"] = transformers.CLIPImageProcessor.from_dict(config)
        return loaded

    def load_tokenizers(self) -> dict[str, Any]:
        """The pipeline's arguments for reading a prompt, which have no weights."""
        loaded = {"tokenizer": load_tokenizer(self.folder, "tokenizer")}
        if self.family is SDXL:
            loaded["tokenizer_2"] = load_tokenizer(self.folder, "tokenizer_2")
            loaded["force_zeros_for_empty_prompt"] = self.index.get("force_zeros_for_empty_prompt", True)
        return loaded

    def _lists(self, part: str) -> bool:
        return self.index.get(part) not in (None, [None, None])

    def _config(self, part: str) -> Config:
        named = self.index.get(part)
        if named != list(_CLASSES[part]):
            raise StratypeError(
                f"The {part} of {self.folder.name} is {named}, and Stratype loads only the stock {_CLASSES[part][1]}."
            )
        return self.folder.config(f"{part}/config.json")

    def _scheduler(self) -> diffusers.SchedulerMixin:
        match self.index.get("scheduler"):
            case ["diffusers", str(name)] if name.endswith("Scheduler") and hasattr(diffusers, name):
                scheduler_class = getattr(diffusers, name)
                if "beta_schedule" not in inspect.signature(scheduler_class).parameters:
                    raise unsupported(self.folder.name, f"a model with another noise process ({name})")
                config = self.folder.config("scheduler/scheduler_config.json")
                try:
                    return scheduler_class.from_config(config)
                except (NotImplementedError, TypeError, ValueError) as error:
                    raise StratypeError(f"The scheduler config of {self.folder.name} is wrong: {error}.") from error
            case named:
                raise StratypeError(f"The scheduler of {self.folder.name} is {named}, which is not one of diffusers'.")


def class_of(part: str) -> Any:
    library, name = _CLASSES[part]
    return getattr(diffusers if library == "diffusers" else transformers, name)


def load_tokenizer(folder: Folder, part: str, **options: str) -> transformers.CLIPTokenizer:
    files = folder.files_in(part)
    names = {Path(file).name for file in files}
    if "tokenizer.json" not in names and not names >= {"vocab.json", "merges.txt"}:
        raise folder.lacks(f"vocabulary for its {part}")  # transformers would carry on with an empty one.
    folder.fetch(file for file in files if file.endswith((".json", ".txt")))
    try:
        return transformers.CLIPTokenizer.from_pretrained(folder.path / part, **options)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise StratypeError(f"The {part} of {folder.name} cannot be read: {error}.") from error


def check_input_channels(name: str, channels: int) -> None:
    """Refuse a U-Net that needs a picture as well as a prompt."""
    if channels in _BY_INPUT_CHANNELS:
        raise unsupported(name, _BY_INPUT_CHANNELS[channels])


def unsupported(name: str, what: str) -> StratypeError:
    return StratypeError(f"{name} is {what}. Stratype loads SD 1, SD 2 and SDXL text-to-image models.")
