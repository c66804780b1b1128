"""Renames tensors from the original authors' keys to diffusers', with diffusers' converters.

Its `from_single_file` is not used: that takes configs from Hub repositories which may be gone, guesses the prediction
type, ignores the scales of fp8 weights, and reports a missing tensor only when the model first moves or runs.
"""

import re
from typing import Any

import torch
from diffusers.loaders import single_file_utils as ldm
from torch import Tensor

from stratype.errors import StratypeError

_RELEASED_FUSED_ROWS = 7 * 3072
_FUSED_PARTS = {"attn.to_q": 1, "attn.to_k": 1, "attn.to_v": 1, "proj_mlp": 4}
"""What the first layer of FLUX.1's single-stream blocks computes, each in multiples of the model's width."""
_EMBEDDING_TABLES = {
    "T5EncoderModel": ("shared.weight", "encoder.embed_tokens.weight"),
    "Qwen3ForCausalLM": ("model.embed_tokens.weight", "lm_head.weight"),
}


def to_diffusers_keys(tensors: dict[str, Tensor], prefix: str, model: Any, what: str) -> dict[str, Tensor]:
    """The tensors under `prefix`, from their original keys to those of `model`."""
    original = {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
    del tensors  # Flux's converters copy many tensors, and free each original as they go.
    renamed: dict[str, Tensor]
    try:
        match type(model).__name__:
            case "UNet2DConditionModel":
                prefixed = {f"model.diffusion_model.{key}": tensor for key, tensor in original.items()}
                renamed = ldm.convert_ldm_unet_checkpoint(prefixed, model.config)
            case "FluxTransformer2DModel":
                renamed = _convert_flux1(original, model.inner_dim)
            case "Flux2Transformer2DModel":
                renamed = ldm.convert_flux2_transformer_checkpoint_to_diffusers(original)
            case "AutoencoderKL" | "AutoencoderKLFlux2":
                renamed = _convert_vae(original, model.config)
            case "ControlNetModel":
                renamed = ldm.convert_controlnet_checkpoint(original, model.config)
                # That converter leaves out SDXL's size embedding.
                for new, old in ldm.DIFFUSERS_TO_LDM_MAPPING["controlnet"]["addition_embed_type"].items():
                    if old in original:
                        renamed[new] = original[old]
            case "T5EncoderModel" | "Qwen3ForCausalLM" as name:
                renamed = _with_tied_tables(original, _EMBEDDING_TABLES[name])
            case _:
                from_open_clip = ldm.convert_open_clip_checkpoint(model, original, prefix="")
                renamed = _to_clip_keys(original | from_open_clip, model)
    except KeyError as error:
        raise StratypeError(f"{what} is incomplete, or of another architecture: it has no {error.args[0]}.") from error
    return renamed


def _convert_flux1(original: dict[str, Tensor], width: int) -> dict[str, Tensor]:
    """Keys that the converter does not know are passed on, so that the caller can name them."""
    split = {}
    for key in list(original):
        if re.search(r"\.(query|key)_norm\.weight$", key):  # ComfyUI has saved these under both names.
            original[key.removesuffix("weight") + "scale"] = original.pop(key)
        # The converter splits this layer at the released width only. So it gets a stand-in, and we split the layer.
        fused = re.fullmatch(r"single_blocks\.(\d+)\.linear1\.(weight|bias)", key)
        if fused and len(original[key]) == width * sum(_FUSED_PARTS.values()):
            pieces = original[key].split([width * multiple for multiple in _FUSED_PARTS.values()])
            for part, piece in zip(_FUSED_PARTS, pieces, strict=True):
                split[f"single_transformer_blocks.{fused[1]}.{part}.{fused[2]}"] = piece.clone()
        if fused:
            original[key] = torch.empty(_RELEASED_FUSED_ROWS, 0)
    renamed: dict[str, Tensor] = ldm.convert_flux_transformer_checkpoint_to_diffusers(original)
    return original | renamed | split


def _convert_vae(original: dict[str, Tensor], config: Any) -> dict[str, Tensor]:
    if any(key.startswith("decoder.up_blocks.") for key in original):
        return original
    renamed: dict[str, Tensor] = ldm.convert_ldm_vae_checkpoint(original, config)
    for key, tensor in original.items():  # The converter does not know these parts of FLUX.2's autoencoder.
        if key.startswith("bn."):
            renamed[key] = tensor
        elif key.startswith(("encoder.quant_conv.", "decoder.post_quant_conv.")):
            renamed[key.partition(".")[2]] = tensor
    return renamed


def _with_tied_tables(tensors: dict[str, Tensor], tables: tuple[str, ...]) -> dict[str, Tensor]:
    """A file may hold a table once that the model has twice. Only hidden states are read, never Qwen's head."""
    present = [tensors[key] for key in tables if key in tensors]
    return dict.fromkeys(tables, present[0]) | tensors if present else tensors


def _to_clip_keys(tensors: dict[str, Tensor], model: torch.nn.Module) -> dict[str, Tensor]:
    """Checkpoints and transformers' classes each come with and without the `text_model` level."""
    bare = {key.removeprefix("text_model."): tensor for key, tensor in tensors.items()}
    renamed = {}
    for key in model.state_dict():
        bare_key = key.removeprefix("text_model.")
        if bare_key in bare:
            renamed[key] = bare[bare_key]
    return renamed
