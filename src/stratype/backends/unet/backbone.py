"""The `Backbone` for SD 1, SD 2 and SDXL, around any of their stock pipelines."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property, partial
from os import PathLike

import torch
from torch import Tensor

from stratype.backends.borrowing import exclusive
from stratype.backends.clip.encoding import ClipEncoders
from stratype.backends.origins import origin_of
from stratype.backends.pipelines import refuse_ip_adapter
from stratype.backends.protocols import Pipeline, PromptBatch, Sampler, SamplerOptions
from stratype.backends.unet import memory, tuning, weight_samples
from stratype.backends.unet.attention import capture_attention
from stratype.backends.unet.families import architecture_of
from stratype.backends.unet.kohya_lora import kohya_lora
from stratype.backends.unet.routing import routing, with_contexts
from stratype.backends.unet.sampler import UNetSampler
from stratype.backends.unet.schedulers import noise_level
from stratype.backends.unet.spec import unet_spec
from stratype.backends.unet.steering import steering
from stratype.backends.vae import upcast_if_needed
from stratype.concepts.lora_fit import ContextUpdate
from stratype.core.attention import AttentionByLayer, AttentionKind
from stratype.core.conditioning import ConceptVectors, Conditioning, EncodedPrompts
from stratype.core.layers import POOLED, Layer
from stratype.core.lora import TunedModules, TunedWeights
from stratype.core.noise import NoiseLevel
from stratype.core.prompts import Mention, Prompt
from stratype.core.step import StepHook
from stratype.errors import StratypeError
from stratype.training.memory import check_not_offloaded


class UNetBackbone:
    """Implements `ExportingBackbone` and the protocols that it extends, which say what each method does.

    It is cheap to make. It looks up the device and precision once, since diffusers walks every module to find them.
    """

    def __init__(self, pipe: Pipeline) -> None:
        _check_supported(pipe)
        self.pipe = pipe
        self.unet = pipe.unet
        architecture = architecture_of(pipe.unet.config)
        encoders = []
        for encoder, tokenizer in architecture.text_encoders.items():
            encoders.append((getattr(pipe, tokenizer), getattr(pipe, encoder)))
        self.clip = ClipEncoders(encoders, architecture.clip)
        self.spec = unet_spec(
            pipe.unet,
            pipe.scheduler.config,
            self.clip.widths,
            int(pipe.vae_scale_factor),
            origin_of(pipe.unet),
            pipe.tokenizer.get_added_vocab(),
        )

    @cached_property
    def device(self) -> torch.device:
        return torch.device(self.pipe._execution_device)

    @cached_property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.unet.dtype
        return dtype

    # Text

    def encode_prompts(self, prompts: Sequence[Prompt], vectors: ConceptVectors, clip_skip: int = 1) -> EncodedPrompts:
        return self.clip.encode(prompts, vectors, self.spec.layers.names, clip_skip, self.device, self.dtype)

    def embed_words(self, words: str) -> tuple[Tensor, ...]:
        return self.clip.embed_words(words, self.device)

    def token_positions(
        self, prompt: Prompt, vectors: ConceptVectors, target: str | Mention, preceded_by: str = ""
    ) -> list[int]:
        return self.clip.token_positions(prompt, vectors, target, preceded_by)

    def padded_length(self, prompts: Sequence[Prompt], vectors: ConceptVectors) -> int:
        return len(self.clip.tokenize(prompts, vectors)[prompts[0]][0])

    def vocabulary(self) -> list[Tensor]:
        return self.clip.vocabulary(self.device)

    def token_text(self, token: int) -> str:
        return str(self.pipe.tokenizer.decode(token))

    def lora_file(self, updates: Mapping[str, ContextUpdate], weights: TunedWeights) -> dict[str, Tensor]:
        return kohya_lora(self.unet, self.spec.layers, updates, weights)

    # Pictures

    @torch.no_grad()
    def encode_image(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        vae = self.pipe.vae
        with upcast_if_needed(vae):
            posterior = vae.encode(pixels.to(self.device, vae.dtype)).latent_dist
        scale = vae.config.scaling_factor
        return posterior.mean.float() * scale, posterior.std.float() * scale

    @torch.no_grad()
    def decode(self, latents: Tensor) -> Tensor:
        vae = self.pipe.vae
        with upcast_if_needed(vae):
            pixels: Tensor = vae.decode(latents.to(self.device, vae.dtype) / vae.config.scaling_factor).sample
        return pixels.float().clamp(-1, 1)

    # Denoising

    def noise_level(self, timesteps: Tensor) -> NoiseLevel:
        return noise_level(self.pipe.scheduler, timesteps)

    def predict(self, latents: Tensor, timesteps: Tensor, conditioning: Conditioning) -> Tensor:
        refuse_ip_adapter(self.unet)
        channels = self.unet.config.in_channels
        if latents.shape[1] != channels:
            raise StratypeError(f"This model's latents have {channels} channels, not {latents.shape[1]}.")
        contexts = conditioning.embeddings()
        kwargs: dict[str, object] = {"encoder_hidden_states": contexts["MID"]}
        if POOLED in contexts:
            crops = self._uncropped(latents) if conditioning.crops is None else conditioning.crops
            kwargs["added_cond_kwargs"] = {"time_ids": crops}
        with routing(self.unet, self.spec.layers), tuning.as_conditioned(self.unet, self.spec.layers, conditioning):
            prediction: Tensor = self.unet(latents.to(self.dtype), timesteps, **with_contexts(kwargs, contexts)).sample
        return prediction.float()

    def read_attention(
        self,
        latents: Tensor,
        timesteps: Tensor,
        conditioning: Conditioning,
        layers: Collection[Layer],
        kind: AttentionKind,
    ) -> AttentionByLayer:
        run = partial(self.predict, latents, timesteps, conditioning)
        return capture_attention(self.unet, run, (latents.shape[2], latents.shape[3]), layers, kind)

    def _uncropped(self, latents: Tensor) -> Tensor:
        """SDXL's `time_ids` for pictures that are whole, and of the latents' own size."""
        size = [side * self.spec.vae_scale_factor for side in latents.shape[2:]]
        return torch.tensor([[*size, 0, 0, *size]] * len(latents), dtype=torch.float32, device=latents.device)

    # Sampling

    @contextmanager
    def steering(self, batch: PromptBatch, hooks: Sequence[StepHook]) -> Iterator[dict[str, Tensor]]:
        with steering(self, self.pipe, batch, hooks) as run:
            run.warn_if_unguided = any(prompt.negative and prompt.negative.source for prompt in batch.prompts)
            yield run.marked_inputs()

    def sampler(self, options: SamplerOptions) -> Sampler:
        refuse_ip_adapter(self.unet)
        return UNetSampler(self.pipe, options, UNetBackbone)

    # Training

    def check_trainable(self) -> None:
        check_not_offloaded(hasattr(self.unet, "_hf_hook"))
        if self.spec.is_inpainting:
            raise StratypeError("This is an inpainting model. Learn on its base model; the concept will work on both.")
        refuse_ip_adapter(self.unet)

    @contextmanager
    def frozen(self, *, gradient_checkpointing: bool) -> Iterator[None]:
        with exclusive(self.unet), ExitStack() as undo:
            for part in (self.unet, *self.clip.models):
                for parameter in part.parameters():
                    if parameter.requires_grad:
                        undo.callback(parameter.requires_grad_, True)
                        parameter.requires_grad_(False)
            if gradient_checkpointing and not self.unet.is_gradient_checkpointing:
                undo.callback(self.unet.disable_gradient_checkpointing)
                self.unet.enable_gradient_checkpointing()
            yield

    def tunable_shapes(self, layers: Collection[Layer], modules: TunedModules) -> dict[str, tuple[int, ...]]:
        shapes = {}
        for layer in layers:
            for path, module in tuning.modules_of(self.unet, layer, modules).items():
                shapes[path] = tuning.weight_shape(module)
        return shapes

    def tuned(self, weights: TunedWeights) -> AbstractContextManager[None]:
        return tuning.ungated(self.unet, self.spec.layers, weights)

    def denoiser_parameters(self) -> dict[str, Tensor]:
        return dict(self.unet.named_parameters())

    @contextmanager
    def with_denoiser_parameters(self, parameters: Mapping[str, Tensor]) -> Iterator[None]:
        with ExitStack() as undo:
            for name, values in parameters.items():
                path, _, key = name.rpartition(".")
                slots = self.unet.get_submodule(path)._parameters  # `setattr` would refuse a tensor with a history.
                undo.callback(slots.__setitem__, key, slots[key])
                slots[key] = values.to(slots[key])
            yield

    def samples_that_fit(self, size: int) -> int:
        return memory.samples_that_fit(self.unet, self.clip, self.spec, size)

    def training_facts(self) -> Mapping[str, object]:
        freeu = [getattr(self.unet.up_blocks[0], factor, None) for factor in ("s1", "s2", "b1", "b2")]
        return {
            "VAE scaling factor": self.pipe.vae.config.scaling_factor,
            "text encoder activation": [encoder.config.hidden_act for encoder in self.clip.models],
            "padding token": [tokenizer.pad_token_id for tokenizer in self.clip.tokenizers],
            "FreeU setting": freeu if all(freeu) else None,
        }

    def sample_weights(self) -> dict[str, Tensor]:
        return weight_samples.sample_weights(self.pipe, self.clip)


def _check_supported(pipe: Pipeline) -> None:
    if isinstance(pipe, str | PathLike):
        raise StratypeError(f"Give a pipeline, such as stratype.load_pipeline({str(pipe)!r}), and not its name.")
    if any(getattr(pipe, part, None) is None for part in ("unet", "vae", "text_encoder", "tokenizer")):
        raise StratypeError(
            f"Stratype steers SD 1, SD 2 and SDXL base models, FLUX.1 and FLUX.2 klein, and not {type(pipe).__name__}."
        )
    if hasattr(pipe.unet, "_orig_mod") or pipe.unet._compiled_call_impl:
        raise StratypeError(
            "A U-Net compiled as a whole ignores the hooks that route prompts. "
            "Use unet.compile_repeated_blocks() instead of torch.compile."
        )
