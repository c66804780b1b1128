"""Reads the configs of FLUX.1 and FLUX.2 klein, from a folder or from a single file's header. Imports no torch."""

import re
from functools import cached_property
from pathlib import Path

from stratype.core.families import FLUX1, FLUX2_KLEIN, Family
from stratype.core.profile import Profile
from stratype.errors import StratypeError, option
from stratype.headers import Header
from stratype.loading.folders import PipelineFolder, StockClasses, unsupported
from stratype.loading.fp8 import check_not_quantised
from stratype.loading.single_file import profile_beside
from stratype.loading.sources import Config, Folder, open_repository

FLUX_CLASSES: dict[Family, StockClasses] = {
    FLUX1: {
        "transformer": ("diffusers", "FluxTransformer2DModel"),
        "vae": ("diffusers", "AutoencoderKL"),
        "text_encoder": ("transformers", "CLIPTextModel"),
        "text_encoder_2": ("transformers", "T5EncoderModel"),
    },
    FLUX2_KLEIN: {
        "transformer": ("diffusers", "Flux2Transformer2DModel"),
        "vae": ("diffusers", "AutoencoderKLFlux2"),
        "text_encoder": ("transformers", "Qwen3ForCausalLM"),
    },
}
FLUX_PIPELINES = {
    "FluxPipeline": FLUX1,
    "FluxImg2ImgPipeline": FLUX1,
    "FluxInpaintPipeline": FLUX1,
    "Flux2KleinPipeline": FLUX2_KLEIN,
    "Flux2KleinInpaintPipeline": FLUX2_KLEIN,
}

_OWNER = "black-forest-labs"
_KLEIN_SIZES = {7680: "4B", 12288: "9B"}
"""By the width of the text that the transformer reads."""
_RELEASED_KLEIN_NAME = re.compile(r"flux[-_. ]?2[-_. ]?klein[-_. ]?(base)?[-_. ]?[49]b(?![-_. ]?kv)", re.IGNORECASE)

_WHOLE_CHECKPOINT = "model.diffusion_model."
_OTHER_PREFIXES: dict[Family, dict[str, tuple[str, ...]]] = {
    FLUX1: {
        "vae": ("vae.",),
        "text_encoder": ("text_encoders.clip_l.transformer.",),
        "text_encoder_2": ("text_encoders.t5xxl.transformer.",),
    },
    FLUX2_KLEIN: {
        "vae": ("vae.",),
        "text_encoder": ("text_encoders.qwen3_4b.transformer.", "text_encoders.qwen3_8b.transformer."),
    },
}
"""Where ComfyUI keeps the other parts in an all-in-one checkpoint."""

_RELEASED_VAE = {"block_out_channels": (128, 256, 512, 512), "sample_size": 1024}
_RELEASED_SCHEDULER = {"num_train_timesteps": 1000}
"""With `_RELEASED_VAE`, all that a spec reads from those two configs. So a file is described without the Hub."""


class FluxFolder(PipelineFolder):
    def __init__(self, folder: Folder) -> None:
        super().__init__(folder)
        self.family = FLUX_PIPELINES[self.pipeline_name]
        classes = FLUX_CLASSES[self.family]
        self.configs = {part: self._config(part, classes) for part in classes}
        self._check_stock("scheduler", "diffusers", "FlowMatchEulerDiscreteScheduler")
        self.scheduler_config = folder.config("scheduler/scheduler_config.json")


class FluxFile:
    """A file in Black Forest Labs' key layout: the transformer alone, or an all-in-one checkpoint of ComfyUI's."""

    def __init__(self, path: Path, header: Header, family: Family, config_folder: FluxFolder | None) -> None:
        self.path = path
        self.header = header
        self.family = family
        self.profile: Profile = profile_beside(path)
        self._config_folder = config_folder
        check_not_quantised(path, header)

        self.prefixes = {"transformer": _transformer_prefix(header)}
        """The parts that the file holds, with how their keys begin."""
        for part, prefixes in _OTHER_PREFIXES[family].items():
            for prefix in prefixes:
                if any(key.startswith(prefix) for key in header.shapes):
                    self.prefixes[part] = prefix

        self.transformer_config = self._read_transformer_config()
        """As much of it as the tensors show."""
        if config_folder:
            self._check_fits(config_folder)
            self.configs = config_folder.configs | {"transformer": self.transformer_config}
            self.scheduler_config = config_folder.scheduler_config
            self.index = config_folder.index
        else:
            self.configs = {"transformer": self.transformer_config, "vae": _RELEASED_VAE}
            self.scheduler_config = _RELEASED_SCHEDULER
            self.index = {"is_distilled": "-base-" not in self._official_repository()}

    @cached_property
    def companion(self) -> FluxFolder:
        """The source of the tokenizers, the whole configs, and any part that the file lacks."""
        if self._config_folder:
            return self._config_folder
        advice = (
            f"{self.path.name} needs its configs, its tokenizers and any parts that it lacks. "
            f"Or pass {option('config')} with a {self.family.title} diffusers folder."
        )
        folder = FluxFolder(open_repository(self._official_repository(), advice))
        self._check_fits(folder)
        return folder

    def _read_transformer_config(self) -> Config:
        config: Config = {
            "num_layers": self._count("double_blocks"),
            "num_single_layers": self._count("single_blocks"),
            "guidance_embeds": self._has("guidance_in.in_layer.weight"),
            "in_channels": self._shape("img_in.weight")[-1],
            "out_channels": self._shape("final_layer.linear.weight")[0],
            "joint_attention_dim": self._shape("txt_in.weight")[-1],
        }
        if self.family is FLUX1:
            config["pooled_projection_dim"] = self._shape("vector_in.in_layer.weight")[-1]
        elif config["guidance_embeds"]:
            raise unsupported(str(self.path), "a FLUX.2 dev model")
        return config

    def _official_repository(self) -> str:
        if self.family is FLUX1:
            return f"{_OWNER}/FLUX.1-dev" if self.transformer_config["guidance_embeds"] else f"{_OWNER}/FLUX.1-schnell"
        size = _KLEIN_SIZES.get(self.transformer_config["joint_attention_dim"])
        if size is None:
            raise StratypeError(
                f"{self.path} is a FLUX.2 model of no released size. "
                f"Pass {option('config')} with a diffusers folder of the same architecture."
            )
        distilled = f"{_OWNER}/FLUX.2-klein-{size}"
        base = f"{_OWNER}/FLUX.2-klein-base-{size}"
        if not _RELEASED_KLEIN_NAME.match(self.path.stem):
            raise StratypeError(
                f"{self.path} does not say whether it is distilled, and a wrong guess would spoil its pictures. "
                f"Pass {option('config', distilled)} if it draws in 4 steps, or else {option('config', base)}."
            )
        return base if "base" in self.path.stem.lower() else distilled

    def _check_fits(self, folder: FluxFolder) -> None:
        """The number of blocks may differ, as it does in a pruned model."""
        fix = f"Pass {option('config')} with a diffusers folder of the same architecture."
        theirs = folder.configs["transformer"]
        if self.family is FLUX1 and self.transformer_config["guidance_embeds"] != bool(theirs.get("guidance_embeds")):
            kind = "dev" if self.transformer_config["guidance_embeds"] else "schnell"
            raise StratypeError(f"{self.path} is a FLUX.1 {kind} model, and {folder.folder.name} is not. {fix}")
        width = self.transformer_config["joint_attention_dim"]
        expected = theirs.get("joint_attention_dim")
        if width != expected:
            raise StratypeError(f"{self.path} reads text vectors of width {width}, not {expected}. {fix}")

    def _has(self, key: str) -> bool:
        return self.prefixes["transformer"] + key in self.header.shapes

    def _shape(self, key: str) -> tuple[int, ...]:
        shape = self.header.shapes.get(self.prefixes["transformer"] + key)
        if not shape:
            raise StratypeError(f"{self.path} is incomplete, or of another architecture: it has no {key}.")
        return shape

    def _count(self, blocks: str) -> int:
        start = f"{self.prefixes['transformer']}{blocks}."
        keys = [key.removeprefix(start) for key in self.header.shapes if key.startswith(start)]
        return len({key.partition(".")[0] for key in keys})


def flux_family_of(header: Header) -> Family | None:
    """`None` for any other file, such as Chroma or a ControlNet, which share some of Flux's keys."""
    prefix = _transformer_prefix(header)
    keys = {key.removeprefix(prefix) for key in header.shapes}
    if not keys >= {"double_blocks.0.img_attn.qkv.weight", "final_layer.linear.weight"}:
        return None
    if "single_stream_modulation.lin.weight" in keys:
        return FLUX2_KLEIN
    return FLUX1 if "vector_in.in_layer.weight" in keys else None


def is_official_flux(name: str) -> bool:
    return name.lower().startswith(f"{_OWNER}/flux")


def _transformer_prefix(header: Header) -> str:
    return _WHOLE_CHECKPOINT if any(key.startswith(_WHOLE_CHECKPOINT) for key in header.shapes) else ""
