"""The Muon optimiser (Jordan et al. 2024), scaled to share Adam's learning rate (Liu et al. 2025).

PyTorch's own came in 2.9, and takes no convolution kernels.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of `[n, rows, columns]` matrices towards 1, by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x = normalize(matrices.flatten(1)).view_as(matrices)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """For matrices and kernels. Those of one shape are stacked, which spares a GPU most of its launches."""

    def __init__(self, weights: Iterable[Tensor], lr: float = 0.0, momentum: float = 0.9, decay: float = 0.0) -> None:
        by_shape = defaultdict(list)
        for weight in weights:
            by_shape[weight.shape].append(weight)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": lr, "momentum": momentum, "decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            weights = group["params"]
            lr = group["lr"]
            momentum = group["momentum"]
            gradients = torch.stack([weight.grad for weight in weights]).flatten(2)
            velocity = self.state[weights[0]].setdefault("velocity", torch.zeros_like(gradients))
            velocity.lerp_(gradients, 1 - momentum)
            nesterov = gradients.lerp(velocity, momentum)
            updates = orthogonalise(nesterov)
            scale = 0.2 * max(updates.shape[1:]) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                weight.mul_(1 - lr * group["decay"])
                weight.sub_(update.reshape(weight.shape), alpha=lr * scale)
