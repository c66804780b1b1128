"""Picks a typeface for each picture whose texts were given no font, so that their design varies from seed to seed."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from stratype.errors import StratypeError
from stratype.glyphs.shaping import BUNDLED_FONT, shape_text
from stratype.lettering.layout import Layout
from stratype.lettering.placement import TextRegion, WantedText, find_regions
from stratype.lettering.previews import Preview
from stratype.lettering.prior import smallest_character

STURDY_TYPEFACES = (
    BUNDLED_FONT,
    BUNDLED_FONT.with_name("LeagueSpartan-Bold.otf"),
    BUNDLED_FONT.with_name("Dosis-ExtraBold.otf"),
)
FINE_TYPEFACES = (
    BUNDLED_FONT.with_name("DejaVuSerif-Bold.ttf"),
    BUNDLED_FONT.with_name("RobotoSlab-Bold.otf"),
    BUNDLED_FONT.with_name("ComicNeue-Bold.otf"),
)
_MIN_FINE_CHARACTER = 4.5  # Latent pixels. In smaller type the VAE loses serifs and thin strokes.
_NOISE_SAMPLES = 32


def draw_lot(first_latents: Tensor) -> int:
    """A number that stands for the seed, which a caller of `steer` never tells us. Rounding leaves signs alone."""
    signs = first_latents.flatten()[:_NOISE_SAMPLES] > 0
    return zlib.crc32(bytes(signs.tolist()))


def find_regions_in_any_typeface(
    preview: Preview, layout: Layout, texts: Sequence[WantedText], vae_scale_factor: int, lot: int
) -> list[TextRegion]:
    """`find_regions`, with the texts that have no font in the bundled typeface that `lot` picks."""
    unset = [text.words for text in texts if text.font is None]

    def regions_in(typefaces: Sequence[Path]) -> list[TextRegion]:
        choices = [font for font in typefaces if _can_set(unset, font)]
        typeface = choices[lot % len(choices)]
        return find_regions(
            preview, layout, [replace(text, font=text.font or typeface) for text in texts], vae_scale_factor
        )

    regions = regions_in(STURDY_TYPEFACES + FINE_TYPEFACES)
    if unset and smallest_character(regions, (layout.height, layout.width)) < _MIN_FINE_CHARACTER * vae_scale_factor:
        return regions_in(STURDY_TYPEFACES)
    return regions


def _can_set(texts: Sequence[str], font: Path) -> bool:
    try:
        for text in texts:
            shape_text(text, font)
    except StratypeError:
        return False
    return True
