"""Reads what a model wrote unaided, so that a text which is already right keeps the model's own design."""

from collections.abc import Sequence

from PIL import Image

from stratype.core.spec import ModelSpec
from stratype.glyphs import boxes
from stratype.glyphs.outlines import Box
from stratype.lettering.reading import folded, has_reader, read_anywhere
from stratype.lettering.settings import Lettering


def reads_drafts(spec: ModelSpec, settings: Lettering) -> bool:
    """A box, a font or a colour asks for more than the right spelling."""
    is_designed = settings.boxes or settings.fonts or settings.text_colour
    return spec.can_spell and not (is_designed or settings.always) and has_reader()


def already_right(picture: Image.Image, texts: Sequence[str], bounds: Sequence[Box]) -> tuple[int, ...]:
    """The indices of the texts that can be read within their bounds.

    One that is part of another in the same place never counts, since the reader may have found the other.
    """
    right = []
    for index, (text, box) in enumerate(zip(texts, bounds, strict=True)):
        neighbours = [other for other, place in zip(texts, bounds, strict=True) if boxes.overlap(place, box)]
        if sum(folded(text) in folded(other) for other in neighbours) > 1:
            continue
        rows, columns = boxes.slices(box, picture.height, picture.width)
        within_bounds = picture.crop((columns.start, rows.start, columns.stop, rows.stop))
        if read_anywhere(within_bounds, text, at_a_glance=True).right:
            right.append(index)
    return tuple(right)
