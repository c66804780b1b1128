"""TextIT's control-point loss (supplement, 1.4 and 1.7), which holds a map to a glyph's quadratic control points.

The paper does not say how, so here are two readings. `control_point_loss` vectorises the map, and matches the two
sets of points. `edge_loss` asks for the glyph's edge in the map at each of the glyph's own points.
Curves are `[n, 3, 2]`: the start, control point and end of each, as (x, y) in fractions of the map's sides.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

Crossing = tuple[int, int]
"""Where a contour passes between two neighbouring pixels: the flat indices of the inked one and the blank one."""

_THRESHOLD = 0.5
_CURVE_LENGTH = 4  # The most segments of a contour that one curve stands for. Each is about a pixel long.
_MIN_SLOPE = 0.05  # Per pixel. Where a map is flatter, one crossing's gradient would drown all the others.
_DIRECTION_WEIGHT = 0.2  # In matching points, a radian between their directions counts as this many glyph sizes.
_EMPTY_MAP_LOSS = 2
_POINT_SPACING = 0.7  # In pixels. Every pixel that the outline crosses then has a control point near it.
_EDGE_REACH = 0.5  # How far to each side of a control point its edge is measured, in pixels.


def edge_loss(ink: Tensor, glyph: Tensor, glyph_curves: Tensor) -> Tensor:
    """The squared difference between the edges of two `[height, width]` maps, across the glyph's control points.

    An edge is the map's rise from just outside the outline to just inside. Each point counts for the length of its
    curve, and the sum is divided by the map's area. So a pixel on the outline weighs the same against the focal loss,
    which is a mean over that area, however large the letters are.
    """
    height, width = ink.shape
    to_pixels = ink.new_tensor([width, height])
    start, control, end = subdivide(glyph_curves.to(ink) * to_pixels, _POINT_SPACING).unbind(dim=1)
    chords = end - start
    chord_x, chord_y = normalize(chords, dim=1).unbind(dim=1)
    inwards = _EDGE_REACH * torch.stack([-chord_y, chord_x], dim=1)

    error = ink - glyph
    edge_errors = _sample(error, control + inwards) - _sample(error, control - inwards)
    loss: Tensor = (chords.norm(dim=1) * edge_errors.square()).sum() / (height * width)
    return loss


def _sample(values: Tensor, points: Tensor) -> Tensor:
    """A `[height, width]` map's bilinear values at `[n, 2]` points, which are (x, y) in pixels."""
    height, width = values.shape
    x, y = points.unbind(dim=1)
    return ((_linear_weights(y, height) @ values) * _linear_weights(x, width)).sum(dim=1)


def _linear_weights(positions: Tensor, size: int) -> Tensor:
    """`[n, size]`: each pixel's share in each position. Unlike `grid_sample`'s, this gradient is deterministic."""
    centres = torch.arange(size).to(positions) + 0.5
    distances = (positions.clamp(0.5, size - 0.5)[:, None] - centres).abs()
    return (1 - distances).clamp(min=0)


def control_point_loss(ink: Tensor, glyph_curves: Tensor) -> Tensor:
    """How far the outline in a `[height, width]` map of 0 to 1 lies from a glyph's, in units of the map's longer side.

    A map with no outline scores 2, with zero gradient.
    """
    fitted_curves = vectorise(ink)
    if len(fitted_curves) == 0:
        return _EMPTY_MAP_LOSS + 0 * ink.float().mean()  # The product keeps it in the graph.
    height, width = ink.shape
    to_pixels = fitted_curves.new_tensor([width, height])
    # A font spends one curve on a whole stem. Uncut, its few points would pull a right outline into the corners.
    target_curves = subdivide(glyph_curves.to(fitted_curves) * to_pixels, _CURVE_LENGTH)
    return chamfer_distance(fitted_curves * to_pixels, target_curves) / max(height, width)


def vectorise(ink: Tensor) -> Tensor:
    """Quadratic curves along the contour where a `[height, width]` map is 0.5, with the ink on their right.

    They are differentiable in the map's values, as long as the contour passes between the same pixels.
    """
    height, width = ink.shape
    padded = pad(ink.float(), (1, 1, 1, 1))  # Ink that reaches the border still has a closed contour.
    arcs = []
    for contour in _marching_squares(padded.detach().cpu() > _THRESHOLD):
        arcs += _split_into_arcs(contour)
    if not arcs:
        return padded.new_zeros(0, 3, 2)
    points = _crossing_points(padded, torch.tensor(arcs, device=ink.device))
    points = points - 0.5  # Less one for the padding, plus a half for a pixel's centre.
    return fit_quadratics(points) / padded.new_tensor([width, height])


def fit_quadratics(points: Tensor) -> Tensor:
    """For each row of `[n, k, 2]` points, the least-squares quadratic curve from its first point to its last."""
    segment_lengths = points.diff(dim=1).norm(dim=2)
    arc_lengths = pad(segment_lengths.cumsum(dim=1), (1, 0))[..., None]
    t = arc_lengths / arc_lengths[:, -1:].clamp(min=1e-3)
    start = points[:, :1]
    end = points[:, -1:]

    # A quadratic is its chord, plus 2t(1 - t) times the control point's offset from the chord's middle.
    basis = 2 * t * (1 - t)
    residuals = points - start.lerp(end, t)
    offset = (basis * residuals).sum(dim=1) / basis.square().sum(dim=1).clamp(min=1e-2)
    control = (start + end) / 2 + offset[:, None]
    return torch.cat([start, control, end], dim=1)


def subdivide(curves: Tensor, length: float) -> Tensor:
    """The same outline, with each curve cut at equal steps of t into pieces that average no more than `length`."""
    curve_lengths = curves.diff(dim=1).norm(dim=2).sum(dim=1)  # By way of the control point.
    piece_counts = (curve_lengths / length).ceil().clamp(min=1).long()
    first_pieces = piece_counts.cumsum(dim=0) - piece_counts

    # From here on, each tensor has a row for each piece.
    curve_index = torch.repeat_interleave(piece_counts)
    index_in_curve = torch.arange(len(curve_index), device=curves.device) - first_pieces[curve_index]
    t0 = (index_in_curve / piece_counts[curve_index])[:, None].to(curves)
    t1 = ((index_in_curve + 1) / piece_counts[curve_index])[:, None].to(curves)
    start, control, end = curves[curve_index].unbind(dim=1)

    def de_casteljau(first_t: Tensor, second_t: Tensor) -> Tensor:
        """With one t, a point on the curve. With two, the control point of the piece between them."""
        return start.lerp(control, first_t).lerp(control.lerp(end, first_t), second_t)

    return torch.stack([de_casteljau(t0, t0), de_casteljau(t0, t1), de_casteljau(t1, t1)], dim=1)


def chamfer_distance(curves: Tensor, target_curves: Tensor) -> Tensor:
    """The mean distance from each control point to its match in the other outline, summed over both directions.

    Points on the curves count too, or a straight letter would have no corners. A match is the nearest point whose curve
    also runs the same way. By position alone, a stem's left edge would settle on the target's right edge.
    """
    points = curves[:, :2].flatten(0, 1)  # The ends are left out, since each is another curve's start.
    target_points = target_curves[:, :2].flatten(0, 1)
    with torch.no_grad():
        glyph_size = (target_points.amax(dim=0) - target_points.amin(dim=0)).max()
        position_costs = torch.cdist(points, target_points)
        direction_costs = torch.cdist(_directions(curves), _directions(target_curves))
        costs = position_costs.hypot(_DIRECTION_WEIGHT * glyph_size * direction_costs)
    to_target = points - target_points[costs.argmin(dim=1)]
    from_target = target_points - points[costs.argmin(dim=0)]
    distance: Tensor = to_target.norm(dim=1).mean() + from_target.norm(dim=1).mean()
    return distance


def _directions(curves: Tensor) -> Tensor:
    """The unit vector along each curve's chord, once for its start and once for its control point."""
    chords = curves[:, 2] - curves[:, 0]
    return normalize(chords, dim=1).repeat_interleave(2, dim=0)


def _marching_squares(mask: Tensor) -> list[list[Crossing]]:
    """The closed contours of a mask."""
    index = torch.arange(mask.numel()).view_as(mask)
    clockwise_corners = [index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]]
    squares = torch.stack(clockwise_corners, dim=2).flatten(0, 1)
    inked = mask.flatten()[squares]
    is_crossed = inked.any(dim=1) & ~inked.all(dim=1)

    next_crossing: dict[Crossing, Crossing] = {}
    for corners, corners_inked in zip(squares[is_crossed].tolist(), inked[is_crossed].tolist(), strict=True):
        next_crossing.update(_segments_in_square(corners, corners_inked))

    contours = []
    while next_crossing:
        contour = []
        crossing = next(reversed(next_crossing))
        while crossing in next_crossing:
            contour.append(crossing)
            crossing = next_crossing.pop(crossing)
        contours.append(contour)
    return contours


def _segments_in_square(corners: list[int], inked: list[bool]) -> dict[Crossing, Crossing]:
    """For each clockwise run of inked corners, a segment from the side where it ends to the side where it began."""
    segments = {}
    for last in range(4):
        after = (last + 1) % 4
        if inked[last] and not inked[after]:
            first = last
            while inked[first - 1]:
                first -= 1
            segments[corners[last], corners[after]] = (corners[first], corners[first - 1])
    return segments


def _split_into_arcs(contour: list[Crossing]) -> list[list[Crossing]]:
    """Cuts a contour into at least two arcs that share their ends. A short arc is padded with copies of its end."""
    count = max(2, math.ceil(len(contour) / _CURVE_LENGTH))
    cuts = [len(contour) * index // count for index in range(count + 1)]
    closed = [*contour, contour[0]]
    arcs = []
    for start, end in pairwise(cuts):
        arc = closed[start : end + 1]
        arcs.append(arc + [arc[-1]] * (_CURVE_LENGTH + 1 - len(arc)))
    return arcs


def _crossing_points(values: Tensor, crossings: Tensor) -> Tensor:
    """For `[..., 2]` crossings, the (x, y) at which the linearly interpolated map equals the threshold."""
    inked_value, blank_value = values.flatten()[crossings].unbind(dim=-1)
    middle_value = (inked_value + blank_value) / 2
    fraction = 0.5 + (middle_value - _THRESHOLD) / (inked_value - blank_value).clamp(min=_MIN_SLOPE)

    _, width = values.shape
    positions = torch.stack([crossings % width, crossings // width], dim=-1).to(values)
    inked_position, blank_position = positions.unbind(dim=-2)
    return inked_position.lerp(blank_position, fraction[..., None])
