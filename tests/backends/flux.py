"""A trial backend on a tiny random FLUX.1, which shows that the protocols do not assume a U-Net.

It is not the product's support for Flux: it has no concepts, img2img, LoRAs or offloading.
"""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from unittest.mock import patch

import torch
from diffusers import AutoencoderKL, FlowMatchEulerDiscreteScheduler, FluxPipeline, FluxTransformer2DModel
from diffusers.models.embeddings import apply_rotary_emb
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from torch import Tensor
from torch.nn.functional import pixel_shuffle, pixel_unshuffle
from transformers import CLIPTextConfig, CLIPTextModel, PreTrainedTokenizerFast, T5Config, T5EncoderModel

from stratype.backends.protocols import Sample, SamplerOptions, SchedulerFacts
from stratype.backends.step_hooks import HookRunner, Packing
from stratype.backends.vae import upcast_if_needed, with_fallbacks
from stratype.core.attention import Attention
from stratype.core.conditioning import Conditioning, EncodedPrompts
from stratype.core.families import Family
from stratype.core.layers import POOLED, Layer, LayerMap
from stratype.core.noise import NoiseLevel
from stratype.core.profile import Profile
from stratype.core.prompts import EMPTY_PROMPT, LayeredPrompt
from stratype.core.spec import ModelSpec
from stratype.core.step import Step, progress_at

WORDS = ["<pad>", "</s>", "<unk>", "a", "red", "blue", "cat", "car", "sign", "that", "says", '"', "A", "GO"]
TEXT_TOKENS = 512


def build(*, distilled=True):
    """A stock pipeline with seeded random weights. With `distilled` it takes the guidance as an input, as dev does."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformer = FluxTransformer2DModel(
            num_layers=2,
            num_single_layers=2,
            num_attention_heads=2,
            attention_head_dim=16,
            axes_dims_rope=(4, 6, 6),
            joint_attention_dim=24,
            pooled_projection_dim=16,
            guidance_embeds=distilled,
        )
        for name, weight in transformer.named_parameters():
            if ".attn.norm_" in name:  # They all start as ones, which would hide the use of a wrong one.
                torch.nn.init.uniform_(weight, 0.5, 2)
        vae = AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            block_out_channels=[8] * 4,
            norm_num_groups=2,
            latent_channels=16,
            scaling_factor=0.3611,
            shift_factor=0.1159,
            use_quant_conv=False,
            use_post_quant_conv=False,
        )
        clip_sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        clip = CLIPTextModel(CLIPTextConfig(vocab_size=len(WORDS), bos_token_id=0, eos_token_id=1, **clip_sizes))
        t5 = T5EncoderModel(T5Config(vocab_size=len(WORDS), d_model=24, d_kv=8, d_ff=16, num_layers=1, num_heads=1))
    pipe = FluxPipeline(
        scheduler=FlowMatchEulerDiscreteScheduler(shift=3.0, use_dynamic_shifting=True),
        vae=vae.eval(),
        text_encoder=clip.eval(),
        tokenizer=_tokenizer(77),
        text_encoder_2=t5.eval(),
        tokenizer_2=_tokenizer(TEXT_TOKENS),
        transformer=transformer.eval(),
    )
    pipe.set_progress_bar_config(disable=True)
    return pipe


def _tokenizer(length):
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>", model_max_length=length)


class Patches(Packing):
    """Each 2 × 2 patch of the latents is one token."""

    def pack(self, latents):
        return pixel_unshuffle(latents, 2).flatten(2).mT.contiguous()

    def unpack(self, packed, grid):
        rows, columns = grid
        return pixel_shuffle(packed.mT.unflatten(2, (rows // 2, columns // 2)), 2)


PATCHES = Patches()


def flux_spec(pipe):
    layers = []
    for prefix, blocks in (("D", "transformer_blocks"), ("S", "single_transformer_blocks")):
        for index in range(len(getattr(pipe.transformer, blocks))):
            path = f"{blocks}.{index}"
            layers.append(Layer(f"{prefix}{index:02d}", f"block.{len(layers) + 1}", path, level=1, shows_layout=True))
    distilled = pipe.transformer.config.guidance_embeds
    return ModelSpec(
        family=Family("flux1", "FLUX.1", (768, 4096)),
        layers=LayerMap(layers, {"shape": "D01-S00", "coarse": "D00-D01"}, pooled=True),
        widths=(pipe.text_encoder.config.hidden_size, pipe.text_encoder_2.config.d_model),
        size=128,
        vae_scale_factor=pipe.vae_scale_factor,
        side_multiple=2 * pipe.vae_scale_factor,
        prediction_type="flow",
        num_train_timesteps=pipe.scheduler.config.num_train_timesteps,
        schedulers=("euler",),
        steps=28,
        guidance=3.5 if distilled else 1.0,
        shape_sweep=("S00", "D01-S00"),
        edge_controlnet=None,
        profile=Profile(),
        is_inpainting=False,
        has_distilled_guidance=distilled,
        reads_clip_tokens=False,
        renormalises_emphasis=False,
    )


class FluxBackbone:
    """Implements `PipelineBackbone`."""

    def __init__(self, pipe):
        self.pipe = pipe
        self.spec = flux_spec(pipe)
        self.device = pipe.device
        self.dtype = pipe.transformer.dtype

    @torch.no_grad()
    def encode_prompts(self, prompts, vectors, clip_skip=1):
        distinct = list(dict.fromkeys(prompts))
        embeddings, pooled, _ = self.pipe.encode_prompt([prompt.source for prompt in distinct])
        rows = {prompt: dict.fromkeys(self.spec.layers.names, row) for row, prompt in enumerate(distinct)}
        return EncodedPrompts(embeddings, pooled, rows)

    def embed_words(self, words):
        raise NotImplementedError("Only concepts need it.")

    def token_positions(self, prompt, vectors, target, preceded_by=""):
        start = prompt.source.index(preceded_by + target) + len(preceded_by)
        spans = self.pipe.tokenizer_2(prompt.source, return_offsets_mapping=True).offset_mapping
        return [index for index, (left, right) in enumerate(spans) if left < start + len(target) and right > start]

    def padded_length(self, prompts, vectors):
        return TEXT_TOKENS

    def token_text(self, token):
        return self.pipe.tokenizer.decode(token)

    @torch.no_grad()
    def encode_image(self, pixels):
        vae = self.pipe.vae
        with upcast_if_needed(vae):
            posterior = vae.encode(pixels).latent_dist
        scale = vae.config.scaling_factor
        return (posterior.mean.float() - vae.config.shift_factor) * scale, posterior.std.float() * scale

    @torch.no_grad()
    def decode(self, latents):
        vae = self.pipe.vae
        with upcast_if_needed(vae):
            pixels = vae.decode(latents / vae.config.scaling_factor + vae.config.shift_factor).sample
        return pixels.float().clamp(-1, 1)

    def noise_level(self, timesteps):
        sigma = timesteps.float().reshape(-1, 1, 1, 1) / self.spec.num_train_timesteps
        return NoiseLevel(1 - sigma, sigma, "flow")

    def predict(self, latents, timesteps, conditioning, guidance=None):
        """The batch is repeated for each distinct prompt. After a block, all take the picture of that block's."""
        transformer = self.pipe.transformer
        count, _, rows, columns = latents.shape
        streams, rows_of = self._streams(conditioning)
        copies = len(streams)
        texts = [conditioning.encoded.at(self.spec.layers.names[0], prompts) for prompts in streams]
        pooled = conditioning.encoded.at(POOLED, conditioning.prompts[POOLED])
        scales = torch.full([count * copies], self.spec.guidance if guidance is None else guidance)

        def share_picture(chosen, _block, _args, output):
            text, picture = output
            return text, picture[chosen].repeat(copies, 1, 1)

        with ExitStack() as undo:
            for layer, chosen in rows_of.items():
                block = transformer.get_submodule(layer.path)
                undo.enter_context(block.register_forward_hook(partial(share_picture, chosen)))
            packed = transformer(
                hidden_states=PATCHES.pack(latents).to(self.dtype).repeat(copies, 1, 1),
                timestep=timesteps.expand(count).to(self.dtype).repeat(copies) / 1000,
                guidance=scales if self.spec.has_distilled_guidance else None,
                pooled_projections=pooled.repeat(copies, 1),
                encoder_hidden_states=torch.cat(texts),
                txt_ids=torch.zeros(TEXT_TOKENS, 3, dtype=self.dtype),
                img_ids=self.pipe._prepare_latent_image_ids(count, rows // 2, columns // 2, self.device, self.dtype),
            ).sample
        return PATCHES.unpack(packed[:count].float(), (rows, columns))

    def _streams(self, conditioning):
        """The distinct batches of prompts, and for each block, the rows of the repeated batch that hold its own."""
        batches = {layer: tuple(conditioning.prompts[layer.name]) for layer in self.spec.layers.blocks}
        streams = list(dict.fromkeys(batches.values()))
        rows_of = {}
        for layer, prompts in batches.items():
            first = streams.index(prompts) * len(prompts)
            rows_of[layer] = slice(first, first + len(prompts))
        return streams, rows_of

    def read_attention(self, latents, timesteps, conditioning, layers, kind, guidance=None):
        _, rows_of = self._streams(conditioning)
        attention = {}

        def capture(layer, module, _args, kwargs):
            queries, keys = (states[rows_of[layer]] for states in _queries_and_keys(module, **kwargs))
            queries = queries[:, :, TEXT_TOKENS:].unflatten(2, layer.grid(latents.shape[2:]))
            text_keys = keys[:, :, :TEXT_TOKENS]
            picture_keys = keys[:, :, TEXT_TOKENS:]
            ordered_keys = (picture_keys, text_keys) if kind == "self" else (text_keys, picture_keys)
            attention[layer] = list(map(Attention, queries, *ordered_keys))
            if len(attention) == len(layers):
                raise _AllCaptured

        with ExitStack() as undo:
            for layer in layers:
                module = self.pipe.transformer.get_submodule(layer.path).attn
                undo.enter_context(module.register_forward_pre_hook(partial(capture, layer), with_kwargs=True))
            try:
                self.predict(latents, timesteps, conditioning, guidance)
            except _AllCaptured:
                return attention

    @contextmanager
    def steering(self, batch, hooks):
        run = Steering(self, batch, hooks)
        with (
            with_fallbacks(self.pipe.vae),
            run.hooks.attached(self.pipe.scheduler),
            patch.object(self.pipe.transformer, "forward", run.forward),
        ):
            yield dict(run.inputs)

    def sampler(self, options):
        return FluxSampler(self, options)


class _AllCaptured(Exception):
    """Abandons the transformer's pass."""


def _queries_and_keys(module, hidden_states, image_rotary_emb, encoder_hidden_states=None):
    """Each is `[batch, heads, tokens, width]` with the text first, after the norm and the rotation."""
    results = []
    for letter in "qk":
        sources = [(hidden_states, f"to_{letter}", f"norm_{letter}")]
        if encoder_hidden_states is not None:  # A double block has other weights for the text.
            sources.insert(0, (encoder_hidden_states, f"add_{letter}_proj", f"norm_added_{letter}"))
        parts = []
        for states, projection, norm in sources:
            heads = getattr(module, projection)(states).unflatten(-1, (module.heads, -1))
            parts.append(getattr(module, norm)(heads))
        rotated = apply_rotary_emb(torch.cat(parts, dim=1), image_rotary_emb, sequence_dim=1)
        results.append(rotated.transpose(1, 2).float())
    return results


@dataclass(frozen=True)
class FluxStep(Step):
    backbone: FluxBackbone
    sample: Tensor
    timestep: Tensor
    encoded: EncodedPrompts
    prompts: list
    """The `LayeredPrompt` of each picture."""
    routed_at: float
    """The progress that chose the routes. Another timestep keeps them."""
    guidance: float

    @property
    def latents(self):
        return self.sample.float()

    @property
    def conditioning(self):
        return Conditioning.routed(self.encoded, self.prompts, self.backbone.spec.layers, self.routed_at)

    def select(self, rows):
        prompts = self.prompts[rows] if isinstance(rows, slice) else [self.prompts[row] for row in rows]
        return replace(self, sample=self.sample[rows], prompts=prompts)

    def with_latents(self, latents):
        return replace(self, sample=latents)

    def with_timestep(self, timestep):
        return replace(self, timestep=timestep)

    def with_base_prompt(self):
        return replace(self, prompts=[LayeredPrompt(prompt.base) for prompt in self.prompts])

    def clone(self):
        return replace(self, sample=self.sample.clone(), timestep=self.timestep.clone())

    def predict(self):
        return self.backbone.predict(self.latents, self.timestep, self.conditioning, self.guidance)

    def read_attention(self, layers, kind):
        return self.backbone.read_attention(self.latents, self.timestep, self.conditioning, layers, kind, self.guidance)


class Steering:
    """A call of the transformer is ours if its text is one of `inputs`. Any other passes untouched."""

    def __init__(self, backbone, batch, hooks):
        self.backbone = backbone
        self.prompts = list(batch.prompts)
        self.hooks = HookRunner(hooks, PATCHES)
        self.stock_forward = backbone.pipe.transformer.forward
        self.timesteps = None
        self.latents = None

        bases = [prompt.base for prompt in self.prompts]
        negatives = [prompt.negative or EMPTY_PROMPT for prompt in self.prompts]
        all_prompts = list(negatives)
        for prompt in self.prompts:
            all_prompts += prompt.prompts
        self.encoded = backbone.encode_prompts(all_prompts, batch.vectors)
        self.inputs = {}
        for layer, name in (("D00", "prompt_embeds"), (POOLED, "pooled_prompt_embeds")):
            self.inputs[name] = self.encoded.at(layer, bases)
            self.inputs[f"negative_{name}"] = self.encoded.at(layer, negatives)

    def forward(self, **kwargs):
        text = kwargs["encoder_hidden_states"]
        if text is self.inputs["negative_prompt_embeds"]:  # The step's second call must see the edited latents too.
            return self.stock_forward(**kwargs | {"hidden_states": PATCHES.pack(self.latents).to(text.dtype)})
        if text is not self.inputs["prompt_embeds"]:
            return self.stock_forward(**kwargs)

        step = self._step(kwargs)
        timesteps = self.backbone.pipe.scheduler.timesteps
        if timesteps is not self.timesteps:
            self.timesteps = timesteps
            self.hooks.begin(step, [progress_at(self.backbone, timestep) for timestep in timesteps])
        edited = self.hooks.before_denoiser(step)
        self.latents = step.latents if edited is None else edited
        return (PATCHES.pack(step.with_latents(self.latents).predict()).to(text.dtype),)

    def _step(self, kwargs):
        pipe = self.backbone.pipe
        _, last_row, last_column = kwargs["img_ids"][-1].int().tolist()
        latents = PATCHES.unpack(kwargs["hidden_states"], (2 * last_row + 2, 2 * last_column + 2))
        timestep = pipe.current_timestep  # The call's own was rounded to the model's precision.
        progress = progress_at(self.backbone, timestep)
        return FluxStep(self.backbone, latents, timestep, self.encoded, self.prompts, progress, pipe.guidance_scale)


@dataclass(frozen=True)
class FluxSampler:
    backbone: FluxBackbone
    options: SamplerOptions
    scheduler_facts = SchedulerFacts("FlowMatchEulerDiscreteScheduler", karras=False, stochastic=False, trailing=False)

    def sample(self, batch, seeds, hooks, control, on_progress):
        def after_step(pipe, step, _timestep, _tensors):
            on_progress((step + 1) / pipe.num_timesteps)
            return {}

        options = self.options
        with self.backbone.steering(batch, hooks) as inputs:
            output = self.backbone.pipe(
                **inputs,
                width=options.width,
                height=options.height,
                num_inference_steps=options.steps,
                guidance_scale=options.guidance,
                true_cfg_scale=1 if self.backbone.spec.has_distilled_guidance else options.guidance,
                generator=[torch.Generator().manual_seed(seed) for seed in seeds],
                callback_on_step_end=after_step,
            )
        return [Sample(image, blanked=False) for image in output.images]
