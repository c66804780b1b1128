"""A model that counts as full-size, and is still quick: the narrowed SD 1.5, with text of the real width."""

import diffusers
import transformers

from tests import architectures


def save_full_width(folder):
    pipe = architectures.build("sd15")
    text = {"hidden_size": 768, "intermediate_size": 8, "num_hidden_layers": 1}
    pipe.text_encoder = transformers.CLIPTextModel(
        transformers.CLIPTextConfig(**pipe.text_encoder.config.to_dict() | text)
    )
    pipe.unet = diffusers.UNet2DConditionModel.from_config(pipe.unet.config, cross_attention_dim=768)
    pipe.save_pretrained(folder)
    return folder
