"""Masks and colours of a picture on the CPU. Pixels are `[3, height, width]` in [-1, 1]."""

from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy import ndimage
from scipy.spatial import ConvexHull
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from stratype.glyphs import boxes
from stratype.glyphs.outlines import Box

MIN_CONTRAST = 0.25  # A colour that is nearer than this to the background is its texture.
GROUND_TOLERANCE = 0.4  # How far a surface's colour may stray, with the light, from its dominant one.
_COLOUR_SAMPLES = 997  # A prime, so that evenly spaced samples do not line up with the columns.


def box_mask(box: Box, rows: int, columns: int) -> Tensor:
    mask = torch.zeros(rows, columns, dtype=torch.bool)
    mask[boxes.slices(box, rows, columns)] = True
    return mask


def bounding_box(mask: Tensor) -> Box:
    height, width = mask.shape
    indices = mask.nonzero()
    top, left = indices.amin(dim=0).tolist()
    bottom, right = (indices.amax(dim=0) + 1).tolist()
    return left / width, top / height, right / width, bottom / height


def dilate(mask: Tensor, radius: int) -> Tensor:
    """Grows a mask by `radius` in all eight directions."""
    return torch.from_numpy(ndimage.maximum_filter(mask.numpy(), size=2 * radius + 1))


def depth(mask: Tensor) -> Tensor:
    """How far each pixel of a mask lies from the nearest one outside it, or from the picture's edge."""
    distances = ndimage.distance_transform_edt(np.pad(mask.numpy(), 1))
    return torch.from_numpy(distances[1:-1, 1:-1]).float()


def distance_to(mask: Tensor) -> Tensor:
    """How far each pixel lies from the nearest one of a mask."""
    return torch.from_numpy(ndimage.distance_transform_edt(~mask.numpy())).float()


def filled(mask: Tensor) -> Tensor:
    """A mask without its holes."""
    return torch.from_numpy(ndimage.binary_fill_holes(mask.numpy()))


def convex_hull(mask: Tensor) -> Tensor:
    points = (mask & (dilate(~mask, 1) | border(mask))).nonzero().flip(1).numpy()
    if len(points) < 4:
        return mask
    hull = ConvexHull(points, qhull_options="QJ")  # QJ lets the points lie on one line.
    height, width = mask.shape
    canvas = Image.new("1", (width, height))
    ImageDraw.Draw(canvas).polygon(points[hull.vertices].ravel().tolist(), fill=1)
    return mask | torch.from_numpy(np.array(canvas))


def border(like: Tensor) -> Tensor:
    """The mask of the outermost rows and columns."""
    mask = torch.ones_like(like, dtype=torch.bool)
    mask[1:-1, 1:-1] = False
    return mask


def connected_components(mask: Tensor) -> Tensor:
    """Labels the 8-connected components of a mask from 1, and the rest 0.

    They are numbered in the order of their last pixels. That order breaks ties between components of equal size, so a
    saved recipe depends on it. scipy goes by first pixels, hence the flips.
    """
    flipped_labels, count = ndimage.label(mask.flip(0, 1).numpy(), structure=np.ones((3, 3)))
    labels = torch.from_numpy(flipped_labels).flip(0, 1)
    return torch.where(mask, count + 1 - labels, 0)


def component_over(mask: Tensor, seed: Tensor) -> Tensor:
    """The connected component of `mask` that covers the most of `seed`. It is empty if none touches that."""
    labels = connected_components(mask)
    return mask & (labels == count_by_label(labels, seed).argmax())


def count_by_label(labels: Tensor, mask: Tensor) -> Tensor:
    """How many pixels of each component lie in `mask`. Label 0 is no component, and counts none."""
    return labels[mask & (labels > 0)].bincount(minlength=int(labels.max()) + 1)


def distance(pixels: Tensor, colour: Tensor | float) -> Tensor:
    """Euclidean, in RGB."""
    return (pixels - colour).square().sum(dim=0).sqrt()


def dominant_colour(pixels: Tensor) -> Tensor:
    """`[3, 1, 1]`: the mean of the densest cluster of colours in a sample of `[3, n]` pixels."""
    sample = torch.linspace(0, pixels.shape[1] - 1, _COLOUR_SAMPLES).long()
    colours = pixels[:, sample].T
    are_neighbours = torch.cdist(colours, colours) < MIN_CONTRAST
    densest = are_neighbours.sum(dim=1).argmax()
    return colours[are_neighbours[densest]].mean(dim=0)[:, None, None]


def common_colours(pixels: Tensor, count: int) -> Iterator[Tensor]:
    """Up to `count` distinct colours of `[3, n]` pixels, the commonest first."""
    for _ in range(count):
        if pixels.shape[1] == 0:
            return
        colour = dominant_colour(pixels)
        yield colour
        pixels = pixels[:, distance(pixels, colour[:, 0]) > GROUND_TOLERANCE]


def fill_holes(pixels: Tensor, known: Tensor) -> Tensor:
    """Keeps the `known` pixels, and interpolates the rest from an image pyramid (the pull-push algorithm)."""
    if known.all() or not known.any():
        return pixels
    weights = avg_pool2d(known[None].float(), 2, ceil_mode=True)
    weighted_colours = avg_pool2d(pixels.where(known, 0), 2, ceil_mode=True)
    coarse = fill_holes(weighted_colours / weights.clamp(min=1e-6), known=weights[0] > 0)
    upsampled = interpolate(coarse[None], known.shape, mode="bilinear")[0]
    return pixels.where(known, upsampled)
