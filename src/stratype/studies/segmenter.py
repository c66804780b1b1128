"""A tiny U-Net that parts the subject from the backdrop in `mini`'s world, whatever the subject's shape and colours."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from scipy import ndimage
from torch import Tensor, nn
from torch.nn.functional import interpolate

from stratype.errors import StratypeError

SEGMENTER_FILE = "segmenter.safetensors"
_SPECK = 12
"""A piece of fewer pixels than this is taken for part of the backdrop."""

Mask = NDArray[np.bool_]


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv_in = _convolution(3, 16)
        self.down = nn.ModuleList([_stage(16, 24, stride=2), _stage(24, 48, stride=2), _stage(48, 48, stride=2)])
        self.up = nn.ModuleList([_convolution(96, 32), _convolution(56, 16), _convolution(32, 16)])
        self.conv_out = nn.Conv2d(16, 1, 1)

    @classmethod
    def load(cls, path: Path) -> Self:
        segmenter = cls()
        try:
            segmenter.load_state_dict(load_file(path))
        except (SafetensorError, RuntimeError) as error:
            raise StratypeError(f"{path} does not hold the weights of a segmenter.") from error
        return segmenter.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        """From `[pictures, 3, rows, columns]` in [-1, 1], the logit that each pixel belongs to the subject."""
        features = self.conv_in(pixels)
        skips = []
        for stage in self.down:
            skips.append(features)
            features = stage(features)
        for stage, skip in zip(self.up, reversed(skips), strict=True):
            features = interpolate(features, size=skip.shape[2:])
            features = stage(torch.cat([features, skip], dim=1))
        return cast(Tensor, self.conv_out(features))

    @torch.no_grad()
    def masks(self, pictures: Sequence[Image.Image]) -> list[Mask]:
        masks = []
        for picture in pictures:
            pixels = torch.tensor(np.asarray(picture.convert("RGB"))).permute(2, 0, 1) / 127.5 - 1
            logits = self(pixels[None])[0, 0]
            masks.append(_without_specks(logits.numpy() > 0))
        return masks


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def _stage(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(_convolution(inputs, outputs, stride), _convolution(outputs, outputs))


def _without_specks(mask: Mask) -> Mask:
    pieces, _ = ndimage.label(mask, np.ones((3, 3)))
    is_large = np.bincount(pieces.ravel()) >= _SPECK
    return cast(Mask, mask & is_large[pieces])
