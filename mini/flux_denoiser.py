"""The Flux miniature's T5 and transformer, trained together by flow matching, always with one prompt for all blocks."""

import string
from functools import partial
from pathlib import Path
from random import Random

import torch
from diffusers import AutoencoderKL, FlowMatchEulerDiscreteScheduler, FluxPipeline, FluxTransformer2DModel
from torch import Tensor, nn
from transformers import CLIPTokenizer, T5Config, T5EncoderModel, T5Tokenizer

from mini.autoencoder import VAE_SCALE_FACTOR
from mini.training import Batch, Machine, Schedule, pixels, train
from mini.vocabulary import WIDTH, WORDS, build_clip, build_tokenizer
from mini.world.canvas import SIZE
from mini.world.scenes import draw_scene
from stratype.backends.flux.passes import PATCHES

T5_TOKENS = 32
_LATENT_SIZE = SIZE // VAE_SCALE_FACTOR
_POOLED_WIDTH = 16
_FREEDOMS = (0.15, 0.4, 0.8)
_SHARES = (65, 10, 25)
"""Of objects, nameless things and signs. No concept is learned on this model, so it needs few things."""
_SHIFT = 3.0
"""Flux's. It moves noise levels towards pure noise, in training and in sampling alike."""


class FlowLoss(nn.Module):
    def __init__(self, vae: AutoencoderKL, double_blocks: int, single_blocks: int) -> None:
        super().__init__()
        self.vae = vae.requires_grad_(False)
        self.vae.register_to_config(shift_factor=0.0)  # Flux's pipeline adds it, and takes no `None`.
        self.clip_tokenizer = build_tokenizer()
        # It keeps its random weights, which make the pooled vector a faint summary of the prompt.
        self.clip = build_clip(self.clip_tokenizer, _POOLED_WIDTH, heads=2, layers=1).requires_grad_(False)
        self.t5_tokenizer = _t5_tokenizer()
        self.t5 = _t5(self.t5_tokenizer)
        self.transformer = _transformer(double_blocks, single_blocks)

    def forward(
        self, pictures: Tensor, t5_tokens: Tensor, clip_tokens: Tensor, noise: Tensor, sigmas: Tensor
    ) -> Tensor:
        """The rectified-flow loss (Liu et al. 2022)."""
        latents = self.vae.encode(pictures).latent_dist.mean.float()
        noisy_latents = torch.lerp(latents, noise, sigmas[:, None, None, None])
        side = _LATENT_SIZE // 2
        # The transformer rounds the timestep to this layer's precision, and in bf16 most would never be trained.
        with self.transformer.x_embedder.register_forward_hook(lambda _, __, tokens: tokens.float()):
            prediction = self.transformer(
                hidden_states=PATCHES.pack(noisy_latents),
                timestep=sigmas,
                encoder_hidden_states=self.t5(t5_tokens).last_hidden_state,
                pooled_projections=self.clip(clip_tokens).pooler_output,
                txt_ids=sigmas.new_zeros(T5_TOKENS, 3),
                img_ids=FluxPipeline._prepare_latent_image_ids(1, side, side, sigmas.device, sigmas.dtype),
            ).sample
        return nn.functional.mse_loss(prediction.float(), PATCHES.pack(noise - latents))

    def pipeline(self) -> FluxPipeline:
        return FluxPipeline(
            scheduler=FlowMatchEulerDiscreteScheduler(shift=_SHIFT),
            vae=self.vae,
            text_encoder=self.clip,
            tokenizer=self.clip_tokenizer,
            text_encoder_2=self.t5,
            tokenizer_2=self.t5_tokenizer,
            transformer=self.transformer,
        )


def draw_batch(t5: T5Tokenizer, clip: CLIPTokenizer, rng: Random, size: int, _progress: float) -> Batch:
    """As in SD 3, CLIP often goes without the caption, so that the model does not lean on the pooled vector."""
    scenes = [draw_scene(rng, rng.choice(_FREEDOMS), _SHARES) for _ in range(size)]
    captions = ["" if rng.random() < 0.1 else scene.caption for scene in scenes]  # For classifier-free guidance.
    clip_captions = ["" if rng.random() < 0.5 else caption for caption in captions]
    t5_tokens = t5(captions, padding="max_length", truncation=True, return_tensors="pt").input_ids
    clip_tokens = clip(clip_captions, padding="max_length", truncation=True, return_tensors="pt").input_ids

    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    noise = torch.randn(size, 4, _LATENT_SIZE, _LATENT_SIZE, generator=generator)
    stratified = (torch.arange(size) + rng.random()) / size
    sigmas = _SHIFT * stratified / (1 + (_SHIFT - 1) * stratified)
    return pixels([scene.picture for scene in scenes]), t5_tokens, clip_tokens, noise, sigmas


def train_flux(
    vae: AutoencoderKL,
    blocks: tuple[int, int],
    schedule: Schedule,
    run: Path,
    machine: Machine,
    until: int | None = None,
) -> FluxPipeline:
    """The whole pipeline, around a finished autoencoder. `blocks` counts the double ones, then the single ones."""
    torch.manual_seed(schedule.seed)
    model = FlowLoss(vae, *blocks)
    draw = partial(draw_batch, model.t5_tokenizer, model.clip_tokenizer)
    train(model, draw, schedule, run / "flux.pt", machine, until)
    return model.pipeline()


def _t5_tokenizer() -> T5Tokenizer:
    """A token for each known word. Any other word is spelled out, and capitals have tokens of their own."""
    characters = string.ascii_letters + string.digits + string.punctuation
    pieces = ["<pad>", "</s>", "<unk>", "▁", *characters, *(f"▁{word}" for word in WORDS)]
    return T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0, model_max_length=T5_TOKENS)


def _t5(tokenizer: T5Tokenizer) -> T5EncoderModel:
    config = T5Config(
        vocab_size=len(tokenizer),
        d_model=WIDTH,
        d_kv=WIDTH // 4,
        d_ff=2 * WIDTH,
        num_layers=2,
        num_heads=4,
        dropout_rate=0.0,
        feed_forward_proj="gated-gelu",
    )
    return T5EncoderModel(config)


@torch.no_grad()
def _transformer(double_blocks: int, single_blocks: int) -> FluxTransformer2DModel:
    """FLUX.1's blocks, narrowed. The modulation starts small, so each block starts near the identity, as in DiT."""
    transformer = FluxTransformer2DModel(
        in_channels=16,
        num_layers=double_blocks,
        num_single_layers=single_blocks,
        num_attention_heads=4,
        attention_head_dim=40,
        axes_dims_rope=(4, 18, 18),
        joint_attention_dim=WIDTH,
        pooled_projection_dim=_POOLED_WIDTH,
    )
    for name, weight in transformer.named_parameters():
        if ".linear." in name or name.startswith("proj_out"):
            weight.mul_(0.1)
    return transformer
