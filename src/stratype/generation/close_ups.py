"""A close-up: a window on a picture, which the model redraws enlarged, so that small type spans enough latents."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from stratype.core.regions import WHOLE_PICTURE, Region
from stratype.core.spec import ModelSpec
from stratype.errors import StratypeError
from stratype.generation.init_image import Inpainting, Size
from stratype.generation.prompts import PicturePrompt
from stratype.glyphs import boxes
from stratype.glyphs.corners import Corners, bounds
from stratype.glyphs.outlines import Box
from stratype.lettering.layout import Layout, fixed_places
from stratype.lettering.settings import Lettering, parse_corners
from stratype.settings import MAX_SIDE

MIN_TYPE_PIXELS = 6
"""The least font size in the finished picture. Below it, even plain rendered type cannot be read."""

# Font sizes in latent pixels to the em.
_SMALL_TYPE = 3
_COMFORTABLE_TYPE = 6

_SUBJECT_SHARE = 0.75  # How much of a close-up's side is redrawn, at most. The rest shows the model the surroundings.
_MAX_AREA = 4  # Times the area that the model was trained on.
_MIN_GAIN = 1.25  # A close-up that enlarges less than this is not worth its loss of context.
_MIN_SIDE = 32
_PATCH_MARGIN = 0.3  # Round a small text, in ems.


@dataclass(frozen=True)
class CloseUp:
    picture_size: Size
    window: tuple[int, int, int, int]
    """Left, top, right and bottom, in the picture's pixels."""
    size: Size
    """The size that the model draws the window at."""

    @property
    def zoom(self) -> float:
        window_width, _ = boxes.sides(self.window)
        return self.size[0] / window_width

    def lettering(self, lettering: Lettering) -> Lettering:
        """The settings, with their boxes in fractions of the window."""
        places = map(parse_corners, lettering.boxes)
        return replace(lettering, boxes=tuple(written_box(self._inside(place)) for place in places))

    def prompt(self, prompt: PicturePrompt) -> PicturePrompt:
        """The prompt, with what the window shows of its regions."""
        regions = []
        for route in prompt.regions:
            region = Region(*self._inside(route.region).ravel().tolist())
            if boxes.area(region) > 0:
                regions.append(replace(route, region=region))
        return replace(prompt, regions=tuple(regions))

    def in_picture(self, box: Box) -> Box:
        """A box in fractions of the window, in fractions of the picture."""
        pixels = np.reshape(box, (2, 2)) * boxes.sides(self.window) + self.window[:2]
        left, top, right, bottom = (pixels / self.picture_size).ravel().tolist()
        return left, top, right, bottom

    def _inside(self, points: Box | Corners) -> np.ndarray:
        """Points in fractions of the picture, in fractions of the window, and clipped to it."""
        pixels = np.reshape(points, (-1, 2)) * self.picture_size
        fractions: np.ndarray = (pixels - self.window[:2]) / boxes.sides(self.window)
        return fractions.clip(0, 1)


def close_up_of_mask(
    inpainting: Inpainting, texts: Sequence[str], lettering: Lettering, working_size: Size, spec: ModelSpec
) -> CloseUp | None:
    """A close-up of the mask, if drawing the whole picture would lose its detail or leave the type small."""
    picture = Layout(*inpainting.original.size, lettering.font, inpainting.region)
    font_size = min(font_sizes(texts, lettering, picture, fixed_places(texts, lettering, picture.bounds)))
    whole_zoom = working_size[0] / picture.width
    is_reduced = picture.width - working_size[0] >= spec.side_multiple
    if not is_reduced and font_size * whole_zoom >= _COMFORTABLE_TYPE * spec.vae_scale_factor:
        return None
    close_up = _close_up(inpainting.original.size, inpainting.extent, font_size, spec)
    return close_up if close_up.zoom >= _MIN_GAIN * whole_zoom else None


def close_up_of_text(
    picture_size: Size, place: Corners, font_size: float, zoom: float, spec: ModelSpec
) -> CloseUp | None:
    """A close-up of one text, if its type was too small for the latents when it was drawn at `zoom`."""
    if font_size * zoom >= _SMALL_TYPE * spec.vae_scale_factor:
        return None
    width, height = picture_size
    margin = _PATCH_MARGIN * font_size
    close_up = _close_up(picture_size, boxes.padded(bounds(place), margin / width, margin / height), font_size, spec)
    return close_up if close_up.zoom > zoom else None


def patch_mask(picture_size: Size, place: Corners, font_size: float, within: Image.Image | None) -> Image.Image:
    """White on a text's place, fading out over a margin round it. It keeps `within` the user's mask."""
    margin = _PATCH_MARGIN * font_size
    mask = Image.new("L", picture_size)
    polygon = [tuple(corner) for corner in (np.array(place) * picture_size - 0.5).round().tolist()]
    draw = ImageDraw.Draw(mask)
    draw.polygon(polygon, fill=255)
    draw.line([*polygon, *polygon[:2]], fill=255, width=2 * math.ceil(margin) + 1, joint="curve")
    mask = mask.filter(ImageFilter.BoxBlur(margin / 3))
    return mask if within is None else ImageChops.darker(mask, within)


def written_box(place: Box | Corners | np.ndarray) -> str:
    """A box or four corners, as `Lettering` keeps them."""
    return ",".join(map(str, np.ravel(place).tolist()))


def font_sizes(texts: Sequence[str], lettering: Lettering, picture: Layout, places: Sequence[Corners]) -> list[float]:
    """The size of each text in its place, in the picture's pixels to the em."""
    return list(map(Layout.font_size_between, picture.for_texts(lettering.fonts, len(texts)), texts, places))


def check_reachable_size(
    texts: Sequence[str], lettering: Lettering, picture: Layout, zoom: float, spec: ModelSpec
) -> None:
    """Refuses texts that would be too small even with all the room there is, and with a close-up.

    `zoom` is how much the first pass enlarges the picture.
    """
    places = fixed_places(texts, lettering, picture.bounds)
    limit = "box" if lettering.boxes else "picture" if picture.bounds == WHOLE_PICTURE else "mask"
    for text, place, size in zip(texts, places, font_sizes(texts, lettering, picture, places), strict=True):
        close_up = close_up_of_text((picture.width, picture.height), place, size, zoom, spec)
        if size < MIN_TYPE_PIXELS:
            raise StratypeError(
                f"The text {text!r} is too small to read: its type would be {math.floor(size)} pixels high, "
                f"and needs {MIN_TYPE_PIXELS}. Use a shorter text or a larger {limit}."
            )
        if size * (close_up.zoom if close_up else zoom) < _SMALL_TYPE * spec.vae_scale_factor:
            raise StratypeError(
                f"The text {text!r} is too small for this model to draw, and too long for a close-up. "
                "Split it into several texts, each with its own box."
            )


def _close_up(picture_size: Size, subject: Box, font_size: float, spec: ModelSpec) -> CloseUp:
    """A window round `subject`. It is drawn at the model's own size, or larger where the type needs that."""
    wanted = np.array(boxes.sides(subject)) * picture_size / _SUBJECT_SHARE
    wanted = np.minimum(wanted, picture_size)
    # The shorter side is drawn at the model's size at least, so the longer one may reach `_MAX_AREA` times that.
    longest_side = min(_MAX_AREA * spec.size, MAX_SIDE)
    max_zoom = min(math.sqrt(_MAX_AREA * spec.size**2 / wanted.prod()), longest_side / wanted.max())
    comfortable_zoom = _COMFORTABLE_TYPE * spec.vae_scale_factor / font_size
    zoom = max(spec.size / wanted.max(), min(comfortable_zoom, max_zoom))

    sides = np.minimum(np.maximum(wanted, spec.size / zoom), picture_size).round().astype(int)
    size = np.maximum((sides * zoom / spec.side_multiple).round().astype(int) * spec.side_multiple, _MIN_SIDE)
    centre = np.array(boxes.centre(subject)) * picture_size
    left, top = (centre - sides / 2).round().astype(int).clip(0, picture_size - sides).tolist()
    width, height = sides.tolist()
    return CloseUp(picture_size, (left, top, left + width, top + height), (int(size[0]), int(size[1])))
