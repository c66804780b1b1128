"""Whether some texts can be lettered, as far as that can be known before sampling."""

import math
from collections.abc import Sequence

from stratype.errors import StratypeError, option
from stratype.glyphs.boxes import WHOLE, area, clipped
from stratype.glyphs.corners import bounds
from stratype.glyphs.shaping import check_font
from stratype.lettering.layout import Layout, fixed_places
from stratype.lettering.settings import Lettering, parse_corners

_MIN_FONT_SIZE = 3  # Latent pixels to the em.


def check_options(texts: Sequence[str], settings: Lettering, layout: Layout) -> None:
    """Refuses a font or boxes that cannot serve. These are the user's mistakes even where the text is only inferred."""
    for font in settings.fonts:
        check_font(font)
    listed = ", ".join(map(repr, texts))
    for keyword, values in (("font", settings.fonts), ("text_colour", settings.text_colour)):
        if len(values) not in (0, 1, len(texts)):
            raise StratypeError(
                f"Give one {option(keyword)}, or one for each text: there are {len(values)}, for {listed}."
            )
    if settings.boxes and len(settings.boxes) != len(texts):
        raise StratypeError(f"Give one box for each text: the boxes number {len(settings.boxes)}, for {listed}.")
    for written in settings.boxes:
        box = bounds(parse_corners(written))
        if area(clipped(box, layout.bounds)) < 0.9 * area(box):
            raise StratypeError(f"The box {written} reaches outside the mask, where nothing is redrawn.")


def check_legible_size(texts: Sequence[str], settings: Lettering, layout: Layout, vae_scale_factor: int) -> None:
    """Refuses texts that the font cannot set, or that would be too small to draw even with all the room there is."""
    min_size = _MIN_FONT_SIZE * vae_scale_factor
    layouts = layout.for_texts(settings.fonts, len(texts))
    for text, text_layout, place in zip(texts, layouts, fixed_places(texts, settings, layout.bounds), strict=True):
        size = text_layout.font_size_between(text, place)
        if size < min_size:
            raise StratypeError(
                f"The text {text!r} is too small for this model to draw: its type would be {math.floor(size)} pixels "
                f"high, and needs {min_size}. Use a shorter text or a larger {_what_limits_size(settings, layout)}."
            )


def _what_limits_size(settings: Lettering, layout: Layout) -> str:
    if settings.boxes:
        return "box"
    return "picture" if layout.bounds == WHOLE else "mask"
