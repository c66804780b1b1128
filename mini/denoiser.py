"""The text encoder and the U-Net, trained together, always with one prompt for all sixteen cross-attention layers."""

import logging
from functools import partial
from pathlib import Path
from random import Random
from threading import Lock

import numpy as np
import torch
from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from diffusers.models.attention_processor import AttnProcessor
from torch import Tensor, nn
from transformers import CLIPTextModel, CLIPTokenizer

from mini.autoencoder import VAE_SCALE_FACTOR
from mini.training import Batch, Machine, Schedule, pixels, train
from mini.vocabulary import WIDTH, build_clip, build_tokenizer, subject_code
from mini.world.canvas import SIZE
from mini.world.scenes import THING, draw_scene
from mini.world.subjects import OBJECTS, named

logger = logging.getLogger(__name__)

_HOOK_LOCK = Lock()
"""The parts of a batch run in threads, and each must see only the hook that it put on the embedding table."""
_LATENT_SIZE = SIZE // VAE_SCALE_FACTOR
_FREEDOMS = (0.15, 0.15, 0.4, 0.8)
_UNIFORM_KNOTS = (0, 150, 850, 999)
_TIMESTEP_KNOTS = (0, 250, 750, 999)
"""A piecewise-linear map from uniform timesteps, which puts 70% of them in the middle half."""


class DenoiserLoss(nn.Module):
    def __init__(self, vae: AutoencoderKL, channels: tuple[int, ...]) -> None:
        super().__init__()
        self.vae = vae
        self.tokenizer = build_tokenizer()
        self.thing_token = self.tokenizer.convert_tokens_to_ids(f"{THING}</w>")
        self.text_encoder = _text_encoder(self.tokenizer)
        self.unet = _unet(channels)
        # Stable Diffusion's betas end at 0.012 and leave the picture's mean colour in the noise. A model that learns
        # to read it there paints muddy pictures from pure noise (Lin et al. 2024).
        self.scheduler = DDIMScheduler(
            beta_start=0.00085,
            beta_end=0.02,
            beta_schedule="scaled_linear",
            prediction_type="v_prediction",
            timestep_spacing="trailing",
            clip_sample=False,
            steps_offset=1,
        )

    def forward(self, pictures: Tensor, tokens: Tensor, codes: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        """The v-prediction loss (Salimans and Ho 2022)."""
        latents = self.vae.encode(pictures).latent_dist.mean.float()
        is_thing = tokens == self.thing_token
        offsets = torch.where(is_thing[..., None], codes[:, None], 0)
        table = self.text_encoder.get_input_embeddings()
        with _HOOK_LOCK, table.register_forward_hook(lambda _, __, vectors: vectors + offsets):
            context = self.text_encoder(tokens).last_hidden_state
        noisy_latents = self.scheduler.add_noise(latents, noise, timesteps)
        prediction = self.unet(noisy_latents, timesteps, context).sample
        velocity = self.scheduler.get_velocity(latents, noise, timesteps)
        return nn.functional.mse_loss(prediction.float(), velocity)

    def pipeline(self) -> StableDiffusionPipeline:
        parts = self.vae, self.text_encoder, self.tokenizer, self.unet, self.scheduler
        return StableDiffusionPipeline(*parts, None, None, requires_safety_checker=False)


def draw_batch(tokenizer: CLIPTokenizer, rng: Random, size: int, _progress: float) -> Batch:
    """Outlines are learned far more slowly than places and colours, so batches favour what teaches them.

    That is subjects that barely move, and timesteps in the middle of the schedule.
    """
    scenes = [draw_scene(rng, rng.choice(_FREEDOMS)) for _ in range(size)]
    pictures = pixels([scene.picture for scene in scenes])
    captions = ["" if rng.random() < 0.1 else scene.caption for scene in scenes]  # For classifier-free guidance.
    tokens = tokenizer(captions, padding="max_length", truncation=True, return_tensors="pt").input_ids
    codes = np.stack([subject_code(scene.subject.noun_sprite) for scene in scenes])

    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    noise = torch.randn(size, 4, _LATENT_SIZE, _LATENT_SIZE, generator=generator)
    stratified = (np.arange(size) * 1000 + rng.randrange(1000)) // size
    timesteps = np.interp(stratified, _UNIFORM_KNOTS, _TIMESTEP_KNOTS).astype(int)
    return pictures, tokens, torch.from_numpy(codes), noise, torch.from_numpy(timesteps)


def train_denoiser(
    vae: AutoencoderKL,
    channels: tuple[int, ...],
    schedule: Schedule,
    run: Path,
    machine: Machine,
    until: int | None = None,
) -> StableDiffusionPipeline:
    """The whole pipeline, around a finished autoencoder."""
    torch.manual_seed(schedule.seed)
    model = DenoiserLoss(vae, channels)
    if machine.device == "cpu":  # There, the fused kernel's backward pass is slower than plain matrix products.
        model.unet.set_attn_processor(AttnProcessor())
    done = train(model, partial(draw_batch, model.tokenizer), schedule, run / "denoiser.pt", machine, until)
    if done < schedule.steps:
        logger.warning("The denoiser is unfinished: it has had %d of its %d steps.", done, schedule.steps)
    return model.pipeline()


@torch.no_grad()
def _text_encoder(tokenizer: CLIPTokenizer) -> CLIPTextModel:
    """Each noun starts as `thing` plus its object's code, so that named and nameless subjects teach one another."""
    encoder = build_clip(tokenizer, WIDTH, heads=4, layers=2)
    table = encoder.get_input_embeddings().weight.normal_(std=0.1)
    thing, *nouns = tokenizer.convert_tokens_to_ids([f"{word}</w>" for word in (THING, *OBJECTS)])
    codes = np.stack([subject_code(named(name)) for name in OBJECTS])
    table[nouns] = table[thing] + torch.from_numpy(codes)
    return encoder


@torch.no_grad()
def _unet(channels: tuple[int, ...]) -> UNet2DConditionModel:
    """Stable Diffusion's blocks, narrowed. The last layer of each residual branch starts with small weights."""
    unet = UNet2DConditionModel(
        sample_size=_LATENT_SIZE,
        block_out_channels=channels,
        cross_attention_dim=WIDTH,
        attention_head_dim=(1, 2, 4, 4),  # Despite its name, the number of heads.
        norm_num_groups=4,
    )
    for name, layer in unet.named_modules():
        if name.endswith(("conv2", "proj_out", "conv_out")):
            layer.weight.mul_(0.1)
    return unet
