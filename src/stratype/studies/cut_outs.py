"""Compares subjects that have been cut out of their pictures, so that no backdrop counts towards a score."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image
from scipy import ndimage

from stratype.studies.segmenter import Mask, Segmenter

_OUTLINE_SIDE = 64
_GREY = (128, 128, 128)
_MARGIN = 1.25
"""The side of a cut-out's picture over that of its subject. It outlasts the centre crop that judges make."""


@dataclass(frozen=True)
class CutOut:
    picture: Image.Image
    mask: Mask

    def on_grey(self) -> Image.Image:
        """The subject alone, in the middle of a grey square that it nearly fills."""
        box = self._square(_MARGIN)
        stencil = Image.fromarray(self.mask).crop(box)
        return Image.composite(self.picture.convert("RGB").crop(box), Image.new("RGB", stencil.size, _GREY), stencil)

    @cached_property
    def outline(self) -> Mask:
        """The mask, centred and scaled to fill a square. Its proportions are kept."""
        return self._boxed(self.mask)

    @cached_property
    def body(self) -> Mask:
        """The part of `outline` that is the largest connected component of the mask."""
        pieces, _ = ndimage.label(self.mask, np.ones((3, 3)))
        largest = np.bincount(pieces[self.mask], minlength=1).argmax()
        return self._boxed(self.mask & (pieces == largest))

    def _boxed(self, mask: Mask) -> Mask:
        square = Image.fromarray(mask).convert("L").crop(self._square(1))
        return np.asarray(square.resize((_OUTLINE_SIDE, _OUTLINE_SIDE), Image.Resampling.BILINEAR)) > 127

    def _square(self, margin: float) -> tuple[int, int, int, int]:
        left, top, right, bottom = Image.fromarray(self.mask).getbbox() or (0, 0, *self.picture.size)
        side = round(margin * max(right - left, bottom - top))
        left = (left + right - side) // 2
        top = (top + bottom - side) // 2
        return left, top, left + side, top + side


def cut_out(segmenter: Segmenter, pictures: Sequence[Image.Image]) -> list[CutOut]:
    return list(map(CutOut, pictures, segmenter.masks(pictures)))


def outline_overlap(subject: CutOut, photos: Sequence[CutOut]) -> float:
    """The intersection over union of the subject's outline with that of the photo whose pose fits best.

    A part that floats free of the body counts towards the union alone, as a part in the wrong place does.
    """
    overlaps = []
    for photo in photos:
        intersection = (subject.body & photo.outline).sum()
        union = (subject.outline | photo.outline).sum()
        overlaps.append(float(intersection / max(union, 1)))
    return max(overlaps)
