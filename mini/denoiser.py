"""The text encoder and the U-Net, trained together, always with one prompt for all sixteen cross-attention layers."""

import logging
from functools import partial
from pathlib import Path
from random import Random
from threading import Lock
from typing import Any

import numpy as np
import torch
from diffusers import DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from diffusers.models.attention_processor import AttnProcessor
from torch import Tensor, nn
from transformers import CLIPTextConfig, CLIPTextModel

from mini.autoencoder import CELL
from mini.training import Batch, Machine, Schedule, pixels, train
from mini.vocabulary import TOKENS, WIDTH, build_tokenizer, meaning
from mini.world.canvas import SIZE
from mini.world.scenes import THING, draw_scene
from mini.world.subjects import OBJECTS, named

log = logging.getLogger(__name__)

_HOOKING = Lock()
"""A batch's shares run in threads, and each must meet only its own hook on the embedding table."""
_FREEDOMS = 0.15, 0.15, 0.4, 0.8
_MIDDLING = (0, 150, 850, 999), (0, 250, 750, 999)
"""Maps even timesteps so that 70% lie in the middle half."""


class DenoiserLoss(nn.Module):
    def __init__(self, vae: Any, channels: tuple[int, ...]) -> None:
        super().__init__()
        self.vae, self.tokenizer = vae, build_tokenizer()
        self.thing = self.tokenizer.convert_tokens_to_ids(f"{THING}</w>")
        self.text_encoder, self.unet = _text_encoder(self.tokenizer), _unet(channels)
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

    def forward(self, pictures: Tensor, tokens: Tensor, meanings: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        """The v-prediction loss (Salimans and Ho 2022)."""
        latents = self.vae.encode(pictures).latent_dist.mean.float()
        codes = (tokens == self.thing)[..., None] * meanings[:, None]
        table = self.text_encoder.get_input_embeddings()
        with _HOOKING, table.register_forward_hook(lambda _, __, vectors: vectors + codes):
            context = self.text_encoder(tokens).last_hidden_state
        prediction = self.unet(self.scheduler.add_noise(latents, noise, timesteps), timesteps, context).sample
        return nn.functional.mse_loss(prediction.float(), self.scheduler.get_velocity(latents, noise, timesteps))

    def pipeline(self) -> Any:
        parts = self.vae, self.text_encoder, self.tokenizer, self.unet, self.scheduler
        return StableDiffusionPipeline(*parts, None, None, requires_safety_checker=False)


def plan(tokenizer: Any, rng: Random, size: int, _progress: float) -> Batch:
    """Outlines come far more slowly than places and looks, so the lesson dwells on them.

    They are learned from subjects that keep still, so many do, and at middling noise, so most timesteps lie there.
    """
    scenes = [draw_scene(rng, rng.choice(_FREEDOMS)) for _ in range(size)]
    captions = ["" if rng.random() < 0.1 else scene.caption for scene in scenes]  # For classifier-free guidance.
    tokens = tokenizer(captions, padding="max_length", truncation=True, return_tensors="pt").input_ids
    subjects = [scene.subject for scene in scenes]
    meanings = [meaning(each.sprite if each.undressed is None else each.undressed) for each in subjects]
    noise = torch.randn(
        size, 4, SIZE // CELL, SIZE // CELL, generator=torch.Generator().manual_seed(rng.getrandbits(32))
    )
    evenly = (np.arange(size) * 1000 + rng.randrange(1000)) // size
    timesteps = torch.from_numpy(np.interp(evenly, *_MIDDLING).astype(int))
    return pixels([scene.picture for scene in scenes]), tokens, torch.from_numpy(np.stack(meanings)), noise, timesteps


def train_denoiser(
    vae: Any, channels: tuple[int, ...], schedule: Schedule, run: Path, machine: Machine, until: int | None = None
) -> Any:
    """The whole pipeline, around a finished autoencoder."""
    torch.manual_seed(schedule.seed)
    model = DenoiserLoss(vae, channels)
    if machine.device == "cpu":  # There, the fused kernel's backward pass is slower than plain matrix products.
        model.unet.set_attn_processor(AttnProcessor())
    done = train(model, partial(plan, model.tokenizer), schedule, run / "denoiser.pt", machine, until)
    if done < schedule.steps:
        log.warning("The denoiser is unfinished: it has had %d of its %d steps.", done, schedule.steps)
    return model.pipeline()


@torch.no_grad()
def _text_encoder(tokenizer: Any) -> Any:
    """Each noun starts as `thing` plus its object's code, so that named and nameless subjects teach one another."""
    config = CLIPTextConfig(
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=2 * WIDTH,
        num_attention_heads=4,
        num_hidden_layers=2,
        max_position_embeddings=TOKENS,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    encoder = CLIPTextModel(config)
    table = encoder.get_input_embeddings().weight.normal_(std=0.1)
    thing, *nouns = tokenizer.convert_tokens_to_ids([f"{word}</w>" for word in (THING, *OBJECTS)])
    table[nouns] = table[thing] + torch.from_numpy(np.stack([meaning(named(name)) for name in OBJECTS]))
    return encoder


@torch.no_grad()
def _unet(channels: tuple[int, ...]) -> Any:
    """Stable Diffusion's blocks, narrowed. Residual branches start quiet."""
    unet = UNet2DConditionModel(
        sample_size=SIZE // CELL,
        block_out_channels=channels,
        cross_attention_dim=WIDTH,
        attention_head_dim=(1, 2, 4, 4),  # Despite its name, the number of heads.
        norm_num_groups=4,
    )
    for name, layer in unet.named_modules():
        if name.endswith(("conv2", "proj_out", "conv_out")):
            layer.weight.mul_(0.1)
    return unet
