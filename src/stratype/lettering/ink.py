"""Tells lettering from the surface that it is written on, measures it, and redraws it in another shape."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

_FAINTEST = 0.25  # Distances between colours are in RGB from -1 to 1. Anything nearer the ground than this is texture.
_LEGIBLE = 0.8  # An unguided draft is washed out, so fainter ink is strengthened to this.
_STEEPEST = 20  # Degrees of tilt.


@dataclass(frozen=True)
class Hand:
    """How some lettering sits in its picture, in pixels."""

    x: float
    y: float
    width: float
    height: float
    tilt: float
    """Anticlockwise, in degrees. The width and height are measured along and across it."""
    stroke: float


def find_ink(pixels: Tensor, attended: Tensor) -> Tensor:
    """Which of `[3, h, w]` pixels are lettering: marks that stand out from the commonest colour of the `attended` part.

    Beyond that part, a mark counts only if it goes on in the same rows and the same colour. A patch that lies off the
    surface, or runs along the edge of the crop, is taken for the surroundings of a sign, one that goes round several
    others for its rim, and a speck for its texture.
    """
    distance = _distance(pixels, _commonest_colour(pixels[:, attended]))
    marks = distance > max(_otsu_threshold(distance[attended]), _FAINTEST)
    labels = label_patches(marks)

    def count(where: Tensor) -> Tensor:
        return labels[marks & where].bincount(minlength=labels.numel() + 1)

    border = pad(torch.zeros_like(marks[1:-1, 1:-1]), (1, 1, 1, 1), value=True)
    grounds = label_patches(~marks)
    shares = grounds[attended & ~marks].bincount(minlength=grounds.numel() + 1)
    surface = (shares > 0.1 * shares.max())[grounds]
    on_surface = 2 * count(_between(surface, 0) & _between(surface, 1)) > count(marks)
    area = count(marks) * (on_surface & (count(border) < 0.2 * count(border | dilate(~marks, 1))))
    if not (sure := ((area > 0) & (3 * count(attended) > area))[labels]).any():
        return sure
    alike = attended.any(1, keepdim=True) & (_distance(pixels, _commonest_colour(pixels[:, sure])) < 2 * _FAINTEST)
    area *= (count(sure) > 0) | (2 * count(alike) > area)
    ink = (area > 0.03 * area.max())[labels]
    largest = labels == area.argmax()
    surrounded = ink & ~largest & _between(largest, 0) & _between(largest, 1)
    return surrounded if len(labels[surrounded].unique()) > 1 else ink


def measure_hand(ink: Tensor) -> Hand:
    """The tightest tilted box round some ink, where a tilt has to earn its keep, and the width of its strokes."""
    points = ink.nonzero().flip(1) + 0.5
    tilts = torch.arange(-_STEEPEST, _STEEPEST + 1.0)
    cos, sin = tilts.deg2rad().cos(), tilts.deg2rad().sin()
    axes = torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 2, 2)
    low, high = (axes @ points.T).aminmax(dim=2)
    size = high - low + 1
    best = (size.prod(1) * (1 + (tilts / 45) ** 2)).argmin()
    x, y = ((low + high)[best] / 2 @ axes[best]).tolist()
    width, height = size[best].tolist()
    return Hand(x, y, width, height, float(tilts[best]), stroke_width(ink.float()))


def stroke_width(coverage: Tensor) -> float:
    """Twice the area over the perimeter, which is the width of a long stroke."""
    down, across = torch.gradient(pad(coverage, (2, 2, 2, 2)))
    return float(2 * coverage.sum() / down.hypot(across).sum())


def redraw(pixels: Tensor, ink: Tensor, coverage: Tensor) -> Tensor:
    """`pixels` with their `ink` rubbed out, and `coverage` drawn in its colours, which may vary from place to place."""
    stained = dilate(ink, math.ceil(stroke_width(ink.float()) / 3)) if ink.any() else ink
    ground = _spread(pixels, ~stained)
    if ink.any():
        strength = _distance(pixels, ground)
        contrast = _spread(pixels, ink & (strength >= strength[ink].median())) - ground
        colour = ground + contrast * (_LEGIBLE / _distance(contrast, 0).clamp(min=1e-6)).clamp(min=1)
    else:
        colour = torch.full_like(ground, -0.8 if (ground * coverage).sum() > 0 else 0.8)
    return ground.lerp(colour.clamp(-1, 1), coverage)


def dilate(mask: Tensor, radius: int) -> Tensor:
    """By running sums, so that the radius costs nothing."""
    for _ in range(2):
        sums = pad(mask, (radius + 1, radius)).cumsum(1)
        mask = (sums[:, 2 * radius + 1 :] > sums[:, : -2 * radius - 1]).T
    return mask


def label_patches(mask: Tensor) -> Tensor:
    """Gives each connected patch of `mask` a number of its own, and the rest 0."""
    labels = torch.arange(1, mask.numel() + 1, dtype=torch.int32).view(mask.shape) * mask
    while True:
        near = pad(labels, (1, 1, 1, 1))
        near = near[:-2].maximum(near[1:-1]).maximum(near[2:])
        grown = near[:, :-2].maximum(near[:, 1:-1]).maximum(near[:, 2:]) * mask
        if torch.equal(grown, labels):
            return labels
        # A label names a pixel. That pixel hears of the highest label that any of its bearers has met, and tells all.
        heard = pad(grown.flatten(), (1, 0)).scatter_reduce(0, labels.flatten().long(), grown.flatten(), "amax")
        labels = heard[heard[grown]]


def _between(mask: Tensor, dim: int) -> Tensor:
    """Where there is some of `mask` on both sides, along `dim`."""
    passed = mask.cumsum(dim)
    return (passed > 0) & (passed < mask.sum(dim, keepdim=True))


def _distance(pixels: Tensor, colour: Tensor | float) -> Tensor:
    return (pixels - colour).square().sum(0).sqrt()


def _commonest_colour(pixels: Tensor) -> Tensor:
    """Of `[3, n]` pixels, the colour with the most others near it, judged from about a thousand."""
    colours = pixels[:, torch.linspace(0, pixels.shape[1] - 1, 997).long()].T
    near = torch.cdist(colours, colours) < _FAINTEST
    return colours[near[near.sum(1).argmax()]].mean(0)[:, None, None]


def _otsu_threshold(values: Tensor) -> float:
    """The cut that leaves the most variance between the two sides (Otsu, 1979)."""
    ordered = values.flatten().sort().values
    below = torch.arange(1.0, len(ordered))
    between = (ordered - ordered.mean()).cumsum(0)[:-1].square() / (below * (len(ordered) - below))
    return float(ordered[between.argmax()])


def _spread(pixels: Tensor, known: Tensor) -> Tensor:
    """Keeps the `known` pixels, and fills the rest smoothly from them, by way of ever coarser copies (pull-push)."""
    if known.all() or not known.any():
        return pixels
    share, total = (avg_pool2d(x, 2, ceil_mode=True) for x in (known[None].float(), pixels * known))
    coarse = _spread(total / share.clamp(min=1e-6), share[0] > 0)
    return pixels.where(known, interpolate(coarse[None], known.shape, mode="bilinear")[0])
