"""Finds where the model is about to draw each text, from a preview of the finished picture, and sets the text there.

The cross-attention to a text's tokens, weighted by the density of edges in the preview, gives a rough box. The ink
near that box gives the exact place, size, tilt and stroke width of what the model would have written.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d

from stratype.core.step import Step
from stratype.glyphs import boxes
from stratype.glyphs.outlines import Box, Glyphs
from stratype.lettering.ink import TextGeometry, connected_components, dilate, find_ink, measure_geometry
from stratype.lettering.layout import Layout

_PREVIEW_STEPS = 4
_ATTENTION_RESOLUTION = 16  # Cross-attention locates a word best at this resolution (Attend-and-Excite).
_SEARCH_MARGIN = 2  # How far past the attended box its lettering may run, in pixels of the attention map.
_MIN_INK_SHARE = 0.1  # With less ink than this, fat letters may have been taken for the background.
_EDGE_DENSITY_FLOOR = 0.005  # Where the preview has no edges, attention alone decides.
_MIN_FONT_SIZE = 5  # Latent pixels to the em. Smaller lettering is enlarged where there is room.


@dataclass(frozen=True)
class Preview:
    """A quick estimate of one finished picture, made part-way through sampling."""

    pixels: Tensor
    """`[3, height, width]`: the decoded x0."""
    epsilon: Tensor
    """The noise that takes that x0 to the step's latents."""
    attention: Tensor
    """`[rows, columns, tokens]`: the cross-attention."""

    def attention_to(self, token_positions: Sequence[int]) -> Tensor:
        """`[rows, columns]`: the attention that each place pays to some tokens."""
        return self.attention[..., list(token_positions)].sum(dim=-1)


@dataclass(frozen=True)
class TextRegion:
    """A place where the model is writing, and the texts that will stand there instead."""

    texts: dict[int, Glyphs]
    """By their index among the picture's texts."""
    crop: Box
    """A part of the picture that holds the old lettering and the new, with some background round them."""
    ink: Tensor
    """`[height, width]`: the mask of the old lettering."""

    @property
    def bounds(self) -> Box:
        """The box round the old lettering and the new."""
        parts = [glyphs.outline.bounds for glyphs in self.texts.values()]
        if self.ink.any():
            parts.append(_bounding_box(self.ink))
        return boxes.union(parts)


@dataclass(frozen=True)
class _SearchArea:
    """Where to look for the model's own attempt at a text."""

    attended: Box
    crop: Box
    """The attended box and its surroundings."""


def make_previews(step: Step) -> list[Preview]:
    """Finishes the step's pictures in a few unguided DDIM steps, and reads the cross-attention half-way there."""
    trajectory = [step]
    x0 = step.noise_level.x0(step.latents, step.predict())
    for index in range(1, _PREVIEW_STEPS):
        previous = trajectory[-1]
        epsilon = previous.noise_level.epsilon(previous.latents, x0)
        current = step.with_timestep(step.timestep * (1 - index / _PREVIEW_STEPS))
        current = current.with_latents(current.noise_level.add_noise(x0, epsilon))
        x0 = current.noise_level.x0(current.latents, current.predict())
        trajectory.append(current)

    # The texts are in the base prompt, so for this one pass every layer reads that.
    halfway = trajectory[_PREVIEW_STEPS // 2].with_base_prompt()
    layers = step.backbone.spec.layers.layout_layers(step.grid, _ATTENTION_RESOLUTION)
    attention_by_layer = halfway.read_attention(layers, "cross")
    epsilon = step.noise_level.epsilon(step.latents, x0)

    previews = []
    for row in range(len(x0)):
        maps = torch.stack([attention[row].maps() for attention in attention_by_layer.values()])
        pixels = step.backbone.decode(x0[row][None])[0]
        previews.append(Preview(pixels.cpu(), epsilon[row], maps.mean(dim=0).cpu()))
    return previews


def find_regions(
    preview: Preview,
    layout: Layout,
    texts: Sequence[str],
    token_positions: Sequence[Sequence[int]],
    user_boxes: Sequence[Box],
    vae_scale_factor: int,
    text_bounds: Sequence[Box] = (),
) -> list[TextRegion]:
    """Sets each text in the user's box, or else over the model's own attempt. Texts that collide share a region."""
    bounds = [layout.bounds] * len(texts)
    if text_bounds and not user_boxes:
        bounds = [boxes.clipped(box, layout.bounds) for box in text_bounds]
    areas = _search_areas(preview, layout, token_positions, user_boxes, vae_scale_factor, bounds)

    def region_for(indices: list[int]) -> TextRegion:
        attended = boxes.union(areas[index].attended for index in indices)
        crop = boxes.union(areas[index].crop for index in indices)
        ink = _old_ink(preview, _SearchArea(attended, crop))
        if user_boxes:
            block = [layout.set_in_box(texts[index], user_boxes[index]) for index in indices]
        else:
            geometry = measure_geometry(ink) if ink.any() else _default_geometry(attended, layout)
            room = replace(layout, bounds=boxes.union(bounds[index] for index in indices))
            block = room.set_like([texts[index] for index in indices], geometry, _MIN_FONT_SIZE * vae_scale_factor)
        for glyphs in block:
            crop = boxes.union([crop, glyphs.outline.bounds])
        return TextRegion(dict(zip(indices, block, strict=True)), crop, ink)

    regions: list[TextRegion] = []
    for index in range(len(texts)):
        region = region_for([index])
        while (collision := _first_overlapping(regions, region)) is not None:
            other = regions.pop(collision)
            region = region_for(sorted([*other.texts, *region.texts]))
        regions.append(region)
    return regions


def _first_overlapping(regions: Sequence[TextRegion], region: TextRegion) -> int | None:
    for index, other in enumerate(regions):
        if boxes.overlap(other.bounds, region.bounds):
            return index
    return None


def _search_areas(
    preview: Preview,
    layout: Layout,
    token_positions: Sequence[Sequence[int]],
    user_boxes: Sequence[Box],
    vae_scale_factor: int,
    bounds: Sequence[Box],
) -> list[_SearchArea]:
    """One for each text. Where the user gave a box, the model's attempt is erased only if it is in the way."""
    edge_weights = _edge_weights(preview)
    areas = []
    for index, positions in enumerate(token_positions):
        attended = _peak_box(preview.attention_to(positions) * edge_weights, bounds[index])
        crop = boxes.clipped(boxes.padded(attended, *_search_margins(preview)), bounds[index])
        if user_boxes:
            box = user_boxes[index]
            padded_box = boxes.padded(box, vae_scale_factor / layout.width, vae_scale_factor / layout.height)
            if positions and boxes.overlap(crop, box):
                crop = boxes.union([crop, padded_box])
            else:
                attended = box
                crop = padded_box
        areas.append(_SearchArea(attended, crop))
    return areas


def _search_margins(preview: Preview) -> tuple[float, float]:
    """In fractions of the picture's width and height."""
    rows, columns, _ = preview.attention.shape
    return _SEARCH_MARGIN / columns, _SEARCH_MARGIN / rows


def _old_ink(preview: Preview, area: _SearchArea) -> Tensor:
    """The mask of the model's own lettering. If there is little, the background is judged again from a wider box."""
    _, height, width = preview.pixels.shape
    margin_x, margin_y = _search_margins(preview)
    wider_box = boxes.clipped(boxes.padded(area.attended, margin_x / 3, margin_y / 3), area.crop)
    rows, columns = boxes.slices(area.crop, height, width)

    ink = torch.zeros(height, width, dtype=torch.bool)
    attended = torch.zeros_like(ink)
    for box in (area.attended, wider_box):
        attended[boxes.slices(box, height, width)] = True
        ink[rows, columns] = find_ink(preview.pixels[:, rows, columns], attended[rows, columns])
        if ink.sum() > _MIN_INK_SHARE * attended.sum():
            break
    return ink


def _edge_weights(preview: Preview) -> Tensor:
    """The squared density of edges, at the attention's size. Attention may cover a whole sign, but edges mark text."""
    rows, columns, _ = preview.attention.shape
    edges = torch.stack(torch.gradient(preview.pixels, dim=(1, 2))).norm(dim=(0, 1))
    density = _box_blur(adaptive_avg_pool2d(edges[None], (rows, columns))[0])
    return (_EDGE_DENSITY_FLOOR + density).square()


def _box_blur(values: Tensor) -> Tensor:
    return avg_pool2d(values[None], 3, stride=1, padding=1, count_include_pad=False)[0]


def _peak_box(heatmap: Tensor, bounds: Box) -> Box:
    """The box round the strongest blob of a heat map within `bounds`. A flat map gives all of the bounds."""
    rows, columns = heatmap.shape
    in_bounds = boxes.slices(bounds, rows, columns)
    blurred = _box_blur(heatmap[in_bounds])

    # A low threshold on the blurred map finds the blobs, and a high one on the sharp map finds their extent.
    blobs = torch.zeros(rows, columns, dtype=torch.bool)
    peaks = torch.zeros_like(blobs)
    blobs[in_bounds] = blurred > blurred.min().lerp(blurred.max(), 0.4)
    peaks[in_bounds] = heatmap[in_bounds] > blurred.min().lerp(blurred.max(), 0.6)

    labels = connected_components(dilate(blobs, 1))  # Dilating bridges the gaps between letters.
    blob_heat = blurred.where(blobs[in_bounds], 0)
    heat_by_label = labels[in_bounds].flatten().bincount(weights=blob_heat.flatten())
    strongest = peaks & blobs & (labels == heat_by_label.argmax())
    if not strongest.any():
        return bounds
    return boxes.clipped(boxes.padded(_bounding_box(strongest), 0.5 / columns, 0.5 / rows), bounds)


def _default_geometry(box: Box, layout: Layout) -> TextGeometry:
    """Bold, level lettering in the middle of a box where the model has written nothing."""
    x, y = boxes.centre(box)
    box_width, box_height = boxes.sides(box)
    width = 0.8 * box_width * layout.width
    height = 0.8 * box_height * layout.height
    return TextGeometry(x * layout.width, y * layout.height, width, height, tilt=0, stroke=min(width, height) / 5)


def _bounding_box(mask: Tensor) -> Box:
    height, width = mask.shape
    indices = mask.nonzero()
    top, left = indices.amin(dim=0).tolist()
    bottom, right = (indices.amax(dim=0) + 1).tolist()
    return left / width, top / height, right / width, bottom / height
