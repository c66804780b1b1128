"""Paints the right glyphs on a preview, in place of the model's own lettering, so that they stand out.

Colours are `[3, 1, 1]` in [-1, 1], or else whole pictures.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from stratype.lettering import masks
from stratype.lettering.ink import erase_ink, ink_colour
from stratype.lettering.layout import Layout, character_size
from stratype.lettering.placement import TextRegion, WantedText

_BLACK = torch.full((3, 1, 1), -0.85)
_WHITE = torch.full((3, 1, 1), 0.95)
_MIN_CONTRAST_RATIO = 2  # White on orange or on teal, as signs are painted, has just more than this.
_GOOD_CONTRAST_RATIO = 4.5  # What WCAG asks of text.
_MAX_CLUTTER = 0.12  # The share of the ground round a text that may be of other colours, before it needs an outline.
_MIN_STRIPE_SHARE = 0.2
_OUTLINE_WIDTH = 0.13  # Of a character's size.
_MIN_OUTLINE_WIDTH = 0.85  # Latent pixels. The VAE smears a thinner one into the strokes.


def prior_image(
    pixels: Tensor, regions: Sequence[TextRegion], texts: Sequence[WantedText], layout: Layout, vae_scale_factor: int
) -> Tensor:
    """A text has the colour that it was given, or else that of the lettering which it replaces, or black or white."""
    for region in regions:
        old_colour = None
        if region.surface is not None and region.ink.any():
            erased = erase_ink(pixels, region.ink, region.surface)
            old_colour = ink_colour(pixels, region.ink, erased)
            pixels = erased
        for index, glyphs in region.texts.items():
            size = character_size(glyphs, layout.height, layout.width)
            outline_width = max(_OUTLINE_WIDTH * size, _MIN_OUTLINE_WIDTH * vae_scale_factor)
            pixels = _painted(pixels, layout.coverage(glyphs.outline), outline_width, texts[index], old_colour)
    return pixels


def contrast_ratio(first: Tensor, second: Tensor) -> float:
    """WCAG's, from 1 to 21."""
    darker, lighter = sorted([_luminance(first), _luminance(second)])
    return (lighter + 0.05) / (darker + 0.05)


def _painted(
    pixels: Tensor, coverage: Tensor, outline_width: float, text: WantedText, old_colour: Tensor | None
) -> Tensor:
    """Where its ground is patterned, or too like its colour, the text gets an outline."""
    strokes = coverage >= coverage.max() / 2
    outline = (outline_width + 1 - masks.distance_to(strokes)).clamp(0, 1)

    surroundings = pixels[:, outline > 0]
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
    typical = colours[:, strokes].median(dim=1).values.view(3, 1, 1)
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
