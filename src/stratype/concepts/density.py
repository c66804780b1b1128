"""How likely a vector is among a text encoder's own words: equation 2 of P+, for each dimension apart."""

import math

import torch
from torch import Tensor

_POINTS = 512
_MARGIN = 4  # Bandwidths that the table reaches beyond the outermost word.


def bandwidths(vocabulary: Tensor) -> Tensor:
    """Scott's rule for each dimension of a `[words, width]` table. The paper does not give its bandwidth."""
    return vocabulary.std(0).clamp(min=1e-6) * math.pow(len(vocabulary), -0.2)


class Density:
    """`log p(x) = log mean_e K(x - e)` with a Gaussian kernel, tabulated so that a look-up does not sum over words."""

    def __init__(self, vocabulary: Tensor) -> None:
        words = vocabulary.detach().float()
        bandwidth = bandwidths(words)
        self.low = words.amin(0) - _MARGIN * bandwidth
        self.spacing = (words.amax(0) + _MARGIN * bandwidth - self.low) / (_POINTS - 1)

        # Share each word between the two grid points beside it, then sum the kernel over the grid and not the words.
        cell, fraction = self._locate(words)
        shares = words.new_zeros(_POINTS, words.shape[1])
        shares.scatter_add_(0, cell, 1 - fraction).scatter_add_(0, cell + 1, fraction)
        grid = torch.arange(_POINTS, device=words.device)
        squares = (grid[:, None] - grid).square()
        columns = [
            (share.log() - squares * step**2 / 2).logsumexp(1)
            for share, step in zip(shares.T, self.spacing / bandwidth, strict=True)
        ]
        self.table = torch.stack(columns, dim=1) - (len(words) * bandwidth * math.sqrt(2 * math.pi)).log()

    def log_density(self, vectors: Tensor) -> Tensor:
        """`log p` of each element of `[..., width]`. Past the table its last slope goes on, so the pull stays."""
        cell, fraction = self._locate(vectors.reshape(-1, vectors.shape[-1]))
        return torch.lerp(self.table.gather(0, cell), self.table.gather(0, cell + 1), fraction).view_as(vectors)

    def _locate(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        position = (vectors - self.low) / self.spacing
        cell = position.detach().long().clamp(0, _POINTS - 2)
        return cell, position - cell
