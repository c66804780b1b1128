"""Loads a VAE or a ControlNet that was published apart from its model: a Hub name, a folder or a single file."""

from pathlib import Path

import diffusers
import torch
from accelerate import init_empty_weights
from safetensors.torch import load_file
from torch import Tensor

from stratype.backends.protocols import Pipeline
from stratype.backends.unet.families import family_of
from stratype.backends.vae import vae_scale_factor
from stratype.errors import StratypeError
from stratype.headers import Header
from stratype.loading.original_keys import to_diffusers_keys
from stratype.loading.sources import Config, Folder, locate
from stratype.loading.weight_files import vae_part
from stratype.loading.weights import assign_weights, empty_model, load_pretrained, quiet_libraries

_OLD_ATTENTION_NAMES = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}


def load_vae(name: str, model_config: Config, dtype: torch.dtype) -> diffusers.AutoencoderKL:
    """A VAE for the same latents as the model's VAE, whose config is `model_config`."""
    source = locate(name, "VAE")
    what = f"The VAE {name}"
    is_flux2 = model_config.get("_class_name") == "AutoencoderKLFlux2"
    vae_class = diffusers.AutoencoderKLFlux2 if is_flux2 else diffusers.AutoencoderKL
    vae = empty_model(vae_class, model_config)
    if isinstance(source, Path):
        return assign_weights(vae, _read_vae_file(source, vae, what), dtype, what)
    part = vae_part(source)
    replacement = empty_model(vae_class, _config(source, part, vae_class.__name__))
    found = _describe_latents(replacement)
    expected = _describe_latents(vae)
    if found != expected:
        raise StratypeError(f"{what} is for another model: its latents have {found}, not {expected}.")
    return load_pretrained(vae_class, source, part, dtype)


def _read_vae_file(path: Path, vae: diffusers.AutoencoderKL, what: str) -> dict[str, Tensor]:
    """The file may have diffusers' keys, old or new, or the original ones, alone or inside a checkpoint."""
    header = Header.read(path)
    tensors = load_file(path)
    if header.find(r"^decoder\.up_blocks\."):
        return {_with_new_attention_name(key): tensor for key, tensor in tensors.items()}
    prefix = next((prefix for prefix in ("first_stage_model.", "vae.") if header.find(f"^{prefix}")), "")
    return to_diffusers_keys(tensors, prefix, vae, what)


def _with_new_attention_name(key: str) -> str:
    for old, new in _OLD_ATTENTION_NAMES.items():
        key = key.replace(f"attentions.0.{old}.", f"attentions.0.{new}.")
    return key


@quiet_libraries()
def load_controlnet(name: str | Path, pipe: Pipeline) -> diffusers.ControlNetModel:
    """A frozen ControlNet for `pipe`, on its device and in its precision. `name` may be a model that has one."""
    if not hasattr(pipe, "unet"):
        raise StratypeError("Stratype loads ControlNets for SD 1, SD 2 and SDXL only.")
    source = locate(str(name), "ControlNet")
    what = f"The ControlNet {name}"
    unet = pipe.unet
    if isinstance(source, Folder):
        part = "controlnet" if "controlnet/config.json" in source.files() else ""
        _check_width(what, _config(source, part, "ControlNetModel").get("cross_attention_dim"), unet)
        controlnet = load_pretrained(diffusers.ControlNetModel, source, part, unet.dtype)
    else:
        header = Header.read(source)
        if not header.find(r"input_hint_block\.|^controlnet_cond_embedding\."):
            raise StratypeError(f"{name} is not a ControlNet: it has no layers that read a control picture.")
        to_k = header.find(r"attn2\.to_k\.weight")
        if to_k:
            _check_width(what, to_k[-1], unet)
        with init_empty_weights():
            controlnet = diffusers.ControlNetModel.from_unet(unet, load_weights_from_unet=False)
        prefix = "control_model." if header.find("^control_model") else ""
        state = to_diffusers_keys(load_file(source), prefix, controlnet, what)
        assign_weights(controlnet, state, unet.dtype, what)
    return controlnet.requires_grad_(False).to(pipe._execution_device)


def _config(folder: Folder, part: str, class_name: str) -> Config:
    config = folder.config(Path(part, "config.json").as_posix())
    if config.get("_class_name") != class_name:
        raise StratypeError(f"{folder.name} holds a model of the class {config.get('_class_name')}, not {class_name}.")
    return config


def _describe_latents(vae: diffusers.AutoencoderKL) -> str:
    config = vae.config
    scale = f" and a scale of {config.scaling_factor}" if "scaling_factor" in config else ""
    return f"{config.latent_channels} channels, {vae_scale_factor(config)}-pixel cells{scale}"


def _check_width(what: str, width: int | None, unet: diffusers.UNet2DConditionModel) -> None:
    if width != unet.config.cross_attention_dim:
        raise StratypeError(
            f"{what} is for another family: it reads text vectors of width {width}, "
            f"and this {family_of(unet.config).title} model's have {unet.config.cross_attention_dim}."
        )
