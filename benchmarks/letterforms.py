"""Measures drawn letters: how far their design is from a font's, and how much stray colour they hold.

    python -m benchmarks.letterforms

That prints the scale of the distance, from signs that are rendered in `mini`'s four typefaces with no model. The first
of them is the font that lettering aims at, so its distance is the measure's floor.

A garbled letter is far from the font too. As a measure of variety, use the distance only on pictures that read right.
"""

import math
from random import Random

import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares
from scipy.spatial import KDTree

from benchmarks.signs import ink_mask, random_sign
from mini.world import fonts, looks, subjects
from mini.world.canvas import to_image
from mini.world.scenes import SIGN, Subject, compose
from stratype.glyphs import boxes
from stratype.glyphs.shaping import shape_text

HALO = 2  # How many pixels round a mask of ink may still hold some of it.
ZOOM = 3  # Outlines are traced at this many points to a pixel.
POINT_SPACING = 0.01  # Along the font's outline, in ems.
MAX_WEIGHT = 0.06  # How far the font's edges may move in or out, in ems. Beyond that, its strokes vanish or merge.
MAX_TILT = math.radians(25)
STRAY_DISTANCE = 0.2  # In RGB, whose channels run from 0 to 1.


def letterform_distance(picture, ink, text, font=None):
    """The mean distance between the drawn outline and the font's, as a fraction of the letters' height.

    `ink` is a mask of the lettering in the picture. The font's text first takes on the place, tilt, width, height and
    weight that fit the drawing best, so what remains is a difference of design. It is NaN if nothing is drawn.
    """
    drawn = outline_points(ink_coverage(picture, ink)) if ink.any() else []
    if len(drawn) < ZOOM**2:
        return math.nan
    drawn_size = np.ptp(drawn, axis=0).clip(min=1)
    drawn = drawn - (drawn.min(axis=0) + drawn.max(axis=0)) / 2
    drawn_tree = KDTree(drawn)

    glyphs = shape_text(text, font, aspect=drawn_size[0] / drawn_size[1])
    points, normals = points_and_normals(glyphs.outline)
    points = points - boxes.centre(glyphs.outline.bounds)
    first_scale = drawn_size / boxes.sides(glyphs.outline.bounds)

    def distances(parameters):
        """From each point of either outline to the nearest of the other, in pixels."""
        x, y, width, height, tilt, weight = parameters
        rotation = np.array([[math.cos(tilt), -math.sin(tilt)], [math.sin(tilt), math.cos(tilt)]])
        fitted = ((points + weight * normals) * first_scale * (width, height)) @ rotation + (x, y)
        to_drawn, _ = drawn_tree.query(fitted)
        to_fitted, _ = KDTree(fitted).query(drawn)
        return to_drawn, to_fitted

    def residuals(parameters):
        """Both directions count alike, whatever their numbers of points."""
        return np.concatenate([one_way / math.sqrt(len(one_way)) for one_way in distances(parameters)])

    lowest = (-np.inf, -np.inf, 0.5, 0.5, -MAX_TILT, -MAX_WEIGHT)
    highest = (np.inf, np.inf, 1.5, 1.5, MAX_TILT, MAX_WEIGHT)
    fit = least_squares(residuals, (0, 0, 1, 1, 0, 0), bounds=(lowest, highest), x_scale="jac", ftol=1e-3)

    to_drawn, to_fitted = distances(fit.x)
    _, _, _, height, _, weight = fit.x
    height_in_ems = max(boxes.sides(outline.bounds)[1] for outline in glyphs.outlines) + 2 * weight
    return float((to_drawn.mean() + to_fitted.mean()) / 2 / (height_in_ems * first_scale[1] * height))


def stray_colour(picture, ink):
    """The share of the pixels in and beside the strokes whose colour is no blend of the ink's and the ground's."""
    if not ink.any():
        return math.nan
    _, residue = unmix(picture, ink)
    return float((residue[grown(ink, 1)] > STRAY_DISTANCE).mean())


def ink_coverage(picture, ink):
    """How much of each pixel is ink. This places an edge to a fraction of a pixel, which the mask cannot."""
    coverage, _ = unmix(picture, ink)
    return np.where(grown(ink, 1), coverage, 0)


def unmix(picture, ink):
    """For each pixel, the share of ink in the nearest blend of ink and ground, and its distance from that blend."""
    pixels = np.asarray(picture.convert("RGB")) / 255
    surroundings = grown(ink, HALO + 1) & ~grown(ink, HALO - 1)
    ground_colour = np.median(pixels[surroundings], axis=0)
    contrasts = np.linalg.norm(pixels - ground_colour, axis=2)
    solid_ink = ink & (contrasts >= np.median(contrasts[ink]))  # The strokes' edges are mixed with the ground.
    towards_ink = np.median(pixels[solid_ink], axis=0) - ground_colour

    offsets = pixels - ground_colour
    shares = offsets @ towards_ink / max(towards_ink @ towards_ink, 1e-9)
    residue = np.linalg.norm(offsets - shares[..., None] * towards_ink, axis=2)
    return shares.clip(0, 1), residue


def grown(mask, radius):
    return ndimage.maximum_filter(mask, size=2 * radius + 1)


def outline_points(coverage):
    """`[n, 2]`: the (x, y) of points where the coverage crosses a half, in pixels."""
    inside = ndimage.zoom(np.pad(coverage, 1), ZOOM, order=1, mode="nearest", grid_mode=True) > 0.5
    across = np.argwhere(inside[:, 1:] != inside[:, :-1]) + np.array([0, 0.5])
    down = np.argwhere(inside[1:] != inside[:-1]) + np.array([0.5, 0])
    return np.concatenate([across, down])[:, ::-1] / ZOOM


def points_and_normals(outline):
    """Evenly spaced points on an outline, and how each moves as the strokes grow bolder."""
    points = []
    normals = []
    for curve, bolder_curve in zip(outline.curves, outline.emboldened(1).curves, strict=True):
        length = np.linalg.norm(np.diff(curve, axis=0), axis=1).sum()
        t = np.linspace(0, 1, math.ceil(length / POINT_SPACING), endpoint=False)
        bernstein_basis = np.stack([(1 - t) ** 2, 2 * t * (1 - t), t**2], axis=1)
        points.append(bernstein_basis @ curve)
        normals.append(bernstein_basis @ (bolder_curve - curve))
    return np.concatenate(points), np.concatenate(normals)


def main():
    for name, texts in {"characters": list("0135689&%"), "words": ["AM", "IS", "OR", "BED", "GAS", "WIN"]}.items():
        for face in fonts.FACES:
            distances = []
            for seed, text in enumerate(texts * 2):
                sign = random_sign(text, seed)
                sprite = subjects.sign(text, looks.COLOURS[sign.colour], face)
                picture = to_image(compose(Random(seed), Subject(sprite, SIGN, text=text), sign.place))
                distances.append(letterform_distance(picture, ink_mask(sign, picture), text))
            print(f"{name} in {face}: median distance {np.nanmedian(distances):.1%} of their height")


if __name__ == "__main__":
    main()
