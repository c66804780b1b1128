"""Sets texts in a picture: in given boxes, or in the manner of the lettering that the model drew there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from stratype.glyphs import boxes
from stratype.glyphs.outlines import Box, Glyphs, Outline
from stratype.glyphs.shaping import shape_text
from stratype.lettering.ink import Hand, stroke_width
from stratype.lettering.settings import Lettering, parse_box

# How far a text may be bent towards the model's hand and still be read with ease, in times its width and its strokes'.
_STRETCH = (0.7, 1.3)
_WEIGHT = (0.65, 1.2)


@dataclass(frozen=True)
class Layout:
    """A picture to set texts in. They stay within `bounds`."""

    width: int
    height: int
    font: Path | None
    bounds: Box = boxes.WHOLE

    def coverage(self, outline: Outline) -> Tensor:
        return torch.from_numpy(outline.coverage(self.width, self.height))

    def em(self, text: str, box: Box) -> float:
        """The size of `text` when it fills `box`, in pixels to the em."""
        left, top, right, bottom = self._shaped(text, box).outline.bounds
        width, height = boxes.sides(box)
        return min(width * self.width / (right - left), height * self.height / (bottom - top))

    def set_in_box(self, text: str, box: Box) -> Glyphs:
        return self._shaped(text, box).placed(box, picture_aspect=self.width / self.height)

    def set_by_hand(self, texts: Sequence[str], hand: Hand, smallest: float) -> list[Glyphs]:
        """`texts`, one under another, with the place, area, tilt and weight of `hand`.

        They grow to `smallest` pixels to the em where there is room, and move or shrink to stay in bounds.
        """
        room = np.array(boxes.sides(_with_margin(self.bounds)))
        size = np.minimum((hand.width / self.width, hand.height / self.height), room)
        while True:
            rows = boxes.bands(boxes.around(hand.x / self.width, hand.y / self.height, *size), len(texts))
            block, ems = zip(
                *(self._set_in_row(t, row, hand, len(texts)) for t, row in zip(texts, rows, strict=True)), strict=True
            )
            placed, scale = self._kept_in_bounds(block)
            if scale * min(ems) >= smallest or (size == room).all():
                return placed
            size = np.minimum(1.1 * size, room)  # A side that meets the bounds stops, so the lines may break anew.

    def _shaped(self, text: str, box: Box) -> Glyphs:
        width, height = boxes.sides(box)
        return shape_text(text, self.font, aspect=width * self.width / (height * self.height))

    def _set_in_row(self, text: str, row: Box, hand: Hand, rows: int) -> tuple[Glyphs, float]:
        """The text, and its size in pixels to the em."""
        shaped, (width, height), aspect = self._shaped(text, row), boxes.sides(row), self.width / self.height
        wanted = width / height * aspect / shaped.aspect
        stretch = float(np.clip(wanted, *_STRETCH))
        if rows == 1:  # What stretching cannot make up is shared between the two sides, so that the area is kept.
            excess = math.sqrt(wanted / stretch)
            row = boxes.around(*boxes.centre(row), width / excess, height * excess)
        plain = shaped.placed(row, picture_aspect=aspect, stretch=stretch).outline
        em = boxes.sides(plain.bounds)[1] * self.height / boxes.sides(shaped.outline.bounds)[1]
        stroke = stroke_width(self.coverage(plain))
        weight = float(np.clip(hand.stroke / stroke, *_WEIGHT) - 1) * stroke / em
        return shaped.placed(row, picture_aspect=aspect, tilt=hand.tilt, stretch=stretch, weight=weight), em

    def _kept_in_bounds(self, block: Sequence[Glyphs]) -> tuple[list[Glyphs], float]:
        """The texts, and the scale that they were shrunk to."""
        extent = np.reshape(boxes.union(glyphs.outline.bounds for glyphs in block), (2, 2))
        low, high = np.reshape(_with_margin(self.bounds), (2, 2))
        scale = min(1.0, *((high - low) / (extent[1] - extent[0])))
        reach = scale * (extent[1] - extent[0]) / 2
        shift = extent.mean(0).clip(low + reach, high - reach) - scale * extent.mean(0)
        matrix = scale * np.eye(2)
        return [replace(g, outlines=tuple(o.transformed(matrix, shift) for o in g.outlines)) for g in block], scale


def character_size(glyphs: Glyphs, rows: int, columns: int) -> float:
    """The longer side of a text's largest character, in cells of a grid."""
    sides = (boxes.sides(outline.bounds) for outline in glyphs.outlines)
    return max(max(width * columns, height * rows) for width, height in sides)


def fixed_boxes(texts: Sequence[str], settings: Lettering, bounds: Box = boxes.WHOLE) -> list[Box]:
    """The user's boxes, or else one row of the bounds for each text: the most room that they can have together."""
    if settings.boxes:
        return [parse_box(box) for box in settings.boxes]
    return boxes.bands(_with_margin(bounds), len(texts))


def _with_margin(bounds: Box) -> Box:
    width, height = boxes.sides(bounds)
    return boxes.padded(bounds, -0.04 * width, -0.04 * height)
