"""Draws the U-Net's layers as a U, each in the colour of the prompt that it reads."""

from collections.abc import Mapping

from markupsafe import Markup

from stratype.backends.unet.backbone import UNetBackbone
from stratype.core.layers import POOLED
from stratype.core.selectors import ALWAYS, Selector, Window
from stratype.errors import StratypeError
from stratype.studio import markup

_WIDTH, _LEFT, _TOP, _DROP, _TILE = 760, 52, 4, 30, 30
_LAYER = Markup(
    '<g class="layer" data-name="{name}" transform="translate({x:.1f} {y})"><title>{hint}</title>{paint}'
    '<text x="{middle:.1f}" y="19">{name}</text><rect class="reach" y="-200" width="{pitch:.1f}" height="400"/></g>'
)
_PAINT = Markup('<rect class="ink{}" x="{:.1f}" width="{:.1f}" height="{}" rx="5"/>')
_LEVEL = Markup('<text class="level" y="{0}" dy="4">{1}×{1}</text><path d="M{2} {0}H{3}"/>')


def draw_unet(model: UNetBackbone, selectors: Mapping[int, str], *caption: str) -> Markup:
    """`selectors` are by the number of their prompt, and later ones win. A window colours its share of a tile."""
    blocks = {layer.name: layer for layer in model.spec.layers.blocks}
    claims: dict[str, list[tuple[int, Window]]] = {name: [(0, ALWAYS)] for name in model.spec.layers.names}
    for colour, text in selectors.items():
        try:
            selector = Selector.parse(text)
            for name in model.spec.layers.resolve(selector):
                claims[name].append((colour, selector.window))
        except StratypeError:  # It is still being typed. Drawing a picture will say what is wrong.
            continue

    pitch, bottom = (_WIDTH - _LEFT) / len(claims), max(layer.level for layer in blocks.values())
    top, tile = min(layer.level for layer in blocks.values()), pitch - 3
    parts = [
        _LEVEL.format(
            _TOP + (level - top) * _DROP + _TILE // 2,
            model.spec.size // model.spec.vae_scale_factor >> level,
            _LEFT,
            _WIDTH,
        )
        for level in range(top, bottom + 1)
    ]
    for index, (name, own) in enumerate(claims.items()):
        paint = [_PAINT.format(ink, tile * span.start, tile * (span.end - span.start), _TILE) for ink, span in own]
        hint = "The summary of the prompt that every layer hears" if name == POOLED else blocks[name].paper_name
        x, y = _LEFT + index * pitch, _TOP + _DROP * (bottom - top + 1 if name == POOLED else blocks[name].level - top)
        parts.append(
            _LAYER.format(name=name, x=x, y=y, hint=hint, paint=Markup().join(paint), middle=tile / 2, pitch=pitch)
        )
    height = 2 * _TOP + _DROP * (bottom - top + (POOLED in claims)) + _TILE
    drawing = Markup('<svg viewBox="0 0 {} {}">{}</svg>').format(_WIDTH, height, Markup().join(parts))
    return markup.box("unet", drawing, markup.box("caption", caption))
