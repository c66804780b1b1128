"""Draws the model's layers as a U, each in the colour of the prompt that it reads."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from markupsafe import Markup

from stratype.core.layers import POOLED, LayerMap
from stratype.core.selectors import ALWAYS, Selector, Window
from stratype.core.spec import ModelSpec
from stratype.errors import StratypeError
from stratype.studio import markup

_WIDTH = 760
_LEFT_MARGIN = 52
_TOP_MARGIN = 4
_ROW_HEIGHT = 30
_TILE_GAP = 3

_TILE = Markup(
    '<g class="layer" data-name="{name}" transform="translate({x:.1f} {y})"><title>{hint}</title>{paint}'
    '<text x="{middle:.1f}" y="19">{name}</text><rect class="reach" y="-200" width="{width:.1f}" height="400"/></g>'
)
_PAINT = Markup('<rect class="ink{colour}" x="{x:.1f}" width="{width:.1f}" height="{height}" rx="5"/>')
_LEVEL = Markup('<text class="level" y="{y}" dy="4">{side}×{side}</text><path d="M{left} {y}H{right}"/>')


class _Claim(NamedTuple):
    """The prompt of this colour is read during this window."""

    colour: int
    window: Window


def draw_unet(spec: ModelSpec, selectors: Mapping[int, str], *caption: str) -> Markup:
    """`selectors` are by the number of their prompt, and later ones win. A window colours its share of a tile."""
    blocks = {layer.name: layer for layer in spec.layers.blocks}
    finest = min(layer.level for layer in spec.layers.blocks)
    coarsest = max(layer.level for layer in spec.layers.blocks)
    level_count = coarsest - finest + 1

    parts = []
    for row in range(level_count):
        y = _TOP_MARGIN + row * _ROW_HEIGHT + _ROW_HEIGHT // 2
        side = spec.size // spec.vae_scale_factor // 2 ** (finest + row)
        parts.append(_LEVEL.format(y=y, side=side, left=_LEFT_MARGIN, right=_WIDTH))

    column_width = (_WIDTH - _LEFT_MARGIN) / len(spec.layers.names)
    tile_width = column_width - _TILE_GAP
    for column, (name, claims) in enumerate(_claims_by_layer(spec.layers, selectors).items()):
        if name == POOLED:
            row = level_count
            hint = "The pooled text vector, which conditions every layer"
        else:
            row = blocks[name].level - finest
            hint = blocks[name].paper_name
        x = _LEFT_MARGIN + column * column_width
        y = _TOP_MARGIN + row * _ROW_HEIGHT
        paint = _paint(claims, tile_width)
        parts.append(
            _TILE.format(name=name, x=x, y=y, hint=hint, paint=paint, middle=tile_width / 2, width=column_width)
        )

    row_count = level_count + 1 if POOLED in spec.layers.names else level_count
    height = 2 * _TOP_MARGIN + row_count * _ROW_HEIGHT
    drawing = Markup('<svg viewBox="0 0 {} {}">{}</svg>').format(_WIDTH, height, Markup().join(parts))
    return markup.box("unet", drawing, markup.box("caption", caption))


def _claims_by_layer(layers: LayerMap, selectors: Mapping[int, str]) -> dict[str, list[_Claim]]:
    claims = {name: [_Claim(0, ALWAYS)] for name in layers.names}
    for colour, text in selectors.items():
        try:
            selector = Selector.parse(text)
            names = layers.resolve(selector)
        except StratypeError:  # It is still being typed. Drawing a picture will say what is wrong.
            continue
        for name in names:
            claims[name].append(_Claim(colour, selector.window))
    return claims


def _paint(claims: Sequence[_Claim], tile_width: float) -> Markup:
    rectangles = []
    for colour, window in claims:
        x = tile_width * window.start
        width = tile_width * (window.end - window.start)
        rectangles.append(_PAINT.format(colour=colour, x=x, width=width, height=_ROW_HEIGHT))
    return Markup().join(rectangles)
