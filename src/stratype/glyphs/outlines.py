"""Closed outlines of quadratic curves: making them bolder, placing them in a picture, and filling them in."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]
Box = tuple[float, float, float, float]  # left, top, right, bottom

_FLATNESS = 0.02  # How far, in pixels, a chord may stray from the curve that it stands for.
_MITRE_LIMIT = 2.0  # How many times further than its edges a sharp corner may move.


@dataclass(frozen=True, eq=False)
class Outline:
    """The edge of some ink, with x to the right and y down.

    Each contour is `[2n, 2]`: on-curve and control points by turns, going round with the ink on the right. A straight
    edge is a curve whose control point is its middle.
    """

    contours: tuple[Points, ...]

    @cached_property
    def curves(self) -> Points:
        """`[n, 3, 2]`: the start, control point and end of each curve."""
        return np.concatenate([np.stack([c[::2], c[1::2], np.roll(c[::2], -1, axis=0)], axis=1) for c in self.contours])

    @property
    def points(self) -> Points:
        """`[2n, 2]`: every control point, those on the curves included."""
        return np.concatenate(self.contours)

    @cached_property
    def bounds(self) -> Box:
        """The smallest upright box round the ink."""
        trace = _along(self.curves, 8).reshape(-1, 2)
        (left, top), (right, bottom) = trace.min(axis=0).tolist(), trace.max(axis=0).tolist()
        return left, top, right, bottom

    def transformed(self, matrix: Points, shift: Points) -> Self:
        """The outline with each point p moved to `matrix @ p + shift`."""
        return replace(self, contours=tuple(contour @ matrix.T + shift for contour in self.contours))

    def emboldened(self, distance: float) -> Self:
        """The outline with every edge moved out by `distance`, or in if that is negative."""
        return replace(self, contours=tuple(contour + distance * _mitres(contour) for contour in self.contours))

    def coverage(self, width: int, height: int) -> NDArray[np.float32]:
        """`[height, width]`: the share of each pixel under ink, in a picture that spans 0 to 1 on both axes."""
        curves = self.curves * (width, height)
        bow = np.abs(curves[:, 0] - 2 * curves[:, 1] + curves[:, 2]).max() / 4
        trace = _along(curves, 1 + int(math.sqrt(bow / _FLATNESS)))
        starts, ends = _cut_at_pixel_edges(trace[:, :-1].reshape(-1, 2), trace[:, 1:].reshape(-1, 2))

        # A rising edge inks all that lies to its right, and a falling one takes that back. So each piece shares its
        # rise between its own pixel and the next, and a running sum along each row gives the exact areas.
        x, y = ((starts + ends) / 2).T
        rise = np.where((y >= 0) & (y < height), starts[:, 1] - ends[:, 1], 0)
        spill, column = np.modf(x.clip(0, width))
        pixel = y.clip(0, height - 1).astype(int) * (width + 2) + column.astype(int)
        steps = np.bincount(np.r_[pixel, pixel + 1], np.r_[rise * (1 - spill), rise * spill], height * (width + 2))
        area = steps.reshape(height, -1)[:, :width].cumsum(axis=1)
        return np.where(area > 1e-9, area.clip(max=1), 0).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Glyphs:
    """A text's characters and their outlines, in reading order. Spaces have none, and are left out.

    A character is what a reader would call one: a letter with its accents, or a ligature that the script demands.
    """

    text: str
    characters: tuple[str, ...]
    outlines: tuple[Outline, ...]

    @cached_property
    def outline(self) -> Outline:
        """The outline of the whole text."""
        return Outline(tuple(contour for outline in self.outlines for contour in outline.contours))

    @property
    def aspect(self) -> float:
        """The ink's width over its height."""
        left, top, right, bottom = self.outline.bounds
        return (right - left) / (bottom - top)

    def placed(
        self, box: Box, *, picture_aspect: float = 1.0, tilt: float = 0.0, stretch: float = 1.0, weight: float = 0.0
    ) -> Self:
        """The shaped text in the middle of `box`, as large as fits. Both are in fractions of the picture's sides.

        `weight` is added to the thickness of each stroke, in ems; at 0.07 either way, the bundled font's dots merge
        or vanish. `stretch` multiplies the width. `tilt` then turns the fitted text about its middle, anticlockwise in
        degrees, so its corners may leave the box. `picture_aspect` is the picture's width over its height.
        """
        bold = replace(self, outlines=tuple(o.emboldened(weight / 2) for o in self.outlines)) if weight else self
        ink, frame = np.reshape(bold.outline.bounds, (2, 2)), np.reshape(box, (2, 2))
        scale = ((frame[1] - frame[0]) * (picture_aspect, 1) / ((ink[1] - ink[0]) * (stretch, 1))).min()
        cos, sin = math.cos(math.radians(tilt)), math.sin(math.radians(tilt))
        matrix = scale * np.diag([1 / picture_aspect, 1]) @ [[cos, sin], [-sin, cos]] @ np.diag([stretch, 1])
        shift = frame.mean(axis=0) - matrix @ ink.mean(axis=0)
        return replace(self, outlines=tuple(outline.transformed(matrix, shift) for outline in bold.outlines))


def _along(curves: Points, chords: int) -> Points:
    """`[n, chords + 1, 2]`: points at even steps along each curve, from end to end."""
    t = np.linspace(0, 1, chords + 1)
    return np.stack([(1 - t) ** 2, 2 * t * (1 - t), t**2], axis=1) @ curves


def _mitres(contour: Points) -> Points:
    """The move of each point that takes both of its edges one unit away from the ink."""
    edges = np.diff(contour, axis=0, append=contour[:1])
    after = edges[:, ::-1] * (1, -1) / np.linalg.norm(edges, axis=1, keepdims=True).clip(1e-12)
    before = np.roll(after, 1, axis=0)
    mitres: Points = (before + after) / (1 + (before * after).sum(axis=1, keepdims=True)).clip(2 / _MITRE_LIMIT**2)
    return mitres


def _cut_at_pixel_edges(starts: Points, ends: Points) -> tuple[Points, Points]:
    """Cuts line segments wherever x or y is a whole number, so that each piece lies within one pixel."""
    owners, cuts = [np.arange(len(starts))] * 2, [np.zeros(len(starts)), np.ones(len(starts))]
    for start, end in zip(starts.T, ends.T, strict=True):
        first = np.floor(np.minimum(start, end)) + 1
        counts = (np.ceil(np.maximum(start, end)) - first).clip(0).astype(int)
        owner = np.repeat(np.arange(len(starts)), counts)
        line = first[owner] + np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
        owners.append(owner)
        cuts.append((line - start[owner]) / (end - start)[owner])
    owner, cut = np.concatenate(owners), np.concatenate(cuts)
    order = np.argsort(2 * owner + cut)
    owner, cut = owner[order], cut[order]
    points = starts[owner] + cut[:, None] * (ends - starts)[owner]
    same = owner[:-1] == owner[1:]
    return points[:-1][same], points[1:][same]
