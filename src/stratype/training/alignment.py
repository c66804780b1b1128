"""Moves, turns and scales photos until their subject lies in the same place in each: congealing (Learned-Miller 2006).

A short run on a few poses of one rigid subject draws a blend of them. Aligned photos teach one pose, on several
backgrounds. So the likeness is much closer, and the subject then keeps to that pose.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

from stratype.training.photos import Photo

_PYRAMID = ((24, 0.01), (48, 0.004), (96, 0.002))
"""From coarse to fine, the side that the photos are compared at, and the learning rate."""
_STEPS_PER_LEVEL = 40
_NEIGHBOURS = 2  # Each photo is compared with this many on either side, so that the work grows in step with them.
_OUTLIER_DISTANCE = 0.2  # Squared. Colours further apart count about alike, so that backgrounds hardly pull.
_CENTRE_VARIANCE = 0.25  # Of the Gaussian that weights the comparison, where the picture runs from -1 to 1.


def aligned(photos: Sequence[Photo]) -> list[Photo]:
    if len(photos) == 1:
        return list(photos)
    poses = find_poses(torch.stack([photo.pixels for photo in photos]))
    moved = []
    for photo, pose in zip(photos, poses.split(1), strict=True):
        mask = None if photo.mask is None else warp(photo.mask[None], pose)[0]
        moved.append(replace(photo, pixels=warp(photo.pixels[None], pose)[0], mask=mask))
    return moved


@torch.enable_grad()
def find_poses(pixels: Tensor) -> Tensor:
    """`[photos, 4]`: the similarity transforms that make the photos most alike. Their mean is the identity."""
    poses = torch.zeros(len(pixels), 4, requires_grad=True)
    for side, learning_rate in _PYRAMID:
        small = interpolate(pixels, size=side, mode="area")
        optimiser = torch.optim.Adam([poses], learning_rate)
        for _ in range(_STEPS_PER_LEVEL):
            [poses.grad] = torch.autograd.grad(_disagreement(warp(small, poses - poses.mean(0))), [poses])
            optimiser.step()
    return (poses - poses.mean(0)).detach()


def warp(pixels: Tensor, poses: Tensor) -> Tensor:
    """A pose is `(s cos θ - 1, s sin θ, x, y)`, so that zeros change nothing."""
    growth, turn, x, y = poses.unbind(1)
    matrices = torch.stack([1 + growth, -turn, x, turn, 1 + growth, y], dim=1).view(-1, 2, 3)
    grid = affine_grid(matrices, list(pixels.shape), align_corners=False)
    return grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def _disagreement(pixels: Tensor) -> Tensor:
    """The Geman-McClure distance between neighbouring photos, weighted towards the centre."""
    axis = torch.linspace(-1, 1, pixels.shape[-1])
    centre = torch.exp(-(axis[:, None] ** 2 + axis**2) / (2 * _CENTRE_VARIANCE))
    others = torch.stack([pixels.roll(shift, dims=0) for shift in range(1, _NEIGHBOURS + 1)])
    distance = (others - pixels).square().sum(2)
    return (centre * distance / (distance + _OUTLIER_DISTANCE)).mean()
