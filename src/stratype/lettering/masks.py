"""Masks and colours of a picture on the CPU. Pixels are `[3, height, width]` in [-1, 1].

The device waits while these run, so they use NumPy where it is faster than torch, as it is with masks.
"""

import math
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
    rows, columns = extent(mask)
    return columns.start / width, rows.start / height, columns.stop / width, rows.stop / height


def extent(mask: Tensor, margin: int = 0) -> tuple[slice, slice]:
    """The rows and columns that hold a mask and a margin round it. They are empty if it is."""
    rows = np.flatnonzero(mask.numpy().any(axis=1))
    columns = np.flatnonzero(mask.numpy().any(axis=0))
    if not rows.size:
        return slice(0, 0), slice(0, 0)
    return (
        slice(max(int(rows[0]) - margin, 0), int(rows[-1]) + 1 + margin),
        slice(max(int(columns[0]) - margin, 0), int(columns[-1]) + 1 + margin),
    )


def enlarged(mask: Tensor, factor: int) -> Tensor:
    return torch.from_numpy(mask.numpy().repeat(factor, axis=1).repeat(factor, axis=0))


def area(mask: Tensor) -> int:
    return int(np.count_nonzero(mask.numpy()))


def share_of(part: Tensor, mask: Tensor) -> Tensor:
    """How much of `part` lies in `mask`."""
    return torch.tensor(area(part & mask)) / area(part)


def within(values: Tensor, mask: Tensor) -> Tensor:
    """`values[..., mask]`"""
    rows, columns = extent(mask)
    flat_values = values[..., rows, columns].flatten(-2).numpy()
    return torch.from_numpy(flat_values.compress(mask[rows, columns].numpy().ravel(), axis=-1))


def quantile(values: Tensor, fraction: float) -> Tensor:
    """What `torch.quantile` gives, in a fraction of its time."""
    ordered = torch.from_numpy(np.sort(values.numpy(), axis=None))
    rank = torch.tensor(fraction) * (len(ordered) - 1)
    return ordered[math.floor(rank)].lerp(ordered[math.ceil(rank)], rank.frac())


def dilate(mask: Tensor, radius: int) -> Tensor:
    """Grows a mask by `radius` in all eight directions."""
    grown = mask.numpy().copy()
    for lines in (grown, grown.T):
        for _ in range(radius):
            lines[1:] |= lines[:-1].copy(order="K")
            lines[:-1] |= lines[1:].copy(order="K")
    return torch.from_numpy(grown)


def depth(mask: Tensor) -> Tensor:
    """How far each pixel of a mask lies from the nearest one outside it, or from the picture's edge."""
    crop = extent(mask)
    depths = torch.zeros(mask.shape)
    distances = ndimage.distance_transform_edt(np.pad(mask[crop].numpy(), 1))
    depths[crop] = torch.from_numpy(distances[1:-1, 1:-1])
    return depths


def rim(mask: Tensor) -> Tensor:
    """The pixels of a mask whose `depth` is 1."""
    outside = np.pad(~mask.numpy(), 1, constant_values=True)
    return mask & torch.from_numpy(outside[:-2, 1:-1] | outside[2:, 1:-1] | outside[1:-1, :-2] | outside[1:-1, 2:])


def distance_to(mask: Tensor, reach: float = math.inf) -> Tensor:
    """How far each pixel lies from the nearest one of a mask. A distance of more than `reach` may be infinite."""
    crop = extent(mask, math.ceil(min(reach, max(mask.shape))))
    distances = torch.full(mask.shape, math.inf)
    if area(mask):
        distances[crop] = torch.from_numpy(ndimage.distance_transform_edt(~mask[crop].numpy()))
    return distances


def filled(mask: Tensor) -> Tensor:
    """A mask without its holes."""
    crop = extent(mask)
    gaps, _ = ndimage.label(np.pad(~mask[crop].numpy(), 1, constant_values=True))
    solid = torch.zeros_like(mask)
    solid[crop] = torch.from_numpy(gaps[1:-1, 1:-1] != gaps[0, 0])
    return solid


def convex_hull(mask: Tensor) -> Tensor:
    height, width = mask.shape
    edge = mask & (dilate(~mask, 1) | border(mask))
    rows, columns = np.divmod(np.flatnonzero(edge.numpy()), width)
    points = np.stack([columns, rows], axis=1)
    if len(points) < 4:
        return mask
    hull = ConvexHull(points, qhull_options="QJ")  # QJ lets the points lie on one line.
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
    crop = extent(mask)
    labels = np.zeros(mask.shape, dtype=np.int32)
    if area(mask):
        cropped = mask[crop].numpy()
        flipped_labels, count = ndimage.label(np.flip(cropped), structure=np.ones((3, 3)))
        labels[crop] = (count + 1 - np.flip(flipped_labels)) * cropped
    return torch.from_numpy(labels)


def component_over(mask: Tensor, seed: Tensor) -> Tensor:
    """The connected component of `mask` that covers the most of `seed`. It is empty if none touches that."""
    labels = connected_components(mask)
    best = int(count_by_label(labels, seed).argmax())
    return mask & torch.from_numpy(labels.numpy() == best)


def count_by_label(labels: Tensor, mask: Tensor) -> Tensor:
    """How many pixels of each component lie in `mask`. Label 0 is no component, and counts none."""
    counts = np.bincount(labels.numpy()[mask.numpy()], minlength=labels.numpy().max() + 1)
    counts[0] = 0
    return torch.from_numpy(counts)


def components_where(labels: Tensor, is_chosen: Tensor) -> Tensor:
    """The mask of the components that `is_chosen` picks, by their labels."""
    return torch.from_numpy(is_chosen.numpy().take(labels.numpy()))


def distance(pixels: Tensor, colour: Tensor | float) -> Tensor:
    """Euclidean, in RGB."""
    return (pixels - colour).square_().sum(dim=0).sqrt_()


def dominant_colour(pixels: Tensor) -> Tensor:
    """`[3, 1, 1]`: the mean of the densest cluster of colours in a sample of `[3, n]` pixels."""
    sample = torch.linspace(0, pixels.shape[1] - 1, _COLOUR_SAMPLES).long()
    colours = pixels[:, sample].T
    are_neighbours = torch.cdist(colours, colours).numpy() < MIN_CONTRAST
    densest = are_neighbours.sum(axis=1, dtype=np.int16).argmax()
    return colours[torch.from_numpy(are_neighbours[densest])].mean(dim=0)[:, None, None]


def common_colours(pixels: Tensor, count: int) -> Iterator[Tensor]:
    """Up to `count` distinct colours of `[3, n]` pixels, the commonest first."""
    for _ in range(count):
        if pixels.shape[1] == 0:
            return
        colour = dominant_colour(pixels)
        yield colour
        is_other = distance(pixels, colour[:, 0]) > GROUND_TOLERANCE
        pixels = within(pixels[:, None], is_other[None])


def fill_holes(pixels: Tensor, known: Tensor) -> Tensor:
    """Keeps the `known` pixels, and interpolates the rest from an image pyramid (the pull-push algorithm)."""
    if area(known) in (0, known.numel()):
        return pixels
    weights = avg_pool2d(known[None].float(), 2, ceil_mode=True)
    weighted_colours = avg_pool2d(pixels.where(known, 0), 2, ceil_mode=True)
    coarse = fill_holes(weighted_colours / weights.clamp(min=1e-6), known=weights[0] > 0)
    upsampled = interpolate(coarse[None], known.shape, mode="bilinear")[0]
    return pixels.where(known, upsampled)
