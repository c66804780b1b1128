"""Loads a VAE or a ControlNet that was published apart from its model: a Hub name, a folder or a single file."""

import re
from pathlib import Path
from typing import Any

import diffusers
import torch
from accelerate import init_empty_weights
from safetensors.torch import load_file

from stratype.backends.protocols import Pipeline
from stratype.backends.unet.families import family_of
from stratype.errors import StratypeError
from stratype.loading.single_file import rename
from stratype.loading.sources import Config, Folder, locate
from stratype.loading.weights import Header, empty_model, fill, load_pretrained, quiet_libraries

_OLD_ATTENTION = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}


def vae_part(folder: Folder) -> str:
    """Where a folder keeps its VAE: a whole model's folder may be named for the sake of that part."""
    return "vae" if "vae/config.json" in folder.files() else ""


def load_vae(name: str, model_config: Config, dtype: torch.dtype) -> Any:
    """A VAE for the same latents as the model's own, whose config is `model_config`."""
    source, vae = locate(name, "VAE"), empty_model(diffusers.AutoencoderKL, model_config)
    if isinstance(source, Path):
        header, what = Header.read(source), f"The VAE {name}"
        tensors = load_file(source)
        if header.find(r"^decoder\.up_blocks\."):
            old = rf"(?<=attentions\.0\.)({'|'.join(_OLD_ATTENTION)})(?=\.)"
            tensors = {re.sub(old, lambda match: _OLD_ATTENTION[match[0]], key): tensors[key] for key in tensors}
        else:
            tensors = rename(tensors, "first_stage_model." if header.find("^first_stage_model") else "", vae, what)
        return fill(vae, tensors, dtype, what)
    part = vae_part(source)
    other = empty_model(diffusers.AutoencoderKL, _config(source, part, "AutoencoderKL"))
    if _latents(other) != _latents(vae):
        raise StratypeError(
            f"The VAE {name} is for another model: its latents have {_latents(other)}, not {_latents(vae)}."
        )
    return load_pretrained(diffusers.AutoencoderKL, source, part, dtype)


@quiet_libraries()
def load_controlnet(name: str | Path, pipe: Pipeline) -> Any:
    """A frozen `ControlNetModel` for `pipe`, on its device and in its precision."""
    source, unet = locate(str(name), "ControlNet"), pipe.unet
    what = f"The ControlNet {name}"
    if isinstance(source, Folder):
        _check_width(what, _config(source, "", "ControlNetModel").get("cross_attention_dim"), unet)
        controlnet = load_pretrained(diffusers.ControlNetModel, source, "", unet.dtype)
    else:
        header = Header.read(source)
        if not header.find(r"input_hint_block\.|^controlnet_cond_embedding\."):
            raise StratypeError(f"{name} is not a ControlNet: it has no layers that read a control picture.")
        if keys := header.find(r"attn2\.to_k\.weight"):
            _check_width(what, keys[-1], unet)
        with init_empty_weights():
            controlnet = diffusers.ControlNetModel.from_unet(unet, load_weights_from_unet=False)
        prefix = "control_model." if header.find("^control_model") else ""
        fill(controlnet, rename(load_file(source), prefix, controlnet, what), unet.dtype, what)
    return controlnet.requires_grad_(False).to(pipe._execution_device)


def _config(folder: Folder, part: str, kind: str) -> Config:
    config = folder.config(Path(part, "config.json").as_posix())
    if config.get("_class_name") != kind:
        raise StratypeError(f"{folder.name} holds a model of the class {config.get('_class_name')}, not {kind}.")
    return config


def _latents(vae: Any) -> str:
    cell = 2 ** (len(vae.config.block_out_channels) - 1)
    return f"{vae.config.latent_channels} channels, {cell}-pixel cells and a scale of {vae.config.scaling_factor}"


def _check_width(what: str, width: int | None, unet: Any) -> None:
    if width != unet.config.cross_attention_dim:
        raise StratypeError(
            f"{what} is for another family: it reads text vectors of width {width}, "
            f"and this {family_of(unet.config).title} model's have {unet.config.cross_attention_dim}."
        )
