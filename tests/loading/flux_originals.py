"""Writes a narrowed Flux as Black Forest Labs and ComfyUI save theirs."""

import re

import torch

from stratype.loading.flux_names import original_layers
from tests.loading.originals import vae_tensors


def transformer_tensors(transformer):
    """Loading undoes this with diffusers' converter, which so checks the table of names too."""
    state = transformer.state_dict()
    tensors = {}
    for layer, pieces in original_layers(transformer).items():
        for kind in ("weight", "bias"):
            if f"{pieces[0].name}.{kind}" in state:
                key = re.sub(r"_norm\.weight$", "_norm.scale", f"{layer}.{kind}")
                tensors[key] = torch.cat([state[f"{name}.{kind}"][rows] for name, rows in pieces])
    return tensors


def autoencoder_tensors(vae):
    moved = {"quant_conv": "encoder.quant_conv", "post_quant_conv": "decoder.post_quant_conv"}
    tensors = {}
    for key, tensor in vae_tensors(vae).items():
        first, _, rest = key.partition(".")
        tensors[f"{moved.get(first, first)}.{rest}"] = tensor
    return tensors


def all_in_one_tensors(pipe):
    parts = {"model.diffusion_model": transformer_tensors(pipe.transformer), "vae": autoencoder_tensors(pipe.vae)}
    if "text_encoder_2" in pipe.components:
        clip = {
            "text_model." + key.removeprefix("text_model."): value
            for key, value in pipe.text_encoder.state_dict().items()
        }
        parts["text_encoders.clip_l"] = {"logit_scale": torch.ones(())}
        parts["text_encoders.clip_l.transformer"] = clip | {"text_projection.weight": torch.ones(2, 2)}
        parts["text_encoders.t5xxl.transformer"] = pipe.text_encoder_2.state_dict()
        del parts["text_encoders.t5xxl.transformer"]["encoder.embed_tokens.weight"]
    else:
        parts["text_encoders.qwen3_4b.transformer.model"] = pipe.text_encoder.model.state_dict()
    return {f"{prefix}.{key}": tensor for prefix, tensors in parts.items() for key, tensor in tensors.items()}
