"""How recipes of version 1 placed and painted their texts. It serves only to redraw those pictures as they were."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stratype.core.layers import Grid
from stratype.glyphs import boxes
from stratype.lettering.ink import ink_colour, measure_geometry, stroke_width
from stratype.lettering.layout import Layout
from stratype.lettering.masks import (
    MIN_CONTRAST,
    border,
    connected_components,
    count_by_label,
    dilate,
    distance,
    dominant_colour,
    fill_holes,
)
from stratype.lettering.placement import (
    MIN_FONT_SIZE,
    SearchArea,
    TextRegion,
    WantedText,
    default_geometry,
    merge_colliding,
    search_area,
)
from stratype.lettering.previews import Preview, search_margins
from stratype.lettering.prior import PUBLISHED_WINDOW, smallest_character

_LEGIBLE_CONTRAST = 0.8  # An unguided preview is washed out, so fainter ink is strengthened to this.
_MIN_INK_SHARE = 0.1  # With less ink than this, fat letters may have been taken for the background.


def hold_end(regions: Sequence[TextRegion], grid: Grid) -> float:
    return float(np.interp(smallest_character(regions, grid), (6, 16), (0.7, PUBLISHED_WINDOW.end)))


def find_regions(
    preview: Preview, layout: Layout, texts: Sequence[WantedText], vae_scale_factor: int
) -> list[TextRegion]:
    areas = []
    for text in texts:
        areas.append(search_area(preview, preview.attention_to(text.token_positions), text, layout, vae_scale_factor))

    def region_for(indices: list[int]) -> TextRegion:
        attended = boxes.union(areas[index].attended for index in indices)
        crop = boxes.union(areas[index].crop for index in indices)
        ink = _old_ink(preview, SearchArea(attended, crop))
        wanted = [texts[index] for index in indices]
        block = [layout.set_between(text.words, text.place) for text in wanted if text.place]
        if not block:
            geometry = measure_geometry(ink) if ink.any() else default_geometry(attended, layout)
            block = layout.set_like(
                [text.words for text in wanted], geometry, MIN_FONT_SIZE * vae_scale_factor, keep_area=len(wanted) == 1
            )
        for glyphs in block:
            crop = boxes.union([crop, glyphs.outline.bounds])
        return TextRegion(dict(zip(indices, block, strict=True)), crop, ink)

    return merge_colliding(len(texts), region_for)


def prior_image(pixels: Tensor, regions: Sequence[TextRegion], layout: Layout) -> Tensor:
    """A preview's pixels, with the right glyphs in each region, in the colours of the lettering that they replace."""
    pixels = pixels.clone()
    for region in regions:
        coverages = [layout.coverage(glyphs.outline) for glyphs in region.texts.values()]
        coverage = torch.stack(coverages).amax(dim=0)
        rows, columns = boxes.slices(region.crop, layout.height, layout.width)
        crop = pixels[:, rows, columns]
        pixels[:, rows, columns] = replace_ink(crop, region.ink[rows, columns], coverage[rows, columns])
    return pixels


def replace_ink(pixels: Tensor, ink: Tensor, coverage: Tensor) -> Tensor:
    if not ink.any():
        background_is_light = (pixels * coverage).sum() > 0
        return pixels.lerp(torch.full_like(pixels, -0.8 if background_is_light else 0.8), coverage)

    halo_radius = math.ceil(stroke_width(ink.float()) / 3)
    background = fill_holes(pixels, known=~dilate(ink, halo_radius))
    offset = ink_colour(pixels, ink, background) - background
    gain = _LEGIBLE_CONTRAST / distance(offset, 0).clamp(min=1e-6)
    colour = background + offset * gain.clamp(min=1)
    return background.lerp(colour.clamp(-1, 1), coverage)


def _old_ink(preview: Preview, area: SearchArea) -> Tensor:
    """The mask of the model's own lettering. If there is little, the background is judged again from a wider box."""
    _, height, width = preview.pixels.shape
    margin_x, margin_y = search_margins(preview)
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


def find_ink(pixels: Tensor, attended: Tensor) -> Tensor:
    """The mask of the lettering in a crop. `attended` marks the part of it where the model attends to the text.

    Marks are the pixels that stand out from the background, which is the dominant colour of the attended part. Their
    connected components are then filtered. Each per-component tensor here is indexed by the component's label.
    """
    contrast = distance(pixels, dominant_colour(pixels[:, attended]))
    marks = contrast > max(otsu_threshold(contrast[attended]), MIN_CONTRAST)
    labels = connected_components(marks)
    areas = count_by_label(labels, marks)

    # What lies off the written surface, or runs along the edge of the crop, is the scenery round a sign.
    is_candidate = _lies_on_surface(labels, attended) & ~_runs_along_border(labels)
    is_attended = is_candidate & (3 * count_by_label(labels, attended) > areas)
    attended_ink = is_attended[labels]
    if not attended_ink.any():
        return attended_ink

    # The attention may cover only a part of a word. The rest goes on in the same rows and the same colour.
    same_rows = attended.any(dim=1, keepdim=True)
    same_colour = distance(pixels, dominant_colour(pixels[:, attended_ink])) < 2 * MIN_CONTRAST
    continues_text = is_candidate & (2 * count_by_label(labels, same_rows & same_colour) > areas)

    return _without_specks_and_rim(labels, areas.where(is_attended | continues_text, 0))


def _lies_on_surface(labels: Tensor, attended: Tensor) -> Tensor:
    """For each component, whether most of it has the attended background on all four sides."""
    marks = labels > 0
    backgrounds = connected_components(~marks)
    attended_areas = count_by_label(backgrounds, attended)
    is_surface = attended_areas > 0.1 * attended_areas.max()
    enclosed = _enclosed_by(is_surface[backgrounds])
    return 2 * count_by_label(labels, enclosed) > count_by_label(labels, marks)


def _runs_along_border(labels: Tensor) -> Tensor:
    """For each component, whether a fifth or more of its perimeter is on the border of the crop."""
    perimeter = border(labels) | dilate(labels == 0, 1)
    return count_by_label(labels, border(labels)) >= 0.2 * count_by_label(labels, perimeter)


def _without_specks_and_rim(labels: Tensor, areas: Tensor) -> Tensor:
    """The mask of the components that have an area. If the largest encloses several others, it is a sign's rim."""
    is_large_enough = areas > 0.03 * areas.max()
    ink = is_large_enough[labels]
    largest = labels == areas.argmax()
    enclosed = ink & ~largest & _enclosed_by(largest)
    return enclosed if len(labels[enclosed].unique()) > 1 else ink


def _enclosed_by(mask: Tensor) -> Tensor:
    """Where there is some of `mask` above, below, to the left and to the right."""
    enclosed = torch.ones_like(mask)
    for dim in (0, 1):
        passed = mask.cumsum(dim)
        enclosed &= (passed > 0) & (passed < mask.sum(dim, keepdim=True))
    return enclosed


def otsu_threshold(values: Tensor) -> float:
    """The threshold with the greatest between-class variance (Otsu, 1979)."""
    ordered = values.flatten().sort().values
    count_below = torch.arange(1.0, len(ordered))
    count_above = len(ordered) - count_below
    deviation_below = (ordered - ordered.mean()).cumsum(dim=0)[:-1]
    variance_between = deviation_below.square() / (count_below * count_above)
    return float(ordered[variance_between.argmax()])
