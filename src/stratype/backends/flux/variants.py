"""What sets FLUX.1 and FLUX.2 klein apart, outside their transformers: their text, latents and pipelines."""

from typing import Any, NamedTuple, Protocol

import diffusers
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from stratype.backends.protocols import Pipeline, SamplerOptions
from stratype.backends.vae import upcast_if_needed

_MAX_TEXT_TOKENS = 512


class Encoding(NamedTuple):
    """Of one prompt, with a batch axis of one."""

    tokens: Tensor
    pooled: Tensor | None = None


class Variant(Protocol):
    parts: tuple[str, ...]
    """What a pipeline must have for us to encode its prompts."""

    def tokenizer(self, pipe: Pipeline) -> Any:
        """That of the tokens which the blocks read."""

    def as_tokenized(self, pipe: Pipeline, text: str) -> str:
        """The prompt within whatever the pipeline puts round it."""

    def encode(self, pipe: Pipeline, text: str, device: torch.device) -> Encoding: ...

    def latent_statistics(self, vae: Any, like: Tensor) -> tuple[Tensor | float, Tensor | float]:
        """The mean and the standard deviation that bring latents of this shape from the VAE's scale to the model's."""

    def pipeline_class(self, options: SamplerOptions) -> Any: ...

    def call_arguments(self, pipe: Pipeline, options: SamplerOptions, count: int) -> dict[str, Any]:
        """Those for the guidance, and for any picture that a run starts from."""


def text_length(variant: Variant, pipe: Pipeline) -> int:
    return int(min(_MAX_TEXT_TOKENS, variant.tokenizer(pipe).model_max_length))


class Flux1:
    parts: tuple[str, ...] = ("text_encoder", "tokenizer", "text_encoder_2", "tokenizer_2")

    def tokenizer(self, pipe: Pipeline) -> Any:
        return pipe.tokenizer_2

    def as_tokenized(self, pipe: Pipeline, text: str) -> str:
        return text

    def encode(self, pipe: Pipeline, text: str, device: torch.device) -> Encoding:
        length = text_length(self, pipe)
        tokens, pooled, _ = pipe.encode_prompt(text, prompt_2=None, device=device, max_sequence_length=length)
        return Encoding(tokens, pooled)

    def latent_statistics(self, vae: Any, like: Tensor) -> tuple[float, float]:
        return vae.config.shift_factor, 1 / vae.config.scaling_factor

    def pipeline_class(self, options: SamplerOptions) -> Any:
        if options.image is None:
            return diffusers.FluxPipeline
        return diffusers.FluxImg2ImgPipeline if options.mask is None else diffusers.FluxInpaintPipeline

    def call_arguments(self, pipe: Pipeline, options: SamplerOptions, count: int) -> dict[str, Any]:
        """Each picture brings its own copy of the image, which it encodes with its own generator."""
        true_cfg = (options.true_cfg or 1) if pipe.transformer.config.guidance_embeds else options.guidance
        arguments: dict[str, Any] = {"guidance_scale": options.guidance, "true_cfg_scale": true_cfg}
        if options.image is not None:
            arguments |= {"image": [options.image] * count, "strength": options.strength}
        if options.mask is not None:
            arguments["mask_image"] = [options.mask] * count
        return arguments


class Klein:
    parts: tuple[str, ...] = ("text_encoder", "tokenizer")

    def tokenizer(self, pipe: Pipeline) -> Any:
        return pipe.tokenizer

    def as_tokenized(self, pipe: Pipeline, text: str) -> str:
        messages = [{"role": "user", "content": text}]
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        return str(pipe.tokenizer.apply_chat_template(messages, **options))

    def encode(self, pipe: Pipeline, text: str, device: torch.device) -> Encoding:
        tokens, _ = pipe.encode_prompt(text, device=device, max_sequence_length=text_length(self, pipe))
        return Encoding(tokens)

    def latent_statistics(self, vae: Any, like: Tensor) -> tuple[Tensor, Tensor]:
        """Its batch norm has a value for each channel at each place in a 2 × 2 patch."""
        _, _, rows, columns = like.shape

        def tiled(values: Tensor) -> Tensor:
            return pixel_shuffle(values.to(like).view(1, -1, 1, 1), 2).tile(rows // 2, columns // 2)

        return tiled(vae.bn.running_mean), (tiled(vae.bn.running_var) + vae.config.batch_norm_eps).sqrt()

    def pipeline_class(self, options: SamplerOptions) -> Any:
        return diffusers.Flux2KleinPipeline if options.image is None else diffusers.Flux2KleinInpaintPipeline

    def call_arguments(self, pipe: Pipeline, options: SamplerOptions, count: int) -> dict[str, Any]:
        """diffusers has no img2img pipeline for klein, so that is inpainting with a mask of the whole picture.

        The image goes in as latents, since the pipeline would shrink one of more than a megapixel.
        """
        arguments: dict[str, Any] = {"guidance_scale": 1 if pipe.config.is_distilled else options.guidance}
        if options.image is not None:
            pixels = pipe.image_processor.preprocess(options.image, options.height, options.width)
            with torch.no_grad(), upcast_if_needed(pipe.vae):
                latents = pipe.vae.encode(pixels.to(pipe._execution_device, pipe.vae.dtype)).latent_dist.mean
            mask = options.mask or Image.new("L", options.image.size, 255)
            arguments |= {"image": pixel_unshuffle(latents, 2), "mask_image": mask, "strength": options.strength}
        return arguments
