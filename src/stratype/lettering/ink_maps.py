"""Turns a layer's self-attention into a map of where the ink is: TextIT's `A_t`, along the paper's axis or ours."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from stratype.core.attention import Attention
from stratype.core.layers import Layer

Shift = tuple[int, int]
"""How many latent pixels the latents were rolled down and to the right, before a pass."""

_POWER_ITERATIONS = 32
_RIDGE = 1 / 32  # As a share of the queries' total variance, so that it does not depend on their width.
_SIGMOID_SCALE = 4  # The sigmoid then has a slope of 1 where ink meets background.


def first_component(attention: Attention, glyph: Tensor) -> Tensor:
    """`A_t` of section 1.4: each position's score on the first principal component of `QKᵀ`, summed over heads.

    `QKᵀ` is never formed: at r=64 it would take 512 MiB a layer. Power iteration needs only its two factors. The axis
    is held constant, since an eigensolver's gradient is NaN where eigenvalues repeat. Its sign is the one that makes
    the scores correlate with `glyph`.
    """
    queries = _join_heads(attention.queries)
    keys = _join_heads(attention.keys)
    queries = queries - queries.mean(dim=0)  # PCA centres its samples.
    keys = keys - keys.mean(dim=0)  # The softmax ignores the keys' mean.

    def scores_on(axis: Tensor) -> Tensor:
        """`QKᵀ · axis`"""
        return queries @ (axis @ keys)

    def axis_for(scores: Tensor) -> Tensor:
        """`KQᵀ · scores`, at unit length."""
        return normalize(keys @ (scores @ queries), dim=0)

    with torch.no_grad():
        glyph_axis = axis_for(glyph.flatten())
        axis = glyph_axis
        for _ in range(_POWER_ITERATIONS):
            axis = axis_for(normalize(scores_on(axis), dim=0))
        axis = axis * (axis @ glyph_axis).sign()
    return scores_on(axis).view_as(glyph)


class InkAxes:
    """For each layer, the direction in which the queries of one region's ink differ from those of its background.

    `ink` is a `[height, width]` mask of the picture: what the model is drawing when the losses begin. A layer's axis is
    fitted to it when that layer is first read, and is then held, since the updates turn that ink into other shapes.
    """

    def __init__(self, ink: Tensor) -> None:
        self._ink = ink
        self._axes: dict[Layer, Tensor] = {}

    def scores(self, layer: Layer, attention: Attention, crop: tuple[slice, slice]) -> Tensor:
        """Our `A_t`: the score on the layer's axis of each position in a crop of its grid."""
        cropped = attention.within(*crop)
        queries = _join_heads(cropped.queries)
        if layer not in self._axes:
            ink = adaptive_avg_pool2d(self._ink[None].float(), attention.grid)[0][crop]
            self._axes[layer] = discriminant(queries.detach(), ink.flatten().to(queries))
        return (queries @ self._axes[layer]).view(cropped.grid)

    def latent_scores(self, layer: Layer, attention: Attention, crop: tuple[slice, slice], shift: Shift) -> Tensor:
        """For each pixel in a crop of the latents, the score of the 2 × 2 patch that it fell in after `shift`."""
        if layer not in self._axes:
            assert shift == (0, 0), "The ink must lie where it does in the picture."
            cells = [slice(run.start // 2, (run.stop + 1) // 2) for run in crop]
            self.scores(layer, attention, (cells[0], cells[1]))
        scores = (_join_heads(attention.queries) @ self._axes[layer]).view(attention.grid)
        scores = scores.repeat_interleave(2, dim=0).repeat_interleave(2, dim=1)
        return scores.roll((-shift[0], -shift[1]), dims=(0, 1))[crop]


def discriminant(queries: Tensor, ink: Tensor) -> Tensor:
    """The unit direction along which `[positions, width]` queries best predict their `ink`, by ridge regression.

    This is Fisher's linear discriminant. The plain difference between the means of ink and background would also hold
    whatever else varies there, such as the colour of the scenery, and the losses would paint that into the strokes.
    """
    queries = queries - queries.mean(dim=0)
    queries = queries / queries.norm().clamp(min=1e-12)  # Their total variance is now one.
    ink = ink - ink.mean()

    # Both forms give the same axis. The queries of SDXL's deepest layers are 12,800 wide, so the smaller is solved.
    positions, width = queries.shape
    ridge = _RIDGE * torch.eye(min(positions, width)).to(queries)
    if width <= positions:
        axis = torch.linalg.solve(queries.T @ queries + ridge, ink @ queries)
    else:
        axis = torch.linalg.solve(queries @ queries.T + ridge, ink) @ queries
    return normalize(axis, dim=0)


def as_probability(scores: Tensor, glyph: Tensor) -> Tensor:
    """How likely each position is to be ink, once the scores have the glyph's mean and standard deviation."""
    standardised = (scores - scores.mean()) / (scores.var() + 1e-12).sqrt()
    return soft_threshold(standardised * glyph.std() + glyph.mean())


def soft_threshold(coverage: Tensor) -> Tensor:
    """The probability of ink at each position of a map in which the background is about 0 and the ink about 1."""
    return torch.sigmoid(_SIGMOID_SCALE * (coverage - 0.5))


def _join_heads(vectors: Tensor) -> Tensor:
    """`[heads, ..., width]` to `[positions, heads * width]`. A dot product of these sums over the heads."""
    heads_last = vectors.movedim(0, -2)
    return heads_last.flatten(-2).flatten(0, -2)
