"""A Canny ControlNet (Zhang et al. 2023) for the finished model, whose own weights stay as they are."""

import json
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from random import Random

import cv2
import numpy as np
import torch
from diffusers import ControlNetModel
from diffusers.models.attention_processor import Attention, AttnProcessor
from scipy import ndimage
from torch import Tensor, nn
from transformers import CLIPTokenizer

from mini.autoencoder import VAE_SCALE_FACTOR
from mini.training import Batch, Machine, Schedule, pixels, train
from mini.world.canvas import SIZE, Array
from mini.world.places import PLACES
from mini.world.scenes import Subject, compose, describe, draw_object, draw_sign, draw_thing
from stratype.backends.protocols import Pipeline
from stratype.core.profile import PROFILE_FILE

CONTROLNET_FOLDER = "controlnet"

_LATENT_SIZE = SIZE // VAE_SCALE_FACTOR
_HINT_CHANNELS = (8, 32, 64)
"""The layers that read the edge map. They halve it twice, as the VAE does."""
_EDGE_WEIGHT = 4
"""How much more the loss counts beside an edge. Elsewhere the ControlNet has little to add."""
_UNIFORM_KNOTS = (0, 100, 999)
_TIMESTEP_KNOTS = (0, 250, 999)
"""A piecewise-linear map from uniform timesteps. At low noise the latents already show what the edges would tell."""


class ControlNetLoss(nn.Module):
    def __init__(self, pipe: Pipeline) -> None:
        super().__init__()
        self.controlnet = ControlNetModel.from_unet(pipe.unet, conditioning_embedding_out_channels=_HINT_CHANNELS)
        # The zero convolutions at the far end already hide the new branch, and a second zero would only delay it.
        self.controlnet.controlnet_cond_embedding.conv_out.reset_parameters()
        self.vae = pipe.vae.requires_grad_(False)
        self.text_encoder = pipe.text_encoder.requires_grad_(False)
        self.unet = pipe.unet.requires_grad_(False)
        self.scheduler = pipe.scheduler

    def forward(self, pictures: Tensor, edges: Tensor, tokens: Tensor, noise: Tensor, timesteps: Tensor) -> Tensor:
        """The denoiser's v-prediction loss, weighted towards the latents near an edge."""
        latents = self.vae.encode(pictures).latent_dist.mean.float()
        context = self.text_encoder(tokens).last_hidden_state
        noisy_latents = self.scheduler.add_noise(latents, noise, timesteps)
        control = self.controlnet(noisy_latents, timesteps, context, edges.expand(-1, 3, -1, -1))
        prediction = self.unet(
            noisy_latents,
            timesteps,
            context,
            down_block_additional_residuals=control.down_block_res_samples,
            mid_block_additional_residual=control.mid_block_res_sample,
        ).sample
        velocity = self.scheduler.get_velocity(latents, noise, timesteps)
        near_edge = nn.functional.max_pool2d(edges, 2 * VAE_SCALE_FACTOR, VAE_SCALE_FACTOR, VAE_SCALE_FACTOR // 2)
        weights = 1 + _EDGE_WEIGHT * near_edge
        return (weights * (prediction.float() - velocity).square()).mean()


def draw_batch(tokenizer: CLIPTokenizer, rng: Random, size: int, _progress: float) -> Batch:
    pictures = []
    edge_maps = []
    captions = []
    for _ in range(size):
        subject = _draw_subject(rng)
        place = rng.choice(list(PLACES))
        pose_seed = rng.getrandbits(32)
        picture = compose(Random(pose_seed), subject, place)
        pictures.append(picture)
        edge_maps.append(_canny(rng, picture) & _shown_part(rng, subject, place, pose_seed, picture))
        captions.append("" if rng.random() < 0.25 else describe(rng, subject, place))
    edges = torch.from_numpy(np.stack(edge_maps))[:, None].float()
    tokens = tokenizer(captions, padding="max_length", truncation=True, return_tensors="pt").input_ids

    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    noise = torch.randn(size, 4, _LATENT_SIZE, _LATENT_SIZE, generator=generator)
    stratified = (np.arange(size) * 1000 + rng.randrange(1000)) // size
    timesteps = np.interp(stratified, _UNIFORM_KNOTS, _TIMESTEP_KNOTS).astype(int)
    return pixels(pictures), edges, tokens, noise, torch.from_numpy(timesteps)


def train_controlnet(
    pipe: Pipeline, schedule: Schedule, checkpoint: Path, machine: Machine, until: int | None = None
) -> ControlNetModel:
    torch.manual_seed(schedule.seed)
    model = ControlNetLoss(pipe)
    if machine.device == "cpu":  # There, the fused kernel's backward pass is slower than plain matrix products.
        for layer in chain(model.controlnet.modules(), model.unet.up_blocks.modules()):
            if isinstance(layer, Attention):
                layer.set_processor(AttnProcessor())
    train(model, partial(draw_batch, pipe.tokenizer), schedule, checkpoint, machine, until)
    return model.controlnet


def save_controlnet(controlnet: ControlNetModel, model: Path) -> None:
    """Add it to a model's folder and profile. Weights are stored in fp16, which is how `controlnet` is left."""
    nn.Module.to(controlnet, "cpu", torch.float16, memory_format=torch.contiguous_format)
    controlnet.save_pretrained(model / CONTROLNET_FOLDER)
    profile = json.loads((model / PROFILE_FILE).read_text(encoding="utf-8"))
    profile["edge_controlnet"] = CONTROLNET_FOLDER
    (model / PROFILE_FILE).write_text(json.dumps(profile, indent=2) + "\n", encoding="utf-8")


def _draw_subject(rng: Random) -> Subject:
    """Some signs are mirrored, so that the ControlNet follows the strokes instead of recalling the alphabet."""
    [draw_subject] = rng.choices([draw_object, draw_thing, draw_sign], weights=[30, 25, 45])
    subject = draw_subject(rng)
    if subject.text and rng.random() < 0.4:
        return replace(subject, sprite=subject.sprite[:, ::-1].copy())
    return subject


def _canny(rng: Random, picture: Array) -> Array:
    """OpenCV's detector, with thresholds around the usual 100 and 200."""
    low = rng.uniform(60, 140)
    return cv2.Canny((255 * picture).round().astype(np.uint8), low, 2 * low) > 0


def _shown_part(rng: Random, subject: Subject, place: str, pose_seed: int, picture: Array) -> Array:
    """Where the edges are kept: everywhere, nowhere, in a rectangle, or well inside the subject.

    A model this small would otherwise take a blank part of the map for an order to draw nothing there.
    """
    [part] = rng.choices(["everywhere", "nowhere", "rectangle", "inside"], weights=[30, 3, 27, 40])
    shown = np.full((SIZE, SIZE), part == "everywhere")
    if part == "rectangle":
        left, top = rng.choices(range(SIZE // 3), k=2)
        right, bottom = rng.choices(range(SIZE // 2, SIZE), k=2)
        shown[top:bottom, left:right] = True
    if part == "inside":
        tinted = subject.sprite.copy()
        tinted[..., :3] = (tinted[..., :3] + 0.5) % 1
        changed = compose(Random(pose_seed), replace(subject, sprite=tinted), place) - picture
        on_subject = ndimage.binary_fill_holes(np.abs(changed).max(axis=-1) > 0.1)
        shown = ndimage.binary_erosion(on_subject, np.ones((3, 3)), iterations=rng.randint(3, 5))
    return shown
