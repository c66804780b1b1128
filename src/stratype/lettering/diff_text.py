"""What Diff-Text (Zhang et al., 2023) adds to a Canny ControlNet: localised attention and contrastive prompts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from stratype.core.layers import Grid
from stratype.core.prompts import Prompt, Words

CARRIER_WORDS = (
    "billboard", "blackboard", "board", "label", "logo", "marquee",
    "notice", "promotions", "sign", "slogan", "whiteboard",
)  # fmt: skip
"""Things that carry text. These are the words that Diff-Text looks for."""

_CARRIER = re.compile(rf"\b(?:{'|'.join(CARRIER_WORDS)})s?\b", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class DiffTextConfig:
    """The defaults are those of the authors' code."""

    attention_gain: float = 6.0
    attention_end: float = 0.3
    """How far through sampling the attention is localised."""
    edge_guidance: float = 2.0
    """The scale of the negative image prompt, which steers away from a blank edge map. 1 turns it off."""
    frame_weight: float = 0.06
    """The share of the positive image prompt, whose edge map has a frame round each text."""

    @property
    def is_contrastive(self) -> bool:
        return self.edge_guidance != 1 or self.frame_weight != 0


PLAIN_CONTROLNET = DiffTextConfig(attention_end=0, edge_guidance=1, frame_weight=0)


def carrier_words(prompt: Prompt) -> Iterator[tuple[str, str]]:
    """Each word for a thing that carries text, and the words that come before it."""
    words = " ".join(piece.text for piece in prompt.pieces if isinstance(piece, Words))
    for match in _CARRIER.finditer(words):
        yield match[0], words[: match.start()]


def attention_factors(masks: Tensor, grid: Grid, gain: float) -> Tensor:
    """`[pictures, cells]`: what a carrier word's attention is multiplied by, from `[pictures, height, width]` masks."""
    resized = interpolate(masks[:, None], grid, mode="bilinear", align_corners=True)
    factors: Tensor = gain * resized.flatten(1)
    return factors


def localised_attention_change(probabilities: Tensor, values: Tensor, is_carrier: Tensor, factors: Tensor) -> Tensor:
    """What attention's output gains when the carrier words' columns are multiplied by `factors`, after the softmax.

    `probabilities` is `[pictures, heads, cells, tokens]`, `values` is `[pictures, heads, tokens, width]`, and
    `is_carrier` is `[pictures, tokens]`. The rows are not normalised again.
    """
    from_carriers = probabilities @ (values * is_carrier[:, None, :, None])
    return (factors[:, None, :, None] - 1) * from_carriers


def contrastive_predictions(with_edges: Tensor, with_contrast: Tensor, config: DiffTextConfig) -> Tensor:
    """A negative and a positive half, which ordinary classifier-free guidance turns into Diff-Text's prediction.

    Each argument has the negative prompt's predictions, and then the positive one's. `with_edges` had the glyphs' edges
    in both halves. `with_contrast` had a blank map in the first, and the framed edges in the second. The result is
    `blank + edge_guidance * (negative - blank) + guidance * (lerp(positive, framed, frame_weight) - negative)`.
    """
    negative, positive = with_edges.chunk(2)
    blank, framed = with_contrast.chunk(2)
    away_from_blank = (config.edge_guidance - 1) * (negative - blank)
    return torch.cat([negative + away_from_blank, positive.lerp(framed, config.frame_weight) + away_from_blank])
