"""What one pass of the sampler draws on: the whole picture, or a close-up of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from stratype.core.selectors import ALWAYS, Selector
from stratype.core.spec import ModelSpec
from stratype.generation.close_ups import (
    CloseUp,
    check_reachable_size,
    close_up_of_mask,
    close_up_of_text,
    font_sizes,
    patch_mask,
    written_box,
)
from stratype.generation.init_image import InitImage, Inpainting
from stratype.generation.mending import OldLettering, find_old_lettering, mending_strength, with_tone_of
from stratype.generation.prompts import PicturePrompt
from stratype.generation.request import Request
from stratype.glyphs.boxes import clipped
from stratype.glyphs.outlines import Box
from stratype.lettering.layout import Layout, fixed_places
from stratype.lettering.methods import METHODS
from stratype.lettering.settings import Lettering, parse_corners

_MAX_MENDING_STRENGTH = 0.6
_BOX_MARGIN = 0.02  # Of a close-up's shorter side.
_MIN_SIZE_IN_OLD_PLACE = 0.5  # Of the size that a text would have if it filled the mask.


@dataclass(frozen=True)
class Canvas:
    layout: Layout
    lettering: Lettering
    """With its boxes in fractions of the canvas."""
    init_image: InitImage | None = None
    close_up: CloseUp | None = None
    is_mending: bool = False
    """Whether only the letters are to change, and their board is to stay."""
    ink_colour: str | None = None
    """That of the lettering which is being replaced. A text takes it if it is given no other."""

    @property
    def inpainting(self) -> Inpainting | None:
        return self.init_image.inpainting if self.init_image else None

    @property
    def picture_layout(self) -> Layout:
        """The finished picture's size, and the room for texts in it."""
        if self.inpainting is None:
            return self.layout
        return Layout(*self.inpainting.original.size, self.layout.font, self.inpainting.region)

    @property
    def zoom(self) -> float:
        """The canvas's pixels to one of the finished picture's."""
        if self.close_up:
            return self.close_up.zoom
        return self.layout.width / self.inpainting.original.width if self.inpainting else 1

    def prompt(self, prompt: PicturePrompt) -> PicturePrompt:
        return self.close_up.prompt(prompt) if self.close_up else prompt

    def in_picture(self, box: Box) -> Box:
        return self.close_up.in_picture(box) if self.close_up else box

    def picture(self, drawn: Image.Image) -> Image.Image:
        if self.is_mending and self.init_image:
            drawn = with_tone_of(self.init_image.image, drawn)
        return self.inpainting.paste(drawn) if self.inpainting else drawn

    def for_mending(self, strength: float) -> "Canvas":
        init_image = self.init_image and replace(self.init_image, strength=strength)
        return replace(self, init_image=init_image, is_mending=True)


def first_canvas(whole: Canvas, request: Request, spec: ModelSpec, texts: Sequence[str]) -> Canvas:
    """Lettering within a mask gets a close-up where that helps, and mends any old lettering that the mask covers.

    It does neither if the user has chosen the working size.
    """
    is_size_fixed = request.sampling.width or request.sampling.height or request.crops_inpainting
    if not texts or whole.init_image is None or whole.inpainting is None or is_size_fixed:
        return whole
    close_up = close_up_of_mask(whole.inpainting, texts, whole.lettering, whole.init_image.image.size, spec)
    canvas = whole
    if close_up:
        canvas = _close_up_canvas(whole.inpainting, whole.lettering, close_up, whole.init_image.strength)

    assert canvas.init_image is not None
    assert canvas.init_image.mask is not None
    old = find_old_lettering(canvas.init_image.image, canvas.init_image.mask) if _may_mend(request) else None
    if old is None:
        return canvas
    lettering = _in_place_of(old, texts, canvas)
    mask = ImageChops.darker(canvas.init_image.mask, _mask_of_boxes(lettering, canvas.layout))
    init_image = replace(canvas.init_image, image=old.erased, mask=mask)
    strength = request.sampling.strength or mending_strength(request.sampling.steps or spec.steps)
    return replace(canvas, init_image=init_image, lettering=lettering, ink_colour=old.colour).for_mending(strength)


def _may_mend(request: Request) -> bool:
    """Regions, windows and a high strength all ask for the masked part to be painted afresh."""
    has_windows = any(Selector.parse(selector).window != ALWAYS for selector, _ in request.layers)
    is_strong = (request.sampling.strength or 0) > _MAX_MENDING_STRENGTH
    return _paints_glyphs(request.lettering) and not (request.regions or has_windows or is_strong)


def _paints_glyphs(lettering: Lettering) -> bool:
    """The other methods only steer what the model draws, which is too little in the short run that mends."""
    return lettering.method in METHODS and METHODS[lettering.method].uses_prior


def check_text_sizes(whole: Canvas, request: Request, spec: ModelSpec, texts: Sequence[str]) -> None:
    zoom = first_canvas(whole, request, spec, texts).zoom
    check_reachable_size(texts, whole.lettering, whole.picture_layout, zoom, spec)


def _in_place_of(old: OldLettering, texts: Sequence[str], canvas: Canvas) -> Lettering:
    """A text without a box goes where the old one stood. Several, or one that would be cramped there, fill the mask."""
    if canvas.lettering.boxes:
        return canvas.lettering
    places = fixed_places(texts, canvas.lettering, canvas.layout.bounds)
    if len(texts) == 1:
        [in_mask] = font_sizes(texts, canvas.lettering, canvas.layout, places)
        [in_old_place] = font_sizes(texts, canvas.lettering, canvas.layout, [old.place])
        if in_old_place >= _MIN_SIZE_IN_OLD_PLACE * in_mask:
            places = [old.place]
    return replace(canvas.lettering, boxes=tuple(map(written_box, places)))


def _mask_of_boxes(lettering: Lettering, layout: Layout) -> Image.Image:
    """Given any more of a blank board than the texts' own boxes, the model would make marks on it."""
    mask = Image.new("L", (layout.width, layout.height))
    for place in map(parse_corners, lettering.boxes):
        ImageDraw.Draw(mask).polygon(np.multiply(place, mask.size).ravel().tolist(), fill=255)
    return mask.filter(ImageFilter.MaxFilter(2 * round(_BOX_MARGIN * min(mask.size)) + 1))


def _close_up_canvas(inpainting: Inpainting, lettering: Lettering, close_up: CloseUp, strength: float = 1) -> Canvas:
    """`lettering` has its boxes in fractions of the picture."""
    init_image = replace(inpainting, window=close_up.window).scaled_to(close_up.size, strength)
    layout = Layout(*close_up.size, lettering.font, init_image.region)
    return Canvas(layout, close_up.lettering(lettering), init_image, close_up)


def small_text_canvas(
    picture: Image.Image, text: str, lettering: Lettering, first: Canvas, spec: ModelSpec, steps: int
) -> Canvas | None:
    """A close-up that letters a text again, if it was too small on the `first` canvas. `lettering` is its alone."""
    [place] = map(parse_corners, lettering.boxes)
    [font_size] = font_sizes([text], lettering, Layout(*picture.size, lettering.font), [place])
    close_up = close_up_of_text(picture.size, place, font_size, first.zoom, spec)
    if close_up is None:
        return None
    mask = patch_mask(picture.size, place, font_size, first.inpainting.mask if first.inpainting else None)
    canvas = _close_up_canvas(Inpainting(picture, mask), lettering, close_up)
    return canvas.for_mending(mending_strength(steps)) if _paints_glyphs(lettering) else canvas


def lettering_of_one(lettering: Lettering, index: int, placed: Box) -> Lettering:
    """The settings for one of the texts. If the user gave it no box, it stays where it was `placed`."""
    box = lettering.boxes[index] if lettering.boxes else written_box(clipped(placed))
    fonts = lettering.fonts[index : index + 1] if len(lettering.fonts) > 1 else lettering.fonts
    colours = lettering.text_colour[index : index + 1] if len(lettering.text_colour) > 1 else lettering.text_colour
    return replace(lettering, boxes=(box,), fonts=fonts, text_colour=colours, trace=False)
