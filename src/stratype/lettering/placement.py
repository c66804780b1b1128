"""Finds where the model is about to draw each text, from a preview of the finished picture, and sets the text there.

The cross-attention to a text's tokens, weighted by the density of edges in the preview, gives a rough box. The ink
near that box gives the exact place, size, tilt and stroke width of what the model would have written. The text is then
kept within the board or the object that carries it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from stratype.glyphs import boxes, corners
from stratype.glyphs.corners import Corners
from stratype.glyphs.outlines import Box, Glyphs
from stratype.lettering import masks, surfaces
from stratype.lettering.ink import TextGeometry, find_writing, measure_geometry
from stratype.lettering.layout import Layout
from stratype.lettering.masks import bounding_box, box_mask
from stratype.lettering.previews import Preview, edge_weights, peak_box, search_margins

MIN_FONT_SIZE = 5  # Latent pixels to the em. Smaller lettering is enlarged where there is room.
_MIN_ON_BOARD = 2.2  # Latent pixels to a character. To stay on its board, a text shrinks no further.
_MIN_ON_OBJECT = 3.5  # An object is seldom plain, so there a text would rather overhang than be smaller.
_PIXELS_PER_LATENT = 4  # Across a latent pixel, in the picture that is searched. `mini` has as many.
_SMALL_SIDE = 256
_CAPITAL_HEIGHT = 0.72  # In ems.
_BOARD_GROWTH = 1.2
_SNAP_DISTANCE = 0.12  # Of a board's side.
_SNAP_TILT = 6  # Degrees.
_MIN_BOX_ON_BOARD = 0.6  # A board that holds less of a user's box is scenery, which the text may cross.


@dataclass(frozen=True)
class WantedText:
    """A text to letter, and what is known of it before sampling."""

    words: str
    token_positions: Sequence[int] = ()
    """Where it lies among the prompt's tokens."""
    place: Corners | None = None
    """The user's box."""
    bounds: Box = boxes.WHOLE
    """Where it may stand, if it has no box."""
    font: Path | None = None
    colour: tuple[int, int, int] | None = None


@dataclass(frozen=True)
class TextRegion:
    """A place where the model is writing, and the texts that will stand there instead."""

    texts: dict[int, Glyphs]
    """By their index among the picture's texts."""
    crop: Box
    """A part of the picture that holds the old lettering and the new, with some background round them."""
    ink: Tensor
    """`[height, width]`: the mask of the old lettering."""
    surface: Tensor | None = None
    """`[height, width]`: the mask of the board or the object that carries the texts, if one was found."""

    @property
    def bounds(self) -> Box:
        """The box round the old lettering and the new."""
        parts = [glyphs.outline.bounds for glyphs in self.texts.values()]
        if masks.area(self.ink):
            parts.append(bounding_box(self.ink))
        return boxes.union(parts)


@dataclass(frozen=True)
class SearchArea:
    """Where to look for the model's own attempt at a text."""

    attended: Box
    crop: Box
    """The attended box and its surroundings."""


def find_regions(
    preview: Preview, layout: Layout, texts: Sequence[WantedText], vae_scale_factor: int, min_size: float = 0
) -> list[TextRegion]:
    """Sets each text in the user's box, or else over the model's own attempt. Texts that collide share a region.

    Without a box, a text would rather overhang than have characters of fewer than `min_size` latent pixels.
    """
    factor = reduction(layout, vae_scale_factor)
    if factor == 1:
        return _regions_in(preview, layout, texts, vae_scale_factor, min_size)

    small_preview = replace(preview, pixels=avg_pool2d(preview.pixels, factor))
    small_layout = replace(layout, width=layout.width // factor, height=layout.height // factor)
    regions = []
    for region in _regions_in(small_preview, small_layout, texts, vae_scale_factor // factor, min_size):
        surface = None if region.surface is None else masks.enlarged(region.surface, factor)
        regions.append(replace(region, ink=masks.enlarged(region.ink, factor), surface=surface))
    return regions


def reduction(layout: Layout, vae_scale_factor: int) -> int:
    """How many times smaller a preview is made before it is searched. A large one has more pixels than detail."""
    if max(layout.width, layout.height) <= _SMALL_SIDE:
        return 1
    return max(1, vae_scale_factor // _PIXELS_PER_LATENT)


def _regions_in(
    preview: Preview, layout: Layout, texts: Sequence[WantedText], vae_scale_factor: int, min_size: float
) -> list[TextRegion]:
    min_on_board = max(min_size, _MIN_ON_BOARD)
    min_on_object = max(min_size, _MIN_ON_OBJECT)
    heatmaps = [preview.interest_in(text.token_positions) for text in texts]
    areas = []
    for heatmap, text in zip(heatmaps, texts, strict=True):
        areas.append(search_area(preview, heatmap, text, layout, vae_scale_factor))

    def region_for(indices: list[int]) -> TextRegion:
        wanted = [texts[index] for index in indices]
        attended = boxes.union(areas[index].attended for index in indices)
        crop = boxes.union(areas[index].crop for index in indices)
        heat = _heat(torch.stack([heatmaps[index] for index in indices]).sum(dim=0), attended, layout)
        for text in wanted:
            if text.place and corners.bounds(text.place) == attended:  # The model is writing elsewhere.
                heat = box_mask(attended, layout.height, layout.width).float()
        ink, surface = _ink_and_board(preview.pixels, heat, crop)
        if wanted[0].place:
            block = [_set_in_users_box(preview, layout, text, surface, vae_scale_factor) for text in wanted]
        elif surface is not None:
            block = _set_on(surface, layout, wanted, _geometry_of(ink, surface), min_on_board, vae_scale_factor)
        else:
            surface = surfaces.object_under(preview.pixels, heat, crop)
            geometry = default_geometry(bounding_box(surface), layout)
            block = _set_on(surface, layout, wanted, geometry, min_on_object, vae_scale_factor)
        for glyphs in block:
            crop = boxes.union([crop, glyphs.outline.bounds])
        return TextRegion(dict(zip(indices, block, strict=True)), crop, ink, surface)

    return merge_colliding(len(texts), region_for)


def merge_colliding(count: int, region_for: Callable[[list[int]], TextRegion]) -> list[TextRegion]:
    """A region for each of `count` texts, except that those which overlap are set again together."""
    regions: list[TextRegion] = []
    for index in range(count):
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


def search_area(
    preview: Preview, heatmap: Tensor, text: WantedText, layout: Layout, vae_scale_factor: int
) -> SearchArea:
    """Where the user gave a box, the model's attempt is erased only if it is in the way."""
    bounds = layout.bounds if text.place else boxes.clipped(text.bounds, layout.bounds)
    attended = peak_box(heatmap * edge_weights(preview), bounds)
    crop = boxes.clipped(boxes.padded(attended, *search_margins(preview)), bounds)
    if not text.place:
        return SearchArea(attended, crop)

    box = corners.bounds(text.place)
    padded_box = boxes.padded(box, vae_scale_factor / layout.width, vae_scale_factor / layout.height)
    if text.token_positions and boxes.overlap(crop, box):
        return SearchArea(attended, boxes.union([crop, padded_box]))
    return SearchArea(box, padded_box)


def _heat(heatmap: Tensor, attended: Box, layout: Layout) -> Tensor:
    """A heat map at the picture's size. It is 1 in the hottest third of the `attended` box."""
    heat = interpolate(heatmap[None, None], (layout.height, layout.width), mode="bilinear")[0, 0] + 1e-9
    typical = masks.quantile(heat[boxes.slices(attended, layout.height, layout.width)], 0.65)
    return (heat / typical).clamp(max=1)


def _ink_and_board(pixels: Tensor, heat: Tensor, crop: Box) -> tuple[Tensor, Tensor | None]:
    """The masks of the model's own lettering, and of the surface that it stands on. It may have written none."""
    _, height, width = pixels.shape
    rows, columns = boxes.slices(crop, height, width)
    ink = torch.zeros(height, width, dtype=torch.bool)
    writing = find_writing(pixels[:, rows, columns], heat[rows, columns] > 0.6)
    if writing is None:
        return ink, None
    ink[rows, columns] = writing.ink
    return ink, surfaces.board_under(pixels, writing.colour, writing.tolerance, ink)


def _geometry_of(ink: Tensor, surface: Tensor) -> TextGeometry:
    """The ink's. A preview's letters are stunted and wander, so on a board they grow and line up with it."""
    geometry = measure_geometry(ink)
    if not surfaces.is_board(surface):
        return geometry
    board = measure_geometry(surface)

    def snapped(value: float, target: float, reach: float) -> float:
        return target if abs(value - target) < reach else value

    return TextGeometry(
        x=snapped(geometry.x, board.x, _SNAP_DISTANCE * board.width),
        y=snapped(geometry.y, board.y, _SNAP_DISTANCE * board.height),
        width=_BOARD_GROWTH * geometry.width,
        height=_BOARD_GROWTH * geometry.height,
        tilt=snapped(geometry.tilt, board.tilt, _SNAP_TILT),
        stroke=_BOARD_GROWTH * geometry.stroke,
    )


def _set_in_users_box(
    preview: Preview, layout: Layout, text: WantedText, board: Tensor | None, vae_scale_factor: int
) -> Glyphs:
    """The text fills its box, or as much of it as lies on a board."""
    assert text.place is not None
    glyphs = replace(layout, font=text.font).set_between(text.words, text.place)
    footprint = box_mask(glyphs.outline.bounds, layout.height, layout.width)
    if board is None:
        board = surfaces.blank_board_under(preview.pixels, footprint)
    if not surfaces.is_board(board) or masks.share_of(footprint, board) < _MIN_BOX_ON_BOARD:
        return glyphs
    [fitted] = surfaces.fit([glyphs], board, corners.bounds(text.place), _MIN_ON_BOARD * vae_scale_factor)
    return fitted


def _set_on(
    surface: Tensor,
    layout: Layout,
    texts: Sequence[WantedText],
    geometry: TextGeometry,
    min_size: float,
    vae_scale_factor: int,
) -> list[Glyphs]:
    bounds = boxes.union(boxes.clipped(text.bounds, layout.bounds) for text in texts)
    words = [text.words for text in texts]
    fonts = [text.font for text in texts]
    min_font_size = max(MIN_FONT_SIZE, min_size / _CAPITAL_HEIGHT)
    block = replace(layout, bounds=bounds).set_like(words, geometry, min_font_size * vae_scale_factor, fonts)
    return surfaces.fit(block, surface, bounds, min_size * vae_scale_factor)


def default_geometry(box: Box, layout: Layout) -> TextGeometry:
    """Bold, level lettering in the middle of a box where the model has written nothing."""
    x, y = boxes.centre(box)
    box_width, box_height = boxes.sides(box)
    width = 0.8 * box_width * layout.width
    height = 0.8 * box_height * layout.height
    return TextGeometry(x * layout.width, y * layout.height, width, height, tilt=0, stroke=min(width, height) / 5)
