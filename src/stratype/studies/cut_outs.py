"""Compares subjects that have been cut out of their pictures, so that no backdrop counts towards a score."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from stratype.studies.segmenter import Mask, Segmenter

_OUTLINE_SIDE = 64
_GREY = (128, 128, 128)
_MARGIN = 1.25
"""The side of a cut-out's picture over that of its subject. It outlasts the centre crop that judges make."""
_RIM = 3
"""The pixels at the edge of an outline, which are shaded or mixed with the backdrop."""
_SHIFTS = range(-8, 9, 2)
_STABILISER = 0.01
"""SSIM's constant: a variance of brightness well below this counts as plain."""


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
        return self._boxed(Image.fromarray(self.mask)) > 0.5

    @cached_property
    def body(self) -> Mask:
        """The part of `outline` that is the largest connected component of the mask."""
        pieces, _ = ndimage.label(self.mask, np.ones((3, 3)))
        largest = np.bincount(pieces[self.mask], minlength=1).argmax()
        return self._boxed(Image.fromarray(self.mask & (pieces == largest))) > 0.5

    @cached_property
    def surface(self) -> NDArray[np.float64]:
        """The brightness from 0 to 1 at each pixel well inside `outline`, and NaN at the others."""
        inside = ndimage.binary_erosion(self.outline, iterations=_RIM)
        return np.where(inside, self._boxed(self.picture), np.nan)

    @property
    def mean_colour(self) -> NDArray[np.float64]:
        return np.asarray(np.asarray(self.picture.convert("RGB"))[self.mask].mean(0) / 255)

    def _boxed(self, picture: Image.Image) -> NDArray[np.float64]:
        square = picture.convert("L").crop(self._square(1))
        resized = square.resize((_OUTLINE_SIDE, _OUTLINE_SIDE), Image.Resampling.BILINEAR)
        return np.asarray(resized, np.float64) / 255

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


def colour_match(subject: CutOut, photos: Sequence[CutOut]) -> float:
    """One minus the distance between the mean colours, in an RGB cube of side 1, and at least 0."""
    if not subject.mask.any():
        return 0.0
    wanted = np.mean([photo.mean_colour for photo in photos], axis=0)
    return max(1 - float(np.linalg.norm(subject.mean_colour - wanted)), 0.0)


def pattern_match(subject: CutOut, photos: Sequence[CutOut]) -> float:
    """How alike the markings are where the two outlines overlap, with the photo and the small shift that fit best.

    It is the contrast and structure term of SSIM (Wang et al. 2004), so two plain surfaces match too.
    """
    best = 0.0
    for photo, down, across in product(photos, _SHIFTS, _SHIFTS):
        shifted = ndimage.shift(photo.surface, (down, across), order=0, cval=np.nan)
        shared = np.isfinite(subject.surface + shifted)
        smaller_area = min(np.isfinite(subject.surface).sum(), np.isfinite(photo.surface).sum())
        if shared.sum() <= max(smaller_area / 2, 1):  # A small patch would match by chance.
            continue
        covariance = np.cov(subject.surface[shared], shifted[shared])
        best = max(best, float((2 * covariance[0, 1] + _STABILISER) / (covariance.trace() + _STABILISER)))
    return best
