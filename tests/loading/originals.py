"""Writes models and LoRAs under the keys of Stability AI's original code, as A1111 and kohya's scripts save them."""

import re

import torch
from safetensors.torch import save_file

_RESNET = {
    "norm1": "in_layers.0",
    "conv1": "in_layers.2",
    "time_emb_proj": "emb_layers.1",
    "norm2": "out_layers.0",
    "conv2": "out_layers.3",
    "conv_shortcut": "skip_connection",
}
_UNET = [
    (r"^time_embedding\.linear_(\d)", lambda m: f"time_embed.{2 * int(m[1]) - 2}"),
    (r"^add_embedding\.linear_(\d)", lambda m: f"label_emb.0.{2 * int(m[1]) - 2}"),
    (r"^conv_in", "input_blocks.0.0"),
    (r"^conv_norm_out", "out.0"),
    (r"^conv_out", "out.2"),
    (r"(resnets\.\d\.)(\w+)", lambda m: m[1] + _RESNET[m[2]]),
    (
        r"^down_blocks\.(\d)\.(resnets|attentions)\.(\d)",
        lambda m: f"input_blocks.{3 * int(m[1]) + int(m[3]) + 1}.{int(m[2] == 'attentions')}",
    ),
    (r"^down_blocks\.(\d)\.downsamplers\.0\.conv", lambda m: f"input_blocks.{3 * int(m[1]) + 3}.0.op"),
    (r"^mid_block\.resnets\.(\d)", lambda m: f"middle_block.{2 * int(m[1])}"),
    (r"^mid_block\.attentions\.0", "middle_block.1"),
    (
        r"^up_blocks\.(\d)\.(resnets|attentions)\.(\d)",
        lambda m: f"output_blocks.{3 * int(m[1]) + int(m[3])}.{int(m[2] == 'attentions')}",
    ),
    (r"^controlnet_cond_embedding\.conv_in", "input_hint_block.0"),
    (r"^controlnet_cond_embedding\.blocks\.(\d)", lambda m: f"input_hint_block.{2 * int(m[1]) + 2}"),
    (r"^controlnet_cond_embedding\.conv_out", "input_hint_block.14"),
    (r"^controlnet_down_blocks\.(\d+)", r"zero_convs.\1.0"),
    (r"^controlnet_mid_block", "middle_block_out.0"),
]
_VAE = [
    (r"conv_norm_out", "norm_out"),
    (r"conv_shortcut", "nin_shortcut"),
    (r"down_blocks", "down"),
    (r"up_blocks\.(\d)", lambda m: f"up.{3 - int(m[1])}"),
    (r"(down|up)samplers\.0", r"\1sample"),
    (r"mid_block\.resnets\.(\d)", lambda m: f"mid.block_{int(m[1]) + 1}"),
    (r"resnets", "block"),
    (r"mid_block\.attentions\.0", "mid.attn_1"),
    (r"group_norm", "norm"),
    (r"to_out\.0", "proj_out"),
    (r"to_([qkv])", r"\1"),
]
_OPEN_CLIP = [
    (r"^text_model\.", ""),
    (r"embeddings\.position_embedding\.weight", "positional_embedding"),
    (r"embeddings\.", ""),
    (r"final_layer_norm", "ln_final"),
    (r"encoder\.layers", "transformer.resblocks"),
    (r"layer_norm(\d)", r"ln_\1"),
    (r"self_attn", "attn"),
    (r"fc1", "c_fc"),
    (r"fc2", "c_proj"),
]


def save(tensors, path, metadata=None):
    save_file(
        {key: tensor.clone(memory_format=torch.contiguous_format) for key, tensor in tensors.items()}, path, metadata
    )
    return path


def checkpoint_tensors(pipe):
    parts = {"model.diffusion_model.": unet_tensors(pipe.unet), "first_stage_model.": vae_tensors(pipe.vae)}
    if hasattr(pipe, "text_encoder_2"):
        parts["conditioner.embedders.0.transformer."] = _clip_tensors(pipe.text_encoder)
        parts["conditioner.embedders.1.model."] = _open_clip_tensors(pipe.text_encoder_2)
    elif pipe.unet.config.use_linear_projection:
        parts["cond_stage_model.model."] = _open_clip_tensors(pipe.text_encoder)
    else:
        parts["cond_stage_model.transformer."] = _clip_tensors(pipe.text_encoder)
    tensors = {prefix + key: tensor for prefix, part in parts.items() for key, tensor in part.items()}
    return tensors | {"alphas_cumprod": pipe.scheduler.alphas_cumprod}


def unet_tensors(unet):
    """Serves a ControlNet too."""
    return {_unet_key(key, unet): tensor for key, tensor in unet.state_dict().items()}


def vae_tensors(vae):
    tensors = {_renamed(key, _VAE): tensor for key, tensor in vae.state_dict().items()}
    return {key: tensor[..., None, None] if tensor.ndim == 2 else tensor for key, tensor in tensors.items()}


def random_lora(pipe, seed=0, targets=r"(attn2\.to_[kv]|attn1\.to_out\.0|proj_in|ff\.net\.2|q_proj|out_proj|fc1)$"):
    """`(down, up, alpha)` for each `(part, layer)` that matches `targets`, at mixed ranks and alphas."""
    generator, lora = torch.Generator().manual_seed(seed), {}
    for part in ("unet", "text_encoder", "text_encoder_2"):
        for name, layer in getattr(pipe, part, torch.nn.Module()).named_modules():
            if re.search(targets, name) and isinstance(layer, torch.nn.Linear | torch.nn.Conv2d):
                rank, (rows, *columns) = 2 + len(lora) % 2, layer.weight.shape
                down = 0.2 * torch.randn(rank, *columns, generator=generator)
                up = 0.2 * torch.randn(rows, rank, *[1 for _ in columns[1:]], generator=generator)
                lora[part, name] = down, up, 1.0 + len(lora) % 3
    return lora


def kohya_tensors(lora, pipe):
    """kohya names the layers of SDXL's U-Net as the original code does, and the others as diffusers does."""
    xl, tensors = hasattr(pipe, "text_encoder_2"), {}
    for (part, name), (down, up, alpha) in lora.items():
        if part == "unet":
            name = "lora_unet." + (_unet_key(name, pipe.unet) if xl else name)
        else:
            number = "2" if part == "text_encoder_2" else "1" if xl else ""
            name = f"lora_te{number}.text_model.{name.removeprefix('text_model.')}"
        name = name.replace(".", "_")
        tensors |= {
            f"{name}.lora_down.weight": down,
            f"{name}.lora_up.weight": up,
            f"{name}.alpha": torch.tensor(alpha),
        }
    return tensors


def diffusers_tensors(lora):
    tensors = {}
    for (part, name), (down, up, alpha) in lora.items():
        tensors |= {f"{part}.{name}.lora_A.weight": down, f"{part}.{name}.lora_B.weight": up * alpha / len(down)}
    return tensors


def _renamed(key, rules):
    for pattern, replacement in rules:
        key = re.sub(pattern, replacement, key)
    return key


def _unet_key(key, unet):
    def upsampler(match):
        level = int(match[1])
        return f"output_blocks.{3 * level + 2}.{1 + hasattr(unet.up_blocks[level], 'attentions')}"

    return _renamed(key, [*_UNET, (r"^up_blocks\.(\d)\.upsamplers\.0", upsampler)])


def _clip_tensors(encoder):
    tensors = {f"text_model.{key}": tensor for key, tensor in encoder.state_dict().items()}
    return tensors | {"text_model.embeddings.position_ids": torch.arange(77)[None]}


def _open_clip_tensors(encoder):
    tensors = {_renamed(key, _OPEN_CLIP): tensor for key, tensor in encoder.state_dict().items()}
    for key in [key for key in tensors if ".q_proj." in key]:
        fused = [tensors.pop(key.replace("q_proj", f"{letter}_proj")) for letter in "qkv"]
        tensors[key.replace("q_proj.", "in_proj_")] = torch.cat(fused)
    projection = tensors.pop("text_projection.weight", torch.eye(encoder.config.hidden_size))
    return tensors | {"text_projection": projection.T, "logit_scale": torch.tensor(4.6)}
