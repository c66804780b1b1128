"""Sets texts in a picture: in given boxes, or with the geometry of the lettering that the model drew there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from stratype.glyphs import boxes, corners
from stratype.glyphs.corners import Corners
from stratype.glyphs.outlines import Box, Glyphs, Outline
from stratype.glyphs.shaping import shape_text
from stratype.lettering.ink import TextGeometry, stroke_width
from stratype.lettering.settings import Lettering, for_each_text, parse_corners

# How far a text may be scaled to match the model's lettering and still be easy to read.
_STRETCH_RANGE = (0.7, 1.3)  # Times its width.
_STROKE_RANGE = (0.65, 1.2)  # Times the width of its strokes.

_MARGIN = 0.04  # Of each side of the bounds.
_GROWTH = 1.1  # A text that is too small grows by this factor at each try.


@dataclass(frozen=True)
class Layout:
    """A picture to set texts in. They stay within `bounds`."""

    width: int
    height: int
    font: Path | None
    bounds: Box = boxes.WHOLE

    def coverage(self, outline: Outline) -> Tensor:
        return torch.from_numpy(outline.coverage(self.width, self.height))

    def font_size(self, text: str, box: Box) -> float:
        """The size of `text` when it fills `box`, in pixels to the em."""
        text_width, text_height = boxes.sides(self._shaped(text, box).outline.bounds)
        box_width, box_height = boxes.sides(box)
        return min(box_width * self.width / text_width, box_height * self.height / text_height)

    def set_in_box(self, text: str, box: Box) -> Glyphs:
        return self._shaped(text, box).placed(box, picture_aspect=self.width / self.height)

    def font_size_between(self, text: str, place: Corners) -> float:
        """The mean size of `text` when it fills four corners."""
        return self.font_size(text, self._flat_box(place))

    def set_between(self, text: str, place: Corners) -> Glyphs:
        """`text` as large as fits four corners, and in their perspective."""
        if corners.is_upright(place):
            return self.set_in_box(text, corners.bounds(place))
        box = self._flat_box(place)
        in_unit_square = self.set_in_box(text, box).transformed(np.diag(1 / np.array(boxes.sides(box))), np.zeros(2))
        return corners.in_perspective(in_unit_square, place)

    def for_texts(self, fonts: Sequence[Path | None], count: int) -> list["Layout"]:
        """This layout with each text's font. `fonts` holds none, one for all, or one for each."""
        return [replace(self, font=font) for font in for_each_text(fonts, count, self.font)]

    def set_like(
        self,
        texts: Sequence[str],
        geometry: TextGeometry,
        min_font_size: float,
        fonts: Sequence[Path | None] = (),
        keep_area: bool = False,
    ) -> list[Glyphs]:
        """`texts`, one under another, with the place, size, tilt and stroke width of `geometry`.

        They grow to `min_font_size` where there is room, and move or shrink to stay in bounds. With `keep_area`, a text
        of other proportions than `geometry` covers as much as it does, rather than fitting within it.
        """
        layouts = self.for_texts(fonts, len(texts))
        max_size = np.array(boxes.sides(_with_margin(self.bounds)))
        size = np.minimum((geometry.width / self.width, geometry.height / self.height), max_size)
        while True:
            box = boxes.around(geometry.x / self.width, geometry.y / self.height, *size)
            block = []
            font_sizes = []
            for text, layout, row in zip(texts, layouts, boxes.bands(box, len(texts)), strict=True):
                glyphs, font_size = layout._set_in_row(text, row, geometry, keep_area=keep_area)
                block.append(glyphs)
                font_sizes.append(font_size)

            block, scale = self._kept_in_bounds(block)
            if scale * min(font_sizes) >= min_font_size or (size == max_size).all():
                return block
            size = np.minimum(_GROWTH * size, max_size)  # One side may stop first, so the lines may break anew.

    def _flat_box(self, place: Corners) -> Box:
        """An upright box at the origin, of the size that the corners' surface appears to have."""
        width, height = corners.flat_size(place, self.width, self.height)
        return 0, 0, width / self.width, height / self.height

    def _shaped(self, text: str, box: Box) -> Glyphs:
        width, height = boxes.sides(box)
        return shape_text(text, self.font, aspect=width * self.width / (height * self.height))

    def _set_in_row(self, text: str, row: Box, geometry: TextGeometry, *, keep_area: bool) -> tuple[Glyphs, float]:
        """The placed text, and its font size."""
        shaped = self._shaped(text, row)
        picture_aspect = self.width / self.height
        row_width, row_height = boxes.sides(row)
        stretch_to_fill = row_width / row_height * picture_aspect / shaped.aspect
        stretch = float(np.clip(stretch_to_fill, *_STRETCH_RANGE))
        if keep_area:  # The row takes the stretched text's proportions, so that the text fills it.
            excess = math.sqrt(stretch_to_fill / stretch)
            row = boxes.around(*boxes.centre(row), row_width / excess, row_height * excess)

        upright = shaped.placed(row, picture_aspect=picture_aspect, stretch=stretch).outline
        _, placed_height = boxes.sides(upright.bounds)
        _, height_in_ems = boxes.sides(shaped.outline.bounds)
        font_size = placed_height * self.height / height_in_ems

        font_stroke = stroke_width(self.coverage(upright))
        stroke_scale = float(np.clip(geometry.stroke / font_stroke, *_STROKE_RANGE))
        weight = (stroke_scale - 1) * font_stroke / font_size
        glyphs = shaped.placed(row, picture_aspect=picture_aspect, tilt=geometry.tilt, stretch=stretch, weight=weight)
        return glyphs, font_size

    def _kept_in_bounds(self, block: Sequence[Glyphs]) -> tuple[list[Glyphs], float]:
        """The texts, shrunk and moved together until they are in bounds, and the scale that they were shrunk to."""
        corners = np.reshape(boxes.union(glyphs.outline.bounds for glyphs in block), (2, 2))
        size = corners[1] - corners[0]
        centre = corners.mean(axis=0)
        top_left, bottom_right = np.reshape(_with_margin(self.bounds), (2, 2))

        scale = min(1.0, *((bottom_right - top_left) / size))
        half_size = scale * size / 2
        new_centre = centre.clip(top_left + half_size, bottom_right - half_size)
        shift = new_centre - scale * centre
        return [glyphs.transformed(scale * np.eye(2), shift) for glyphs in block], scale


def character_size(glyphs: Glyphs, rows: int, columns: int) -> float:
    """The longer side of a text's largest character, in pixels of a picture with so many rows and columns."""
    largest = 0.0
    for outline in glyphs.outlines:
        width, height = boxes.sides(outline.bounds)
        largest = max(largest, width * columns, height * rows)
    return largest


def fixed_places(texts: Sequence[str], settings: Lettering, bounds: Box = boxes.WHOLE) -> list[Corners]:
    """The user's boxes, or else one row of the bounds for each text: the most room that they can have together."""
    if settings.boxes:
        return [parse_corners(box) for box in settings.boxes]
    return [corners.corners_of(row) for row in boxes.bands(_with_margin(bounds), len(texts))]


def set_in_fixed_places(texts: Sequence[str], settings: Lettering, layout: Layout, bounds: Box) -> list[Glyphs]:
    """Each text in its own font, filling its place."""
    layouts = layout.for_texts(settings.fonts, len(texts))
    return list(map(Layout.set_between, layouts, texts, fixed_places(texts, settings, bounds)))


def _with_margin(bounds: Box) -> Box:
    width, height = boxes.sides(bounds)
    return boxes.padded(bounds, -_MARGIN * width, -_MARGIN * height)
