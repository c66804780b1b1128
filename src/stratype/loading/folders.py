"""Reads the configs of a model in the diffusers layout, from disk or from the Hub. Imports no torch.

`model_index.json` names the code that should load each part. We check those names, and never import them.
"""

import inspect
import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any

from stratype.backends.unet.families import family_of
from stratype.core.families import SDXL
from stratype.core.profile import PROFILE_FILE, Profile
from stratype.errors import StratypeError
from stratype.loading.sources import Config, Folder

INDEX = "model_index.json"

StockClasses = Mapping[str, tuple[str, str]]
"""The library and the class of each part of a pipeline."""

UNET_CLASSES = {
    "unet": ("diffusers", "UNet2DConditionModel"),
    "vae": ("diffusers", "AutoencoderKL"),
    "text_encoder": ("transformers", "CLIPTextModel"),
    "text_encoder_2": ("transformers", "CLIPTextModelWithProjection"),
}

_UNET_PIPELINES = re.compile(r"(StableDiffusion(XL)?(Img2Img|Inpaint)?|LatentConsistencyModel)Pipeline")
_BY_INPUT_CHANNELS = {5: "a depth model", 7: "an upscaler", 8: "an InstructPix2Pix model", 9: "an inpainting model"}
_USUAL_SCHEDULERS = re.compile(r"(DDIM|DDPM|PNDM|LCM|Euler(Ancestral)?Discrete|(DPMSolver|UniPC)Multistep)Scheduler")
_USUAL_BETAS = ("linear", "scaled_linear", "squaredcos_cap_v2")


class PipelineFolder:
    """What the folders of all architectures have in common."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.pipeline_name = pipeline_name(folder)
        self.index = folder.config(INDEX)
        self.profile = Profile.read(folder.file(PROFILE_FILE)) if PROFILE_FILE in folder.files() else Profile()

    def lists(self, part: str) -> bool:
        return self.index.get(part) not in (None, [None, None])

    def _check_stock(self, part: str, library: str, class_name: str) -> None:
        named = self.index.get(part)
        if named != [library, class_name]:
            raise StratypeError(
                f"The {part} of {self.folder.name} is {named}, and Stratype loads only the stock {class_name}."
            )

    def _config(self, part: str, classes: StockClasses) -> Config:
        self._check_stock(part, *classes[part])
        return self.folder.config(f"{part}/config.json")


class ModelFolder(PipelineFolder):
    """The folder of an SD 1, SD 2 or SDXL model."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        if not _UNET_PIPELINES.fullmatch(self.pipeline_name):
            raise unsupported(folder.name, f"a {self.pipeline_name.removesuffix('Pipeline')} model")
        if self.lists("text_encoder_2") and not self.lists("text_encoder"):
            raise unsupported(folder.name, "the SDXL refiner")
        self.configs = {part: self._config(part, UNET_CLASSES) for part in ("unet", "vae", "text_encoder")}
        self.family = family_of(self.configs["unet"])
        if self.family is SDXL:
            self.configs["text_encoder_2"] = self._config("text_encoder_2", UNET_CLASSES)
        check_input_channels(folder.name, self.configs["unet"].get("in_channels", 4))
        if self.configs["unet"].get("mid_block_type", "UNetMidBlock2DCrossAttn") != "UNetMidBlock2DCrossAttn":
            raise unsupported(folder.name, "a pruned model with no attention in its middle block")

        self.scheduler_config = folder.config("scheduler/scheduler_config.json")
        if not self._has_usual_scheduler():
            self.scheduler()  # Only diffusers can tell whether this one will do.

    def scheduler(self) -> Any:
        """Builds it, which imports diffusers."""
        import diffusers

        name = self._scheduler_name()
        if not (name.endswith("Scheduler") and hasattr(diffusers, name)):
            named = self.index.get("scheduler")
            raise StratypeError(f"The scheduler of {self.folder.name} is {named}, which is not one of diffusers'.")
        scheduler_class = getattr(diffusers, name)
        if "beta_schedule" not in inspect.signature(scheduler_class).parameters:
            raise unsupported(self.folder.name, f"a model with another noise process ({name})")
        return build_scheduler(scheduler_class, self.scheduler_config, self.folder.name)

    def _scheduler_name(self) -> str:
        match self.index.get("scheduler"):
            case ["diffusers", str(name)]:
                return name
        return ""

    def _has_usual_scheduler(self) -> bool:
        has_usual_betas = self.scheduler_config.get("beta_schedule") in _USUAL_BETAS
        return has_usual_betas and _USUAL_SCHEDULERS.fullmatch(self._scheduler_name()) is not None


def pipeline_name(folder: Folder) -> str:
    name = folder.config(INDEX).get("_class_name")
    if not isinstance(name, str):
        raise unsupported(folder.name, "a custom pipeline, whose code Stratype will not run")
    return name


def build_scheduler(scheduler_class: Any, config: Config, model_name: str) -> Any:
    try:
        return scheduler_class.from_config(config)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise StratypeError(f"The scheduler config of {model_name} is wrong: {error}.") from error


def class_of(part: str, classes: StockClasses = UNET_CLASSES) -> Any:
    library, name = classes[part]
    return getattr(import_module(library), name)


def check_input_channels(name: str, channels: int) -> None:
    """Refuse a U-Net that needs a picture as well as a prompt."""
    if channels in _BY_INPUT_CHANNELS:
        raise unsupported(name, _BY_INPUT_CHANNELS[channels])


def unsupported(name: str, what: str) -> StratypeError:
    return StratypeError(
        f"{name} is {what}. Stratype loads SD 1, SD 2, SDXL, FLUX.1 and FLUX.2 klein text-to-image models."
    )
