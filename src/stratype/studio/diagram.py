"""Draws the model's layers, each in the colour of the prompt that it reads.

It is HTML rather than a picture, so its text keeps its size. `page.css` lays out a U-Net as a U where there is room.
Otherwise, and for a flat stack of blocks, the layers wrap like words.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from stratype.core.layers import POOLED
from stratype.core.selectors import Selector
from stratype.core.spec import ModelSpec
from stratype.studio import markup

_LAYER = Markup('<div class="layer" data-name="{}" title="{}" style="--row:{};--shade:{:.2f}">{}</div>')
_PAINT = Markup('<i class="ink{}" style="left:{:.1%};right:{:.1%}"></i>')
_NAME = Markup('<span class="name">{}</span>')


class Claim(NamedTuple):
    """The prompt of this colour is read where the selector says."""

    colour: int
    selector: Selector
    is_regional: bool = False
    """Whether it is read in only a part of the picture."""


def draw_layers(
    spec: ModelSpec, claims: Sequence[Claim], caption: Sequence[str] = (), change: Mapping[str, float] | None = None
) -> Markup:
    """Later claims win. With `change`, from a probe, each layer is shaded by its own."""
    blocks = {layer.name: layer for layer in spec.layers.blocks}
    levels = sorted({layer.level for layer in blocks.values()})
    names_by_claim = {claim: spec.layers.resolve(claim.selector) for claim in claims}
    largest_change = max(change.values()) if change else 0

    layers = []
    for name in spec.layers.names:
        if name == POOLED:
            row = len(levels)
            hint = "The pooled text vector, which conditions every layer"
        else:
            row = levels.index(blocks[name].level)
            hint = blocks[name].paper_name
        parts = [_tile(name, [claim for claim in claims if name in names_by_claim[claim]])]
        shade = 0.0
        if change:
            parts.append(markup.box("change", f"{change[name]:.0%}"))
            shade = change[name] / (largest_change or 1)
        layers.append(_LAYER.format(name, hint, row, shade, Markup().join(parts)))

    if len(levels) == 1:
        drawing = markup.box("stack-of-layers", layers)
    else:
        sides = [spec.size // spec.vae_scale_factor // 2**level for level in levels]
        labels = [markup.box("level", f"{side}×{side}") for side in sides]
        drawing = markup.box("stack-of-layers u", markup.box("levels", labels), layers)
    return markup.box("diagram", drawing, caption)


def _tile(name: str, claims: Sequence[Claim]) -> Markup:
    """A window colours its share of the tile's width, and a region only a band along its foot."""
    whole = [_PAINT.format(0, 0, 0)]
    bands = []
    for colour, selector, is_regional in claims:
        paint = _PAINT.format(colour, selector.window.start, 1 - selector.window.end)
        if not is_regional:
            whole.append(paint)
        elif name != POOLED:
            bands.append(markup.box("band", paint))
    return markup.box("tile", whole, markup.box("bands", bands), _NAME.format(name))
