"""The autoencoder: 96 px to 24 cells of four channels. It must keep colours and textures that the world never names."""

from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKL
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, l1_loss, mse_loss

from mini.training import Batch, Machine, Schedule, pixels, train
from mini.world.canvas import SIZE, Array
from mini.world.scenes import draw_scene

CELL = 4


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
        """Besides reconstructing, tie three channels' coarse part to the colour, so that every colour has its place.

        The tie also holds the latents near unit variance, and so they need no scaling.
        """
        posterior = self.vae.encode(pictures).latent_dist
        mean, restored = posterior.mean.float(), self.vae.decode(posterior.sample()).sample.float()
        error = l1_loss(restored, pictures) + 2 * mse_loss(restored, pictures)
        tie = mse_loss(avg_pool2d(mean[:, :3], 2), 2 * avg_pool2d(pictures, 2 * CELL))
        divergence: Tensor = (mean.square() + posterior.var - posterior.logvar).mean()
        return error + 0.05 * tie + 5e-4 * divergence


def plan(rng: Random, size: int, progress: float) -> Batch:
    """The busy middles of pictures teach most for their cost. Group norms tell crops apart, so whole ones follow."""
    side = SIZE if rng.random() < max(0.1, 3 * progress - 2) else SIZE // 2
    crops = []
    for _ in range(size if side < SIZE else size // 2):
        top, left = (round(rng.triangular(0, SIZE - side)) for _ in range(2))
        crops.append(_recolour(rng, draw_scene(rng).picture[top : top + side, left : left + side]))
    return (pixels(crops),)


def train_autoencoder(schedule: Schedule, run: Path, machine: Machine) -> Any:
    torch.manual_seed(schedule.seed)
    train(model := AutoencoderLoss(), plan, schedule, run / "autoencoder.pt", machine)
    return model.vae


def _recolour(rng: Random, picture: Array) -> Array:
    """Half of the time, swap the channels and give each a range of its own, which may run backwards."""
    if rng.random() < 0.5:
        return picture
    ends = np.array([(rng.uniform(0, 0.3), rng.uniform(0.5, 1))[:: rng.choice([1, 1, -1])] for _ in range(3)])
    return ends[:, 0] + (ends[:, 1] - ends[:, 0]) * picture[..., rng.sample(range(3), 3)]  # type: ignore[no-any-return]
