"""Tells whether two loaded models have the same weights, whoever loaded them and in whatever precision.

A hash would change with the precision. So a few values of every tensor are kept, and compared to within rounding.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from stratype.core.backbone import NOISE_SCHEDULE

_FLOAT32_ROUNDING = 1e-5


def changed_parts(before: Mapping[str, Tensor], after: Mapping[str, Tensor]) -> list[str]:
    """The parts that both have samples of, and that differ by more than rounding."""
    changed = []
    for label in sorted(before.keys() & after.keys()):
        if before[label].shape != after[label].shape:
            same = False
        elif label == NOISE_SCHEDULE:
            same = torch.allclose(before[label], after[label], atol=_FLOAT32_ROUNDING)
        else:
            same = _same_but_for_rounding(before[label], after[label])
        if not same:
            changed.append(label)
    return changed


def _same_but_for_rounding(before: Tensor, after: Tensor) -> bool:
    """No value may move by more than a few roundings. At equal precision, most of each tensor may not move at all."""
    rounding_before = _rounding(before)
    rounding_after = _rounding(after)
    magnitude = before.abs() + before.abs().mean(1, keepdim=True)
    distance = (before - after).abs() - torch.finfo(torch.float16).smallest_normal * torch.finfo(torch.float16).eps
    if (distance > 2 * torch.maximum(rounding_before, rounding_after) * magnitude).any():
        return False
    moved = (distance > _FLOAT32_ROUNDING * magnitude).float().mean(1, keepdim=True)
    return not ((rounding_before == rounding_after) & (moved > 0.5)).any()


def _rounding(samples: Tensor) -> Tensor:
    """Each row's relative precision. It is read from the values, since a model in fp32 may come from an fp16 file."""
    rounding = torch.full((len(samples), 1), _FLOAT32_ROUNDING)
    for dtype in (torch.float16, torch.bfloat16):
        exact = (samples.to(dtype).float() == samples).all(1, keepdim=True)
        rounding[exact] = torch.finfo(dtype).eps
    return rounding
