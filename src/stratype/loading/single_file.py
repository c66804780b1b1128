"""Reads a single-file checkpoint in the original key layout, as A1111, ComfyUI and kohya's scripts use them.

diffusers renames the tensors. Its `from_single_file` is not used: that takes configs from Hub repositories which may
be gone, guesses the prediction type, and reports a missing tensor only when the model first moves or runs.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from diffusers.loaders import single_file_utils as ldm
from safetensors.torch import load_file
from torch import Tensor

from stratype.core.families import SD1, SD2, SDXL, Family
from stratype.core.profile import PROFILE_FILE, Profile
from stratype.errors import StratypeError, option
from stratype.file_kinds import CHECKPOINT, OTHER_NETWORK, UNSUPPORTED_UNETS, kind_of
from stratype.headers import Header
from stratype.loading.default_configs import PAD_TOKENS, default_configs, default_scheduler
from stratype.loading.folders import ModelFolder, check_input_channels, class_of, load_tokenizer, unsupported
from stratype.loading.prediction import EPSILON, VELOCITY, with_prediction, with_zero_terminal_snr
from stratype.loading.prediction_metadata import declared_prediction
from stratype.loading.settings import DEFAULT_MODEL
from stratype.loading.sources import open_repository
from stratype.loading.weights import assign_weights, empty_model

_UNET = "model.diffusion_model."
_VAE = "first_stage_model."
_ENCODERS = {
    "sd1": {"text_encoder": "cond_stage_model.transformer."},
    "sd2": {"text_encoder": "cond_stage_model.model."},
    "sdxl": {
        "text_encoder": "conditioner.embedders.0.transformer.",
        "text_encoder_2": "conditioner.embedders.1.model.",
    },
}


class SingleFile:
    """Made from the file's header alone. `config_folder` replaces the default configs and tokenizers."""

    def __init__(self, path: Path, config_folder: ModelFolder | None, prediction: str | None) -> None:
        self.path = path
        self.header = Header.read(path)
        self.config_folder = config_folder
        self.family = self._family()

        prediction = prediction or declared_prediction(path, self.header) or self._default_prediction()
        self.configs = config_folder.configs if config_folder else default_configs(self.family, prediction)
        self._check_configs()
        scheduler = config_folder.scheduler if config_folder else default_scheduler(self.family)
        self.scheduler = with_prediction(scheduler, prediction)
        if "ztsnr" in self.header.shapes and prediction == VELOCITY:
            self.scheduler = with_zero_terminal_snr(self.scheduler)

        profile = path.with_suffix(f".{PROFILE_FILE}")
        self.profile = Profile.read(profile) if profile.is_file() else Profile()

    def load(self, parts: Sequence[str], dtype: torch.dtype) -> dict[str, Any]:
        """The pipeline's arguments: the named models, and the tokenizers."""
        prefixes = {"unet": _UNET, "vae": _VAE} | _ENCODERS[self.family.name]
        for part in parts:
            if not any(key.startswith(prefixes[part]) for key in self.header.shapes):
                fix = f"Name one with {option('vae')}." if part == "vae" else "Use the whole checkpoint."
                raise StratypeError(f"{self.path} holds no {part}. {fix}")
        loaded = self._load_tokenizers()
        tensors = load_file(self.path)
        for part in parts:
            what = f"The {part} in {self.path}"
            model = empty_model(class_of(part), self.configs[part])
            state = to_diffusers_keys(tensors, prefixes[part], model, what)
            loaded[part] = assign_weights(model, state, dtype, what)
        return loaded

    def _family(self) -> Family:
        name = str(self.path)
        shapes = self.header.shapes
        conv_in = shapes.get(f"{_UNET}input_blocks.0.0.weight", ())
        proj_in = shapes.get(f"{_UNET}middle_block.1.proj_in.weight", ())
        if len(conv_in) != 4 or not proj_in:
            kind = kind_of(shapes)
            if kind is None or kind in (CHECKPOINT, OTHER_NETWORK):
                raise unsupported(name, "not a checkpoint with a Stable Diffusion U-Net")
            raise unsupported(name, kind.describe())
        variant = kind_of(shapes, UNSUPPORTED_UNETS)
        if variant:
            raise unsupported(name, variant.title)
        check_input_channels(name, conv_in[1])
        if f"{_UNET}label_emb.0.0.weight" in shapes:
            return SDXL
        return SD2 if len(proj_in) == 2 else SD1  # SD 2's projection is linear, and SD 1's is a convolution.

    def _default_prediction(self) -> str:
        """For a checkpoint that does not say. SD 2 comes in both kinds, and the others nearly always predict noise."""
        named_as_velocity = re.search(r"v[-_ ]?pred", self.path.stem, re.IGNORECASE)
        if named_as_velocity or (self.family is SD2 and not self.config_folder):
            raise StratypeError(
                f"{self.path} does not say whether it predicts noise or velocity, and a wrong guess would draw noise. "
                f"Pass {option('prediction', VELOCITY)} (SD 2 at 768 pixels, and v-pred fine-tunes) "
                f"or {option('prediction', EPSILON)}."
            )
        return str(self.config_folder.scheduler.config.prediction_type) if self.config_folder else EPSILON

    def _check_configs(self) -> None:
        if self.config_folder and self.config_folder.family is not self.family:
            raise StratypeError(
                f"{self.path} is an {self.family.title} model, "
                f"and {option('config')} names an {self.config_folder.family.title} one."
            )
        to_k = self.header.find(rf"^{_UNET}.*attn2\.to_k\.weight")
        width = to_k[-1] if to_k else 0
        expected = self.configs["unet"].get("cross_attention_dim")
        if width != expected:
            raise StratypeError(
                f"{self.path} reads text vectors of width {width}, not {expected}. "
                f"Pass {option('config')} with a diffusers folder of the same architecture."
            )

    def _load_tokenizers(self) -> dict[str, Any]:
        if self.config_folder:
            return self.config_folder.load_tokenizers()
        advice = (
            f"{self.path.name} needs its tokenizer. "
            f"Pass {option('config')} with an {self.family.title} diffusers folder."
        )
        source = open_repository(DEFAULT_MODEL, advice)
        pad_tokens = PAD_TOKENS[self.family.name]
        return {part: load_tokenizer(source, "tokenizer", pad_token=token) for part, token in pad_tokens.items()}


def to_diffusers_keys(tensors: dict[str, Tensor], prefix: str, model: Any, what: str) -> dict[str, Tensor]:
    """The tensors under `prefix`, from their original keys to those of `model`."""
    original = {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
    renamed: dict[str, Tensor]
    try:
        match type(model).__name__:
            case "UNet2DConditionModel":
                prefixed = {_UNET + key: tensor for key, tensor in original.items()}
                renamed = ldm.convert_ldm_unet_checkpoint(prefixed, model.config)
            case "AutoencoderKL":
                renamed = ldm.convert_ldm_vae_checkpoint(original, model.config)
            case "ControlNetModel":
                renamed = ldm.convert_controlnet_checkpoint(original, model.config)
                # That converter leaves out SDXL's size embedding.
                for new, old in ldm.DIFFUSERS_TO_LDM_MAPPING["controlnet"]["addition_embed_type"].items():
                    if old in original:
                        renamed[new] = original[old]
            case _:
                from_open_clip = ldm.convert_open_clip_checkpoint(model, original, prefix="")
                renamed = _to_text_encoder_keys(original | from_open_clip, model)
    except KeyError as error:
        raise StratypeError(f"{what} is incomplete, or of another architecture: it has no {error.args[0]}.") from error
    return renamed


def _to_text_encoder_keys(tensors: dict[str, Tensor], model: torch.nn.Module) -> dict[str, Tensor]:
    """Checkpoints and transformers' classes each come with and without the `text_model` level."""
    bare = {key.removeprefix("text_model."): tensor for key, tensor in tensors.items()}
    renamed = {}
    for key in model.state_dict():
        bare_key = key.removeprefix("text_model.")
        if bare_key in bare:
            renamed[key] = bare[bare_key]
    return renamed
