"""Finds where the model is about to draw each text, from a quick draft of the picture, and sets the text there.

The cross-attention to a text's tokens gives a rough window. The draft's pixels in that window give the exact place,
size, tilt and weight of what the model would have written.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from stratype.lettering import boxes
from stratype.lettering.ink import Hand, dilate, find_ink, label_patches, measure_hand
from stratype.lettering.layout import Page
from stratype.lettering.outlines import Box, Glyphs
from stratype.model.editing import Step
from stratype.model.taps import read_attention, up_layers

_DRAFT_STEPS = 4
_SEMANTIC_SIDE = 16  # Cross-attention shows where a word is best at this size (Attend-and-Excite).
_COMFORTABLE_CELLS = 5  # Latent cells to the em. Smaller lettering is enlarged where there is room.


@dataclass(frozen=True)
class Draft:
    """A glimpse of where one picture is heading."""

    pixels: Tensor
    """`[3, height, width]`"""
    noise: Tensor
    """What the step's latent holds besides this picture."""
    attention: Tensor
    """`[rows, columns, tokens]`"""

    def heat(self, tokens: Sequence[int]) -> Tensor:
        """`[rows, columns]`: the attention that each place pays to `tokens`."""
        return self.attention[..., list(tokens)].sum(-1)


@dataclass(frozen=True)
class Site:
    """A place where the model is writing, and the texts that will stand there instead."""

    texts: dict[int, Glyphs]
    """By their index among the picture's texts."""
    window: Box
    """A part of the picture that holds the old lettering and the new, with some ground round them."""
    ink: Tensor
    """`[height, width]`: the old lettering."""

    @property
    def region(self) -> Box:
        """The box round the old lettering and the new."""
        old = [_bounds(self.ink)] if self.ink.any() else []
        return boxes.union([*old, *(glyphs.outline.bounds for glyphs in self.texts.values())])


def draft_pictures(step: Step) -> list[Draft]:
    """Finishes the step's pictures in a few unguided DDIM strides, and reads the cross-attention half-way there."""
    path, clean = [step], step.level.clean(step.latents, step.predict())
    for stride in range(1, _DRAFT_STEPS):
        later = replace(step, timestep=step.timestep * (1 - stride / _DRAFT_STEPS))
        later = later.with_latents(later.level.noised(clean, _noise_in(path[-1], clean)))
        path.append(later)
        clean = later.level.clean(later.latents, later.predict())
    layers = read_attention(path[_DRAFT_STEPS // 2], up_layers(step, _SEMANTIC_SIDE), "cross").values()
    maps = [
        torch.stack([attention.maps() for attention in picture]).mean(0).cpu() for picture in zip(*layers, strict=True)
    ]
    pixels = [step.model.decode(latents[None])[0].cpu() for latents in clean]
    return list(map(Draft, pixels, _noise_in(step, clean), maps))


def _noise_in(step: Step, clean: Tensor) -> Tensor:
    return (step.latents - step.level.signal * clean) / step.level.noise


def find_sites(
    draft: Draft, page: Page, texts: Sequence[str], tokens: Sequence[Sequence[int]], given: Sequence[Box], cell: int
) -> list[Site]:
    """Sets each text in its `given` box, or else over the model's own attempt. Texts that collide share a site."""
    windows = [_attended_window(draft.heat(positions), page.bounds) for positions in tokens]
    for i, box in enumerate(given):  # The model's attempt is rubbed out only if it is in the way.
        margin = boxes.padded(box, cell / page.width, cell / page.height)
        windows[i] = boxes.union([windows[i], margin]) if boxes.overlap(windows[i], box) else margin

    def site(members: list[int]) -> Site:
        window = boxes.union(windows[i] for i in members)
        crop = boxes.cells(window, page.height, page.width)
        ink = torch.zeros(page.height, page.width, dtype=torch.bool)
        ink[crop] = find_ink(draft.pixels[:, crop[0], crop[1]])
        if given:
            block = [page.set_in_box(texts[i], given[i]) for i in members]
        else:
            hand = measure_hand(ink) if ink.any() else _plain_hand(window, page)
            block = page.set_by_hand([texts[i] for i in members], hand, _COMFORTABLE_CELLS * cell)
        window = boxes.union([window, *(glyphs.outline.bounds for glyphs in block)])
        return Site(dict(zip(members, block, strict=True)), window, ink)

    sites: list[Site] = []
    for index in range(len(texts)):
        new = site([index])
        while rival := next((old for old in sites if boxes.overlap(old.region, new.region)), None):
            sites = [old for old in sites if old is not rival]
            new = site(sorted([*rival.texts, *new.texts]))
        sites.append(new)
    return sites


def _attended_window(heat: Tensor, bounds: Box) -> Box:
    """A loose box round the hottest patch. With nothing to go by, all of the bounds."""
    rows, columns = heat.shape
    crop = boxes.cells(bounds, rows, columns)
    heat = avg_pool2d(heat[crop][None], 3, stride=1, padding=1, count_include_pad=False)[0]
    hot = torch.zeros(rows, columns, dtype=torch.bool)
    hot[crop] = heat > heat.min().lerp(heat.max(), 0.4)
    if not hot.any():
        return bounds
    labels = label_patches(dilate(hot, 1))  # Reaches across the gaps between letters.
    strongest = labels[crop].flatten().bincount((heat * hot[crop]).flatten()).argmax()
    return boxes.clipped(boxes.padded(_bounds(labels == strongest), 1 / columns, 1 / rows), bounds)


def _plain_hand(window: Box, page: Page) -> Hand:
    """Bold, level lettering in the middle of a window where the model has written nothing."""
    (x, y), (width, height) = boxes.centre(window), boxes.sides(window)
    width, height = 0.7 * width * page.width, 0.7 * height * page.height
    return Hand(x * page.width, y * page.height, width, height, tilt=0, stroke=min(width, height) / 5)


def _bounds(mask: Tensor) -> Box:
    (top, left), (bottom, right) = (corner.tolist() for corner in mask.nonzero().aminmax(dim=0))
    height, width = mask.shape
    return left / width, top / height, (right + 1) / width, (bottom + 1) / height
