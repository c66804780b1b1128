"""The VAE: 96×96 pixels to 24×24 latents of four channels. It must also keep colours and textures with no name."""

from pathlib import Path
from random import Random

import numpy as np
import torch
from diffusers import AutoencoderKL
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, l1_loss, mse_loss

from mini.training import Batch, Machine, Schedule, pixels, train
from mini.world.canvas import SIZE, Array
from mini.world.scenes import draw_scene

VAE_SCALE_FACTOR = 4


class AutoencoderLoss(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.vae = AutoencoderKL(
            block_out_channels=(16, 32, 48),
            down_block_types=("DownEncoderBlock2D",) * 3,
            up_block_types=("UpDecoderBlock2D",) * 3,
            layers_per_block=1,
            norm_num_groups=2,
            mid_block_add_attention=False,
            sample_size=SIZE,
            scaling_factor=1.0,
        )
        nn.init.constant_(self.vae.quant_conv.bias[4:], -6)  # The posterior starts narrow.

    def forward(self, pictures: Tensor) -> Tensor:
        """Reconstruction and KL losses, and one that ties three latent channels to the downsampled colours.

        That term lets the latents encode any colour. It also holds them near unit variance, so they need no scaling.
        """
        posterior = self.vae.encode(pictures).latent_dist
        mean = posterior.mean.float()
        restored = self.vae.decode(posterior.sample()).sample.float()
        reconstruction = l1_loss(restored, pictures) + 2 * mse_loss(restored, pictures)
        colour_loss = mse_loss(avg_pool2d(mean[:, :3], 2), 2 * avg_pool2d(pictures, 2 * VAE_SCALE_FACTOR))
        kl_loss: Tensor = (mean.square() + posterior.var - posterior.logvar).mean()
        return reconstruction + 0.05 * colour_loss + 5e-4 * kl_loss


def draw_batch(rng: Random, size: int, progress: float) -> Batch:
    """Mostly central crops, which are cheap and detailed. Whole pictures take over, as group norms depend on size."""
    side = SIZE if rng.random() < max(0.1, 3 * progress - 2) else SIZE // 2
    crops = []
    for _ in range(size if side < SIZE else size // 2):
        top = round(rng.triangular(0, SIZE - side))
        left = round(rng.triangular(0, SIZE - side))
        crop = draw_scene(rng).picture[top : top + side, left : left + side]
        crops.append(_recolour(rng, crop))
    return (pixels(crops),)


def train_autoencoder(schedule: Schedule, run: Path, machine: Machine) -> AutoencoderKL:
    torch.manual_seed(schedule.seed)
    model = AutoencoderLoss()
    train(model, draw_batch, schedule, run / "autoencoder.pt", machine)
    return model.vae


def _recolour(rng: Random, picture: Array) -> Array:
    """Half of the time, swap the channels and give each a range of its own, which may run backwards."""
    if rng.random() < 0.5:
        return picture
    ranges = []
    for _ in range(3):
        low = rng.uniform(0, 0.3)
        high = rng.uniform(0.5, 1)
        is_inverted = rng.choice([False, False, True])
        ranges.append((high, low) if is_inverted else (low, high))
    start, end = np.array(ranges).T
    recoloured: Array = start + (end - start) * picture[..., rng.sample(range(3), 3)]
    return recoloured
