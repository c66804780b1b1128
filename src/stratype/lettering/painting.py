"""Paints the right glyphs on a preview, in place of the model's own lettering, so that they stand out.

Colours are `[3, 1, 1]` in [-1, 1], or else whole pictures.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from stratype.glyphs import boxes
from stratype.lettering import masks
from stratype.lettering.ink import erase_ink, ink_colour
from stratype.lettering.layout import Layout, character_size
from stratype.lettering.placement import TextRegion, WantedText, reduction

_BLACK = torch.full((3, 1, 1), -0.85)
_WHITE = torch.full((3, 1, 1), 0.95)
_MIN_CONTRAST_RATIO = 2  # White on orange or on teal, as signs are painted, has just more than this.
_GOOD_CONTRAST_RATIO = 4.5  # What WCAG asks of text.
_MAX_CLUTTER = 0.12  # The share of the ground round a text that may be of other colours, before it needs an outline.
_MIN_STRIPE_SHARE = 0.2
_OUTLINE_WIDTH = 0.13  # Of a character's size.
_MIN_OUTLINE_WIDTH = 0.85  # Latent pixels. The VAE smears a thinner one into the strokes.
_MAX_HALO = 0.15  # How far erasing reaches past the old ink, as a share of a region's shorter side.
_MARGIN = 2  # Latent pixels.


def prior_image(
    pixels: Tensor, regions: Sequence[TextRegion], texts: Sequence[WantedText], layout: Layout, vae_scale_factor: int
) -> Tensor:
    """A text has the colour that it was given, or else that of the lettering which it replaces, or black or white."""
    painted = pixels.clone()
    for region in regions:
        outline_widths = {}
        for index, glyphs in region.texts.items():
            size = character_size(glyphs, layout.height, layout.width)
            outline_widths[index] = max(_OUTLINE_WIDTH * size, _MIN_OUTLINE_WIDTH * vae_scale_factor)
        rows, columns = _surroundings(region, max(outline_widths.values()), layout, vae_scale_factor)

        crop = painted[:, rows, columns]
        ink = region.ink[rows, columns]
        old_colour = None
        if region.surface is not None and masks.area(ink):
            erased = erase_ink(crop, ink, region.surface[rows, columns])
            old_colour = ink_colour(crop, ink, erased)
            crop = erased
        for index, glyphs in region.texts.items():
            coverage = layout.coverage(glyphs.outline)[rows, columns]
            crop = _painted(crop, coverage, outline_widths[index], texts[index], old_colour)
        painted[:, rows, columns] = crop
    return painted


def _surroundings(
    region: TextRegion, outline_width: float, layout: Layout, vae_scale_factor: int
) -> tuple[slice, slice]:
    """The part of a large picture that holds a region, its outline, and some board to fill the old ink from."""
    box = boxes.WHOLE
    if reduction(layout, vae_scale_factor) > 1:
        width, height = boxes.sides(region.bounds)
        halo = _MAX_HALO * min(width * layout.width, height * layout.height)
        margin = max(outline_width, halo) + _MARGIN * vae_scale_factor
        box = boxes.padded(region.bounds, margin / layout.width, margin / layout.height)
    return boxes.slices(box, layout.height, layout.width)


def contrast_ratio(first: Tensor, second: Tensor) -> float:
    """WCAG's, from 1 to 21."""
    darker, lighter = sorted([_luminance(first), _luminance(second)])
    return (lighter + 0.05) / (darker + 0.05)


def _painted(
    pixels: Tensor, coverage: Tensor, outline_width: float, text: WantedText, old_colour: Tensor | None
) -> Tensor:
    """Where its ground is patterned, or too like its colour, the text gets an outline."""
    strokes = coverage >= coverage.max() / 2
    outline = (outline_width + 1 - masks.distance_to(strokes, outline_width + 1)).clamp(0, 1)

    surroundings = masks.within(pixels, outline > 0)
    given_colour = torch.tensor(text.colour).view(3, 1, 1) / 127.5 - 1 if text.colour else None
    ground = _ground_for(_WHITE if given_colour is None else given_colour, surroundings)
    clutter = (masks.distance(surroundings, ground[:, 0]) > 2 * masks.GROUND_TOLERANCE).float().mean()

    if given_colour is not None:
        colour = given_colour
        if contrast_ratio(colour, ground) < _MIN_CONTRAST_RATIO:
            return pixels.lerp(_opposite(colour), outline).lerp(colour, coverage)
    elif old_colour is not None:
        colour = _strengthened(old_colour, strokes, ground)
    else:
        colour = _opposite(ground)

    if clutter > _MAX_CLUTTER:  # The ground's main colour clears the pattern.
        pixels = pixels.lerp(ground, outline)
    return pixels.lerp(colour, coverage)


def _ground_for(colour: Tensor, surroundings: Tensor) -> Tensor:
    """The commonest colour of `[3, n]` pixels. Of two that are both common, as in stripes, the less like `colour`."""
    first, *others = masks.common_colours(surroundings, 2)
    grounds = [first]
    for other in others:
        share = (masks.distance(surroundings, other[:, 0]) < masks.GROUND_TOLERANCE).float().mean()
        if share > _MIN_STRIPE_SHARE and masks.distance(other, first) > 2 * masks.GROUND_TOLERANCE:
            grounds.append(other)
    return max(grounds, key=lambda ground: contrast_ratio(colour, ground))


def _strengthened(colours: Tensor, strokes: Tensor, ground: Tensor) -> Tensor:
    """A preview's ink is washed out, so it is made lighter or darker until it stands out well."""
    typical = masks.within(colours, strokes).median(dim=1).values.view(3, 1, 1)
    extreme = _WHITE if _luminance(typical) > _luminance(ground) else _BLACK
    if contrast_ratio(extreme, ground) < _MIN_CONTRAST_RATIO:
        return _opposite(ground)
    for share in (0, 0.2, 0.4, 0.6, 0.8):
        if contrast_ratio(typical.lerp(extreme, share), ground) >= _GOOD_CONTRAST_RATIO:
            return colours.lerp(extreme, share)
    return extreme


def _opposite(colour: Tensor) -> Tensor:
    """White on any colour that it stands out from, and otherwise black."""
    return _WHITE if contrast_ratio(_WHITE, colour) >= 3 else _BLACK


def _luminance(colour: Tensor) -> float:
    srgb = (colour.flatten().clamp(-1, 1) + 1) / 2
    red, green, blue = torch.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    return float(0.2126 * red + 0.7152 * green + 0.0722 * blue)
