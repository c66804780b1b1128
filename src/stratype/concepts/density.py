"""How likely a vector is in a text encoder's vocabulary: equation 2 of P+, for each dimension separately."""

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

        # Linear binning: each word is split between its two nearest grid points, and the kernel sums over the grid.
        cell, fraction = self._locate(words)
        counts = words.new_zeros(_POINTS, words.shape[1])
        counts.scatter_add_(0, cell, 1 - fraction)
        counts.scatter_add_(0, cell + 1, fraction)
        grid = torch.arange(_POINTS, device=words.device)
        squared_distances = (grid[:, None] - grid).square()
        columns = []
        for bins, step in zip(counts.T, self.spacing / bandwidth, strict=True):
            log_kernel = -(squared_distances * step**2 / 2)
            columns.append((bins.log() + log_kernel).logsumexp(1))
        normaliser = len(words) * bandwidth * math.sqrt(2 * math.pi)
        self.table = torch.stack(columns, dim=1) - normaliser.log()

    def log_density(self, vectors: Tensor) -> Tensor:
        """`log p` of each element of `[..., width]`. Past the table it is extrapolated, so it keeps a gradient."""
        cell, fraction = self._locate(vectors.reshape(-1, vectors.shape[-1]))
        below = self.table.gather(0, cell)
        above = self.table.gather(0, cell + 1)
        return torch.lerp(below, above, fraction).view_as(vectors)

    def _locate(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The grid point below each element, and the fraction of the way to the next."""
        position = (vectors - self.low) / self.spacing
        cell = position.detach().long().clamp(0, _POINTS - 2)
        return cell, position - cell
