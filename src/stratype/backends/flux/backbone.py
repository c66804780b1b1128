"""The `Backbone` for FLUX.1 and FLUX.2 klein, around any of their stock pipelines."""

import logging
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import diffusers
import torch
from torch import Tensor

from stratype.backends.flux.passes import PATCHES, Denoiser, Kwargs, without_compiled_wrapper
from stratype.backends.flux.sampler import FluxSampler
from stratype.backends.flux.spec import flux_spec
from stratype.backends.flux.steering import steering
from stratype.backends.flux.streams import Routing
from stratype.backends.flux.variants import Flux1, Klein, Variant, text_length
from stratype.backends.origins import origin_of
from stratype.backends.pipelines import refuse_ip_adapter
from stratype.backends.protocols import Pipeline, PromptBatch, Sampler, SamplerOptions
from stratype.backends.vae import upcast_if_needed
from stratype.concepts.fitting import cannot_learn
from stratype.core.attention import AttentionByLayer, AttentionKind
from stratype.core.conditioning import ConceptVectors, Conditioning, EncodedPrompts
from stratype.core.layers import Layer
from stratype.core.noise import NoiseLevel
from stratype.core.prompts import Mention, Prompt, Words
from stratype.core.step import StepHook
from stratype.errors import StratypeError

logger = logging.getLogger(__name__)


def is_flux(pipe: Pipeline) -> bool:
    return _variant_of(pipe) is not None


def _variant_of(pipe: Pipeline) -> Variant | None:
    """FLUX.2 dev has klein's transformer, but reads its prompts in another way."""
    transformer = without_compiled_wrapper(getattr(pipe, "transformer", None))
    if transformer is None:
        return None
    if isinstance(transformer, diffusers.FluxTransformer2DModel):
        return Flux1()
    is_klein = isinstance(transformer, diffusers.Flux2Transformer2DModel) and "is_distilled" in pipe.config
    return Klein() if is_klein else None


class FluxBackbone:
    """Implements `PipelineBackbone`, which says what each method does. It is cheap to make."""

    def __init__(self, pipe: Pipeline) -> None:
        self.pipe = pipe
        self._transformer = without_compiled_wrapper(pipe.transformer)
        variant = _variant_of(pipe)
        assert variant is not None, "`is_flux` comes first."
        self._variant = variant
        _check_supported(pipe, self._variant)
        origin = origin_of(self._transformer)
        configs = self._transformer.config, pipe.vae.config, pipe.scheduler.config, pipe.config
        self.spec = flux_spec(*configs, origin.profile, origin.identity)

    @cached_property
    def device(self) -> torch.device:
        return torch.device(self.pipe._execution_device)

    @cached_property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self._transformer.dtype
        return dtype

    # Text

    @torch.no_grad()
    def encode_prompts(self, prompts: Sequence[Prompt], vectors: ConceptVectors, clip_skip: int = 1) -> EncodedPrompts:
        """Each goes through the encoders alone, so that its company changes nothing."""
        distinct = list(dict.fromkeys(prompts))
        encodings = []
        for text in map(_text_of, distinct):
            self._warn_if_cut_off(text)
            encodings.append(self._variant.encode(self.pipe, text, self.device))
        tokens = torch.cat([encoding.tokens for encoding in encodings]).to(self.device, self.dtype)
        pooled = [encoding.pooled.to(tokens) for encoding in encodings if encoding.pooled is not None]
        rows = {prompt: dict.fromkeys(self.spec.layers.names, row) for row, prompt in enumerate(distinct)}
        return EncodedPrompts(tokens, torch.cat(pooled) if pooled else None, rows)

    def embed_words(self, words: str) -> tuple[Tensor, ...]:
        raise cannot_learn(self.spec.family.title)

    def token_text(self, token: int) -> str:
        return str(self.pipe.tokenizer.decode(token))

    def token_positions(
        self, prompt: Prompt, vectors: ConceptVectors, target: str | Mention, preceded_by: str = ""
    ) -> list[int]:
        assert isinstance(target, str), "These models have no concepts."
        text = _text_of(prompt)
        span = _span_of(target, preceded_by, text)
        if span is None:
            return []
        whole, offsets = self._tokenized(text)
        start, end = (edge + whole.rfind(text) for edge in span)
        read = offsets[: text_length(self._variant, self.pipe)]
        return [position for position, (left, right) in enumerate(read) if left < end and right > start]

    def padded_length(self, prompts: Sequence[Prompt], vectors: ConceptVectors) -> int:
        return text_length(self._variant, self.pipe)

    def _tokenized(self, text: str) -> tuple[str, list[tuple[int, int]]]:
        """All that is tokenized for a prompt, and the span of each token in it."""
        whole = self._variant.as_tokenized(self.pipe, text)
        tokens = self._variant.tokenizer(self.pipe)(whole, return_offsets_mapping=True, verbose=False)
        return whole, tokens.offset_mapping

    def _warn_if_cut_off(self, text: str) -> None:
        _, offsets = self._tokenized(text)
        length = text_length(self._variant, self.pipe)
        if len(offsets) > length:
            message = "The prompt %r has %d tokens, and this model reads only the first %d."
            logger.warning(message, f"{text[:40]}…", len(offsets), length)

    # Pictures

    @torch.no_grad()
    def encode_image(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        vae = self.pipe.vae
        with upcast_if_needed(vae):
            posterior = vae.encode(pixels.to(self.device, vae.dtype)).latent_dist
        latents = posterior.mean.float()
        mean, std = self._variant.latent_statistics(vae, latents)
        return (latents - mean) / std, posterior.std.float() / std

    @torch.no_grad()
    def decode(self, latents: Tensor) -> Tensor:
        vae = self.pipe.vae
        latents = latents.to(self.device, torch.float32)
        mean, std = self._variant.latent_statistics(vae, latents)
        with upcast_if_needed(vae):
            pixels: Tensor = vae.decode((latents * std + mean).to(vae.dtype)).sample
        return pixels.float().clamp(-1, 1)

    # Denoising

    def noise_level(self, timesteps: Tensor) -> NoiseLevel:
        sigma = timesteps.float().reshape(-1, 1, 1, 1) / self.spec.num_train_timesteps
        return NoiseLevel(1 - sigma, sigma, "flow")

    def predict(self, latents: Tensor, timesteps: Tensor, conditioning: Conditioning) -> Tensor:
        grid = latents.shape[2], latents.shape[3]
        kwargs = self._call_for(latents, timesteps, conditioning)
        packed = self._denoiser.predict(kwargs, Routing.of_conditioning(conditioning, self.spec), grid)
        return PATCHES.unpack(packed, grid).float()

    def read_attention(
        self,
        latents: Tensor,
        timesteps: Tensor,
        conditioning: Conditioning,
        layers: Collection[Layer],
        kind: AttentionKind,
    ) -> AttentionByLayer:
        grid = latents.shape[2], latents.shape[3]
        kwargs = self._call_for(latents, timesteps, conditioning)
        routing = Routing.of_conditioning(conditioning, self.spec)
        return self._denoiser.read_attention(kwargs, routing, grid, layers, kind)

    @property
    def _denoiser(self) -> Denoiser:
        return Denoiser(self._transformer, self.pipe.transformer)

    def _call_for(self, latents: Tensor, timesteps: Tensor, conditioning: Conditioning) -> Kwargs:
        """The arguments that a stock pipeline would give the transformer, at the model's default guidance."""
        count, _, rows, columns = latents.shape
        axes = len(self._transformer.config.axes_dims_rope)
        picture_ids = torch.zeros(rows * columns // 4, axes)
        picture_ids[:, 1:3] = torch.cartesian_prod(torch.arange(rows // 2), torch.arange(columns // 2))
        text_ids = torch.zeros(conditioning.encoded.embeddings.shape[1], axes)
        text_ids[:, 3:] = torch.arange(len(text_ids))[:, None]  # Only klein has an axis along the text.
        kwargs: dict[str, Any] = {
            "hidden_states": PATCHES.pack(latents).to(self.device, self.dtype),
            "timestep": timesteps.to(self.device, self.dtype).expand(count) / 1000,
            "img_ids": picture_ids.to(self.device),
            "txt_ids": text_ids.to(self.device),
        }
        if self._transformer.config.guidance_embeds:
            kwargs["guidance"] = torch.full([count], self.spec.guidance, device=self.device)
        return kwargs

    # Sampling

    @contextmanager
    def steering(self, batch: PromptBatch, hooks: Sequence[StepHook]) -> Iterator[dict[str, Tensor]]:
        with steering(self, self.pipe, batch, hooks) as run:
            yield run.marked_inputs()
            run.warn_if_negative_is_unread()

    def sampler(self, options: SamplerOptions) -> Sampler:
        refuse_ip_adapter(self._transformer)
        return FluxSampler(self, self._variant, options)


def _check_supported(pipe: Pipeline, variant: Variant) -> None:
    for part in (*variant.parts, "vae"):
        if getattr(pipe, part, None) is None:
            raise StratypeError(f"Stratype encodes the prompts and pictures itself, so load the pipeline's {part} too.")
    if "KV" in type(pipe).__name__ or pipe.transformer.is_cache_enabled:
        raise StratypeError(
            "A cache would carry one prompt's results into another's pass. "
            "Call pipe.transformer.disable_cache(), or use a pipeline without a KV cache."
        )


def _text_of(prompt: Prompt) -> str:
    """The prompt without its escapes. It was checked to have no other syntax."""
    return "".join(piece.text for piece in prompt.pieces if isinstance(piece, Words))


def _span_of(words: str, preceded_by: str, text: str) -> tuple[int, int] | None:
    """Where `words` follow `preceded_by` in `text`, or else last stand as whole words, in any case and spacing."""
    pattern = r"\s+".join(map(re.escape, words.split()))

    def fitness(match: re.Match[str]) -> tuple[bool, bool, int]:
        before = text[: match.start()]
        is_whole_words = not before[-1:].isalnum() and not text[match.end() :][:1].isalnum()
        return bool(preceded_by) and before.endswith(preceded_by[-40:]), is_whole_words, match.start()

    best = max(re.finditer(pattern, text, re.IGNORECASE), key=fitness, default=None)
    return best.span() if best else None
