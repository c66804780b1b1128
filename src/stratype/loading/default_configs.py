"""The standard configs of SD 1, SD 2 and SDXL, which single files leave out. Default values are omitted."""

from typing import Any

from stratype.core.families import SD1, SD2, SDXL, Family
from stratype.loading.sources import Config

_END_OF_TEXT = "<|endoftext|>"
PAD_TOKENS = {
    "sd1": {"tokenizer": _END_OF_TEXT},
    "sd2": {"tokenizer": "!"},
    "sdxl": {"tokenizer": _END_OF_TEXT, "tokenizer_2": "!"},
}
"""All the tokenizers have one vocabulary, and differ only in what they pad with."""

_VAE = {
    "block_out_channels": (128, 256, 512, 512),
    "down_block_types": ("DownEncoderBlock2D",) * 4,
    "up_block_types": ("UpDecoderBlock2D",) * 4,
    "layers_per_block": 2,
}


def default_configs(family: Family, prediction: str) -> dict[str, Config]:
    if family is SD1:
        unet: Config = {"sample_size": 64, "cross_attention_dim": 768}
        return {"unet": unet, "vae": _VAE | {"sample_size": 512}, "text_encoder": _clip(768, 12, "quick_gelu")}
    if family is SD2:
        side = 96 if prediction == "v_prediction" else 64  # The 768-pixel models are the ones that predict velocity.
        unet = {
            "sample_size": side,
            "cross_attention_dim": 1024,
            "attention_head_dim": (5, 10, 20, 20),
            "use_linear_projection": True,
            "upcast_attention": True,
        }
        return {"unet": unet, "vae": _VAE | {"sample_size": 8 * side}, "text_encoder": _clip(1024, 23, "gelu")}
    unet = {
        "sample_size": 128,
        "cross_attention_dim": 2048,
        "block_out_channels": (320, 640, 1280),
        "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        "up_block_types": ("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        "attention_head_dim": (5, 10, 20),
        "transformer_layers_per_block": (1, 2, 10),
        "use_linear_projection": True,
        "addition_embed_type": "text_time",
        "addition_time_embed_dim": 256,
        "projection_class_embeddings_input_dim": 2816,
    }
    return {
        "unet": unet,
        "vae": _VAE | {"sample_size": 1024, "scaling_factor": 0.13025},
        "text_encoder": _clip(768, 12, "quick_gelu"),
        "text_encoder_2": _clip(1280, 32, "gelu"),
    }


def default_scheduler(family: Family) -> Any:
    """Its config keeps the keys that only other schedulers read, so that swapping one in gives sound pictures."""
    import diffusers  # The configs above are read without it.

    name = {"sd1": "PNDMScheduler", "sd2": "DDIMScheduler", "sdxl": "EulerDiscreteScheduler"}[family.name]
    betas = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}
    steps = {"steps_offset": 1, "skip_prk_steps": True, "set_alpha_to_one": False, "clip_sample": False}
    spacing = {"timestep_spacing": "leading"} if family is SDXL else {}
    return getattr(diffusers, name).from_config(betas | steps | spacing)


def _clip(width: int, depth: int, activation: str) -> Config:
    return {
        "hidden_size": width,
        "projection_dim": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": depth,
        "num_attention_heads": width // 64,
        "hidden_act": activation,
        "bos_token_id": 0,
        "pad_token_id": 1,
        "eos_token_id": 2,  # Not the true id: it is transformers' sign to pool at the largest one.
    }
