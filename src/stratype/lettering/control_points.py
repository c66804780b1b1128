"""TextIT's control-point loss (supplement, 1.4 and 1.7): vectorises a map, and matches its curves to a glyph's.

The paper fixes only that the control points are quadratic. The vectoriser and the matching are ours.
Curves are `[n, 3, 2]`: the start, control point and end of each, as (x, y) in fractions of the map's sides.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

_LEVEL = 0.5
_SPAN = 4  # How many steps of a contour, each about a cell long, one curve stands for at most.
_LEAST_SLOPE = 0.05  # Per cell. Where a map is flatter, a crossing's gradient would drown all the others.
_HEADING_WEIGHT = 0.2  # In glyph sizes: how much further off a point seems, for each radian that it heads another way.


def control_point_loss(ink: Tensor, glyph: Tensor) -> Tensor:
    """How far the outline in a `[h, w]` map of 0 to 1 lies from a glyph's curves, in units of the map's longer side.

    A map with no outline scores 2, with zero gradient.
    """
    fitted = vectorise(ink)
    if len(fitted) == 0:
        return 2 + 0 * ink.float().mean()
    cells = fitted.new_tensor(ink.shape[::-1])
    # A font spends one curve on a whole stem. Uncut, its few points would pull a right outline into the corners.
    return chamfer_distance(fitted * cells, subdivide(glyph.to(fitted) * cells, _SPAN)) / max(ink.shape)


def vectorise(ink: Tensor) -> Tensor:
    """Quadratic curves along the half-level contour of a `[h, w]` map, with the ink on their right.

    They are differentiable in the map's values, while the contour keeps to the same cells.
    """
    field = pad(ink.float(), (1, 1, 1, 1))  # Ink that reaches the border still has a closed contour.
    loops = _march(field.detach().cpu() > _LEVEL)
    if not loops:
        return field.new_zeros(0, 3, 2)
    stretches = torch.tensor([stretch for loop in loops for stretch in _split(loop)], device=ink.device)
    return fit_quadratics(_crossings(field, stretches) - 0.5) / field.new_tensor(ink.shape[::-1])


def fit_quadratics(points: Tensor) -> Tensor:
    """For each row of `[n, k, 2]` points, the curve from its first to its last that is nearest by least squares."""
    travelled = pad(points.diff(dim=1).norm(dim=2).cumsum(dim=1), (1, 0))[..., None]
    t = travelled / travelled[:, -1:].clamp(min=1e-3)
    start, end = points[:, :1], points[:, -1:]
    # A quadratic is its chord, plus 2t(1 - t) times the control point's offset from the chord's middle.
    bow = 2 * t * (1 - t)
    offset = (bow * (points - start.lerp(end, t))).sum(dim=1) / bow.square().sum(dim=1).clamp(min=1e-2)
    return torch.cat([start, (start + end) / 2 + offset[:, None], end], dim=1)


def subdivide(curves: Tensor, length: float) -> Tensor:
    """The same outline, with each curve cut into enough equal steps that they average no more than `length`."""
    counts = (curves.diff(dim=1).norm(dim=2).sum(dim=1) / length).ceil().clamp(min=1).long()
    owner = torch.repeat_interleave(counts)
    index = torch.arange(len(owner), device=curves.device) - (counts.cumsum(dim=0) - counts)[owner]
    start, control, end = curves[owner].unbind(dim=1)
    before, after = (((index + side) / counts[owner])[:, None].to(curves) for side in (0, 1))

    def blossom(s: Tensor, t: Tensor) -> Tensor:
        return start.lerp(control, s).lerp(control.lerp(end, s), t)

    return torch.stack([blossom(before, before), blossom(before, after), blossom(after, after)], dim=1)


def chamfer_distance(curves: Tensor, target: Tensor) -> Tensor:
    """The mean distance from each control point to its match in the other outline, summed over both ways.

    Points on the curves count too, or a straight letter would have no corners. A match is the nearest point that also
    heads the same way: by position alone, a stem's left edge settles on the target's right, with the ink outside.
    """
    points, goals = curves[:, :2].flatten(0, 1), target[:, :2].flatten(0, 1)  # Each end is another curve's start.
    with torch.no_grad():
        weight = _HEADING_WEIGHT * (goals.amax(dim=0) - goals.amin(dim=0)).max()
        costs = torch.cdist(points, goals).hypot(weight * torch.cdist(_headings(curves), _headings(target)))
    there, back = points - goals[costs.argmin(dim=1)], goals - points[costs.argmin(dim=0)]
    distance: Tensor = there.norm(dim=1).mean() + back.norm(dim=1).mean()
    return distance


def _headings(curves: Tensor) -> Tensor:
    """The direction of each curve's chord, once for its start and once for its control point."""
    return normalize(curves[:, 2] - curves[:, 0], dim=1).repeat_interleave(2, dim=0)


def _march(inked: Tensor) -> list[list[tuple[int, int]]]:
    """Marching squares: closed loops of crossings, each the flat indices of an inked cell and a blank neighbour."""
    index = torch.arange(inked.numel()).view_as(inked)
    squares = torch.stack([index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]], dim=2).flatten(0, 1)
    corners = inked.flatten()[squares]
    mixed = corners.any(dim=1) & ~corners.all(dim=1)

    following = {}
    for cells, ink in zip(squares[mixed].tolist(), corners[mixed].tolist(), strict=True):
        # Clockwise round the square, the contour links the side where ink ends to the side where that ink began.
        for last in range(4):
            if ink[last] and not ink[last - 3]:
                first = next(corner for corner in range(last, last - 3, -1) if not ink[corner - 1])
                following[cells[last], cells[last - 3]] = cells[first], cells[first - 1]

    loops = []
    while following:
        crossing, loop = next(reversed(following)), []
        while crossing in following:
            loop.append(crossing)
            crossing = following.pop(crossing)
        loops.append(loop)
    return loops


def _split(loop: list[tuple[int, int]]) -> list[list[tuple[int, int]]]:
    """Cuts a loop into at least two stretches that share their ends. A short one repeats its end, to be as long."""
    count = max(2, math.ceil(len(loop) / _SPAN))
    cuts = [len(loop) * cut // count for cut in range(count + 1)]
    return [[loop[min(start + step, end) % len(loop)] for step in range(_SPAN + 1)] for start, end in pairwise(cuts)]


def _crossings(field: Tensor, cells: Tensor) -> Tensor:
    """The (x, y) at which the field passes the level, between each of `[..., 2]` pairs of inked and blank cells."""
    high, low = field.flatten()[cells].unbind(dim=-1)
    share = 0.5 + ((high + low) / 2 - _LEVEL) / (high - low).clamp(min=_LEAST_SLOPE)
    inked, blank = torch.stack([cells % field.shape[1], cells // field.shape[1]], dim=-1).to(field).unbind(dim=-2)
    return inked.lerp(blank, share[..., None])
