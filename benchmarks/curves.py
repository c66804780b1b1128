"""Shows that the control-point loss alone pulls a wrong outline onto the target, with no model involved.

Each capital starts as the one thirteen places on in the alphabet. Run: python benchmarks/curves.py
"""

from statistics import mean
from string import ascii_uppercase

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from stratype.glyphs.shaping import shape_text
from stratype.lettering.control_points import control_point_loss

SIZE = 64
BOX = (0.15, 0.15, 0.85, 0.85)


def pull(wrong: str, right: str, steps: int = 200) -> tuple[float, float]:
    """Descends the loss from a map of one character towards another. Returns the IoU with it, before and after."""
    start = shape_text(wrong).placed(BOX).outline
    target = shape_text(right).placed(BOX).outline
    ink = torch.from_numpy(start.coverage(SIZE, SIZE))
    target_ink = torch.from_numpy(target.coverage(SIZE, SIZE))
    before = overlap(soften(ink), target_ink)
    for step_size in torch.linspace(0.5, 0.05, steps):
        loss = control_point_loss(soften(ink.requires_grad_()), torch.from_numpy(target.curves))
        (gradient,) = torch.autograd.grad(loss, ink)
        ink = (ink.detach() - step_size * gradient / gradient.abs().max()).clamp(0, 1)
    return before, overlap(soften(ink), target_ink)


def soften(ink: Tensor) -> Tensor:
    """Blurs a map, so that neighbouring pixels move together as an attention map's do."""
    for _ in range(2):
        ink = avg_pool2d(ink[None], 5, stride=1, padding=2)[0]
    return ink


def overlap(first: Tensor, second: Tensor) -> float:
    """The intersection over union of two maps' ink."""
    return float((first.minimum(second) > 0.5).sum() / (first.maximum(second) > 0.5).sum())


if __name__ == "__main__":
    scores_before = []
    scores_after = []
    for index, right in enumerate(ascii_uppercase):
        wrong = ascii_uppercase[index - 13]
        before, after = pull(wrong, right)
        print(f"{wrong} to {right}: IoU {before:.2f}, then {after:.2f}")
        scores_before.append(before)
        scores_after.append(after)
    print(f"Mean: IoU {mean(scores_before):.2f}, then {mean(scores_after):.2f}")
