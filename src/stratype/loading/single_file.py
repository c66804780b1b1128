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
from stratype.errors import StratypeError
from stratype.loading.default_configs import PADDING, released_configs, released_scheduler
from stratype.loading.folders import ModelFolder, check_inputs, class_of, load_tokenizer, unsupported
from stratype.loading.prediction import EPSILON, VELOCITY, declared_prediction, with_prediction, with_zero_terminal_snr
from stratype.loading.settings import DEFAULT_MODEL
from stratype.loading.sources import open_repository
from stratype.loading.weights import Header, empty_model, fill

_UNET, _VAE = "model.diffusion_model.", "first_stage_model."
_ENCODERS = {
    "sd1": {"text_encoder": "cond_stage_model.transformer."},
    "sd2": {"text_encoder": "cond_stage_model.model."},
    "sdxl": {
        "text_encoder": "conditioner.embedders.0.transformer.",
        "text_encoder_2": "conditioner.embedders.1.model.",
    },
}
# What a file is, by a key that only its kind has. Relatives have a U-Net like ours, and strangers have none.
_RELATIVES = {
    r"^conditioner\.embedders\.0\.model\.": "the SDXL refiner",
    r"^edm_": "an EDM model, such as Playground 2.5 or CosXL",
    r"\.time_stack\.": "a video model",
    r"^embedder\.model\.visual\.": "an unCLIP model",
}
_STRANGERS = {
    r"^lora_|[._]lora[._]|^(unet|text_encoder):\d+:up$": "a LoRA, which goes after --lora",
    r"double_blocks\.0\.|single_transformer_blocks\.0\.": "a Flux model",
    r"joint_blocks\.0\.|^context_embedder\.": "an SD 3 model",
    r"clip_txt_mapper\.|effnet_mapper\.": "a Stable Cascade model",
    r"input_hint_block\.|^controlnet_": "a ControlNet",
    r"^decoder\.conv_in\.": "a VAE, which goes after --vae",
    r"^(em[bp]_params|emb2?|clip_[lg]|stratype)$": "a concept, which goes after --concept",
    r"^down_blocks\.0\.": "one part of a diffusers folder, which must be named as a whole",
}


class Checkpoint:
    """Made from the file's header alone. `template` stands in for the released model's configs and tokenizers."""

    def __init__(self, path: Path, template: ModelFolder | None, prediction: str | None) -> None:
        self.path, self.header, self.template = path, Header.read(path), template
        self.family = self._family()
        prediction = prediction or declared_prediction(path, self.header) or self._usual_prediction()
        self.configs = template.configs if template else released_configs(self.family, prediction)
        self._check_configs()
        scheduler = with_prediction(template.scheduler if template else released_scheduler(self.family), prediction)
        ends_in_noise = "ztsnr" in self.header.shapes and prediction == VELOCITY
        self.scheduler = with_zero_terminal_snr(scheduler) if ends_in_noise else scheduler
        profile = path.with_suffix(f".{PROFILE_FILE}")
        self.profile = Profile.read(profile) if profile.is_file() else Profile()

    def load(self, parts: Sequence[str], dtype: torch.dtype) -> dict[str, Any]:
        """The pipeline's arguments: the named models, and all else but the scheduler."""
        prefixes = {"unet": _UNET, "vae": _VAE} | _ENCODERS[self.family.name]
        for part in parts:
            if not any(key.startswith(prefixes[part]) for key in self.header.shapes):
                fix = "Name one with --vae." if part == "vae" else "Use the whole checkpoint."
                raise StratypeError(f"{self.path} holds no {part}. {fix}")
        loaded = self.template.load_accessories() if self.template else self._load_tokenizers()
        tensors = load_file(self.path)
        for part in parts:
            model, what = empty_model(class_of(part), self.configs[part]), f"The {part} in {self.path}"
            loaded[part] = fill(model, rename(tensors, prefixes[part], model, what), dtype, what)
        return loaded

    def _family(self) -> Family:
        name, shapes = str(self.path), self.header.shapes
        first = shapes.get(f"{_UNET}input_blocks.0.0.weight", ())
        projection = shapes.get(f"{_UNET}middle_block.1.proj_in.weight", ())
        if len(first) != 4 or not projection:
            raise unsupported(
                name, self.header.recognise(_STRANGERS) or "not a checkpoint with a Stable Diffusion U-Net"
            )
        if relative := self.header.recognise(_RELATIVES):
            raise unsupported(name, relative)
        check_inputs(name, first[1])
        if f"{_UNET}label_emb.0.0.weight" in shapes:
            return SDXL
        return SD2 if len(projection) == 2 else SD1

    def _usual_prediction(self) -> str:
        """For a checkpoint that does not say. SD 2 comes in both kinds, and the others hardly ever."""
        if re.search(r"v[-_ ]?pred", self.path.stem, re.IGNORECASE) or (self.family is SD2 and not self.template):
            raise StratypeError(
                f"{self.path} does not say whether it predicts noise or velocity, and a wrong guess would draw noise. "
                "Pass --prediction v_prediction (SD 2 at 768 pixels, and v-pred fine-tunes) or --prediction epsilon."
            )
        return str(self.template.scheduler.config.prediction_type) if self.template else EPSILON

    def _check_configs(self) -> None:
        if self.template and self.template.family is not self.family:
            raise StratypeError(
                f"{self.path} is an {self.family.title} model, and --config names an {self.template.family.title} one."
            )
        context = self.header.find(rf"^{_UNET}.*attn2\.to_k\.weight") or (0,)
        if context[-1] != (expected := self.configs["unet"].get("cross_attention_dim")):
            raise StratypeError(
                f"{self.path} reads text vectors of width {context[-1]}, not {expected}. "
                "Pass --config with a diffusers folder of the same architecture."
            )

    def _load_tokenizers(self) -> dict[str, Any]:
        advice = f"{self.path.name} needs its tokenizer. Pass --config with an {self.family.title} diffusers folder."
        source = open_repository(DEFAULT_MODEL, advice)
        paddings = PADDING[self.family.name]
        return {part: load_tokenizer(source, "tokenizer", pad_token=padding) for part, padding in paddings.items()}


def rename(tensors: dict[str, Tensor], prefix: str, model: Any, what: str) -> dict[str, Tensor]:
    """The tensors under `prefix`, from their original keys to those of `model`."""
    original = {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
    renamed: dict[str, Tensor]
    try:
        match type(model).__name__:
            case "UNet2DConditionModel":
                renamed = ldm.convert_ldm_unet_checkpoint(
                    {_UNET + key: original[key] for key in original}, model.config
                )
            case "AutoencoderKL":
                renamed = ldm.convert_ldm_vae_checkpoint(original, model.config)
            case "ControlNetModel":
                sizes = ldm.DIFFUSERS_TO_LDM_MAPPING["controlnet"]["addition_embed_type"]  # Its converter omits these.
                renamed = ldm.convert_controlnet_checkpoint(original, model.config)
                renamed |= {new: original[old] for new, old in sizes.items() if old in original}
            case _:
                renamed = _rename_text(original | ldm.convert_open_clip_checkpoint(model, original, prefix=""), model)
    except KeyError as error:
        raise StratypeError(f"{what} is incomplete, or of another architecture: it has no {error.args[0]}.") from error
    return renamed


def _rename_text(tensors: dict[str, Tensor], model: Any) -> dict[str, Tensor]:
    """Checkpoints and transformers' classes each come with and without the `text_model` level."""
    bare = {key.removeprefix("text_model."): tensor for key, tensor in tensors.items()}
    return {key: bare[name] for key in model.state_dict() if (name := key.removeprefix("text_model.")) in bare}
