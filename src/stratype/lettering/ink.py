"""Segments lettering (the ink) from the surface that it is written on, measures it, and repaints it in another shape.

Pixels are `[3, height, width]` in [-1, 1], on the CPU. Distances between colours are Euclidean.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

_MIN_CONTRAST = 0.25  # A colour that is nearer than this to the background is its texture.
_LEGIBLE_CONTRAST = 0.8  # An unguided preview is washed out, so fainter ink is strengthened to this.
_MAX_TILT = 20  # Degrees.
_COLOUR_SAMPLES = 997  # A prime, so that evenly spaced samples do not line up with the columns.


@dataclass(frozen=True)
class TextGeometry:
    """The centre, size, tilt and stroke width of some lettering, in pixels."""

    x: float
    y: float
    width: float
    height: float
    tilt: float
    """Anticlockwise, in degrees. The width and height are measured along and across it."""
    stroke: float


def find_ink(pixels: Tensor, attended: Tensor) -> Tensor:
    """The mask of the lettering in a crop. `attended` marks the part of it where the model attends to the text.

    Marks are the pixels that stand out from the background, which is the dominant colour of the attended part. Their
    connected components are then filtered. Each per-component tensor here is indexed by the component's label.
    """
    contrast = _distance(pixels, _dominant_colour(pixels[:, attended]))
    marks = contrast > max(_otsu_threshold(contrast[attended]), _MIN_CONTRAST)
    labels = connected_components(marks)
    areas = _count_by_label(labels, marks)

    # What lies off the written surface, or runs along the edge of the crop, is the scenery round a sign.
    is_candidate = _lies_on_surface(labels, attended) & ~_runs_along_border(labels)
    is_attended = is_candidate & (3 * _count_by_label(labels, attended) > areas)
    attended_ink = is_attended[labels]
    if not attended_ink.any():
        return attended_ink

    # The attention may cover only a part of a word. The rest goes on in the same rows and the same colour.
    same_rows = attended.any(dim=1, keepdim=True)
    same_colour = _distance(pixels, _dominant_colour(pixels[:, attended_ink])) < 2 * _MIN_CONTRAST
    continues_text = is_candidate & (2 * _count_by_label(labels, same_rows & same_colour) > areas)

    return _without_specks_and_rim(labels, areas.where(is_attended | continues_text, 0))


def _lies_on_surface(labels: Tensor, attended: Tensor) -> Tensor:
    """For each component, whether most of it has the attended background on all four sides."""
    marks = labels > 0
    backgrounds = connected_components(~marks)
    attended_areas = _count_by_label(backgrounds, attended)
    is_surface = attended_areas > 0.1 * attended_areas.max()
    enclosed = _enclosed_by(is_surface[backgrounds])
    return 2 * _count_by_label(labels, enclosed) > _count_by_label(labels, marks)


def _runs_along_border(labels: Tensor) -> Tensor:
    """For each component, whether a fifth or more of its perimeter is on the border of the crop."""
    border = torch.ones_like(labels, dtype=torch.bool)
    border[1:-1, 1:-1] = False
    perimeter = border | dilate(labels == 0, 1)
    return _count_by_label(labels, border) >= 0.2 * _count_by_label(labels, perimeter)


def _without_specks_and_rim(labels: Tensor, areas: Tensor) -> Tensor:
    """The mask of the components that have an area. If the largest encloses several others, it is a sign's rim."""
    is_large_enough = areas > 0.03 * areas.max()
    ink = is_large_enough[labels]
    largest = labels == areas.argmax()
    enclosed = ink & ~largest & _enclosed_by(largest)
    return enclosed if len(labels[enclosed].unique()) > 1 else ink


def measure_geometry(ink: Tensor) -> TextGeometry:
    """The tilted box of least area round a mask of ink, and the width of its strokes. Steep tilts are penalised."""
    points = ink.nonzero().flip(1) + 0.5  # The (x, y) of the pixels' centres.
    tilts = torch.arange(-_MAX_TILT, _MAX_TILT + 1.0)
    cos = tilts.deg2rad().cos()
    sin = tilts.deg2rad().sin()
    rotations = torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 2, 2)

    low, high = (rotations @ points.T).aminmax(dim=2)
    sizes = high - low + 1
    tilt_penalties = 1 + (tilts / 45) ** 2
    best = (sizes.prod(dim=1) * tilt_penalties).argmin()

    rotated_centre = (low[best] + high[best]) / 2
    x, y = (rotated_centre @ rotations[best]).tolist()
    width, height = sizes[best].tolist()
    return TextGeometry(x, y, width, height, float(tilts[best]), stroke_width(ink.float()))


def stroke_width(coverage: Tensor) -> float:
    """Twice the area over the perimeter, which is the width of a long stroke."""
    slope_y, slope_x = torch.gradient(pad(coverage, (2, 2, 2, 2)))
    perimeter = slope_y.hypot(slope_x).sum()
    return float(2 * coverage.sum() / perimeter)


def replace_ink(pixels: Tensor, ink: Tensor, coverage: Tensor) -> Tensor:
    """Erases `ink` from `pixels`, and paints `coverage` in its colours, which may vary from place to place."""
    if not ink.any():
        background_is_light = (pixels * coverage).sum() > 0
        return pixels.lerp(torch.full_like(pixels, -0.8 if background_is_light else 0.8), coverage)

    halo_radius = math.ceil(stroke_width(ink.float()) / 3)
    background = _fill_holes(pixels, known=~dilate(ink, halo_radius))

    # The strokes' edges are mixed with the background, so only the stronger half of the ink gives its colour.
    contrast = _distance(pixels, background)
    strong_ink = ink & (contrast >= contrast[ink].median())
    offset = _fill_holes(pixels, known=strong_ink) - background
    gain = _LEGIBLE_CONTRAST / _distance(offset, 0).clamp(min=1e-6)
    colour = background + offset * gain.clamp(min=1)
    return background.lerp(colour.clamp(-1, 1), coverage)


def dilate(mask: Tensor, radius: int) -> Tensor:
    """Grows a mask by `radius` in all eight directions."""
    return torch.from_numpy(ndimage.maximum_filter(mask.numpy(), size=2 * radius + 1))


def connected_components(mask: Tensor) -> Tensor:
    """Labels the 8-connected components of a mask from 1, and the rest 0.

    They are numbered in the order of their last pixels. That order breaks ties between components of equal size, so a
    saved recipe depends on it. scipy goes by first pixels, hence the flips.
    """
    flipped_labels, count = ndimage.label(mask.flip(0, 1).numpy(), structure=np.ones((3, 3)))
    labels = torch.from_numpy(flipped_labels).flip(0, 1)
    return torch.where(mask, count + 1 - labels, 0)


def _count_by_label(labels: Tensor, mask: Tensor) -> Tensor:
    """How many pixels of each component lie in `mask`. Label 0 is no component, and counts none."""
    return labels[mask & (labels > 0)].bincount(minlength=int(labels.max()) + 1)


def _enclosed_by(mask: Tensor) -> Tensor:
    """Where there is some of `mask` above, below, to the left and to the right."""
    enclosed = torch.ones_like(mask)
    for dim in (0, 1):
        passed = mask.cumsum(dim)
        enclosed &= (passed > 0) & (passed < mask.sum(dim, keepdim=True))
    return enclosed


def _distance(pixels: Tensor, colour: Tensor | float) -> Tensor:
    return (pixels - colour).square().sum(dim=0).sqrt()


def _dominant_colour(pixels: Tensor) -> Tensor:
    """`[3, 1, 1]`: the mean of the densest cluster of colours in a sample of `[3, n]` pixels."""
    sample = torch.linspace(0, pixels.shape[1] - 1, _COLOUR_SAMPLES).long()
    colours = pixels[:, sample].T
    are_neighbours = torch.cdist(colours, colours) < _MIN_CONTRAST
    densest = are_neighbours.sum(dim=1).argmax()
    return colours[are_neighbours[densest]].mean(dim=0)[:, None, None]


def _otsu_threshold(values: Tensor) -> float:
    """The threshold with the greatest between-class variance (Otsu, 1979)."""
    ordered = values.flatten().sort().values
    count_below = torch.arange(1.0, len(ordered))
    count_above = len(ordered) - count_below
    deviation_below = (ordered - ordered.mean()).cumsum(dim=0)[:-1]
    variance_between = deviation_below.square() / (count_below * count_above)
    return float(ordered[variance_between.argmax()])


def _fill_holes(pixels: Tensor, known: Tensor) -> Tensor:
    """Keeps the `known` pixels, and interpolates the rest from an image pyramid (the pull-push algorithm)."""
    if known.all() or not known.any():
        return pixels
    weights = avg_pool2d(known[None].float(), 2, ceil_mode=True)
    weighted_colours = avg_pool2d(pixels.where(known, 0), 2, ceil_mode=True)
    coarse = _fill_holes(weighted_colours / weights.clamp(min=1e-6), known=weights[0] > 0)
    upsampled = interpolate(coarse[None], known.shape, mode="bilinear")[0]
    return pixels.where(known, upsampled)
