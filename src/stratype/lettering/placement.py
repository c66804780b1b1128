"""Finds where the model is about to draw each text, from a quick draft of the picture, and sets the text there.

The cross-attention to a text's tokens gives a rough window, where the draft is busy. Its pixels there give the exact
place, size, tilt and weight of what the model would have written.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d

from stratype.core.step import Step
from stratype.glyphs import boxes
from stratype.glyphs.outlines import Box, Glyphs
from stratype.lettering.ink import Hand, dilate, find_ink, label_patches, measure_hand
from stratype.lettering.layout import Layout

_DRAFT_STEPS = 4
_SEMANTIC_SIDE = 16  # Cross-attention shows where a word is best at this size (Attend-and-Excite).
_REACH = 2  # Attention cells: how far past the attended place its lettering may run.
_SCANT = 0.1  # With less ink than this share, fat letters may have been taken for the ground, so we look more widely.
_CALM = 0.005  # Where the draft is blank, attention alone decides.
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
    path, clean = [step], step.noise_level.x0(step.latents, step.predict())
    for stride in range(1, _DRAFT_STEPS):
        later = step.with_timestep(step.timestep * (1 - stride / _DRAFT_STEPS))
        later = later.with_latents(later.noise_level.add_noise(clean, _noise_in(path[-1], clean)))
        path.append(later)
        clean = later.noise_level.x0(later.latents, later.predict())
    # The texts are in the base prompt, so for this one pass every layer reads that.
    halfway = path[_DRAFT_STEPS // 2].with_base_prompt()
    layers = halfway.read_attention(
        step.backbone.spec.layers.layout_layers(step.grid, _SEMANTIC_SIDE), "cross"
    ).values()
    maps = [
        torch.stack([attention.maps() for attention in picture]).mean(0).cpu() for picture in zip(*layers, strict=True)
    ]
    pixels = [step.backbone.decode(latents[None])[0].cpu() for latents in clean]
    return list(map(Draft, pixels, _noise_in(step, clean), maps))


def _noise_in(step: Step, clean: Tensor) -> Tensor:
    return step.noise_level.epsilon(step.latents, clean)


def find_sites(
    draft: Draft, layout: Layout, texts: Sequence[str], tokens: Sequence[Sequence[int]], given: Sequence[Box], cell: int
) -> list[Site]:
    """Sets each text in its `given` box, or else over the model's own attempt. Texts that collide share a site."""
    busy = _busyness(draft)
    focuses = [_focus(draft.heat(positions) * busy, layout.bounds) for positions in tokens]
    reach = [_REACH / side for side in draft.attention.shape[1::-1]]
    windows = [boxes.clipped(boxes.padded(focus, *reach), layout.bounds) for focus in focuses]
    for i, box in enumerate(given):  # The model's attempt is rubbed out only if it is in the way.
        margin = boxes.padded(box, cell / layout.width, cell / layout.height)
        in_the_way = tokens[i] and boxes.overlap(windows[i], box)
        focuses[i], windows[i] = (focuses[i], boxes.union([windows[i], margin])) if in_the_way else (box, margin)

    def site(members: list[int]) -> Site:
        focus, window = (boxes.union(own[i] for i in members) for own in (focuses, windows))
        crop = boxes.cells(window, layout.height, layout.width)
        ink, attended = torch.zeros(2, layout.height, layout.width, dtype=torch.bool)
        for near in (focus, boxes.clipped(boxes.padded(focus, reach[0] / 3, reach[1] / 3), window)):
            attended[boxes.cells(near, layout.height, layout.width)] = True
            ink[crop] = find_ink(draft.pixels[:, crop[0], crop[1]], attended[crop])
            if ink.sum() > _SCANT * attended.sum():
                break
        if given:
            block = [layout.set_in_box(texts[i], given[i]) for i in members]
        else:
            hand = measure_hand(ink) if ink.any() else _plain_hand(focus, layout)
            block = layout.set_by_hand([texts[i] for i in members], hand, _COMFORTABLE_CELLS * cell)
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


def _busyness(draft: Draft) -> Tensor:
    """How thickly edges lie round each attention cell. Attention may cover a whole sign, but only its text is busy."""
    edges = torch.stack(torch.gradient(draft.pixels, dim=(1, 2))).norm(dim=(0, 1))
    rows, columns, _ = draft.attention.shape
    return (_CALM + _smooth(adaptive_avg_pool2d(edges[None], (rows, columns))[0])).square()


def _smooth(cells: Tensor) -> Tensor:
    return avg_pool2d(cells[None], 3, stride=1, padding=1, count_include_pad=False)[0]


def _focus(heat: Tensor, bounds: Box) -> Box:
    """The box round the hottest patch, with a little ground round it. With nothing to go by, all of the bounds."""
    rows, columns = heat.shape
    crop = boxes.cells(bounds, rows, columns)
    smooth = _smooth(heat[crop])
    level = smooth.min().lerp(smooth.max(), 0.4)
    warm, hot = torch.zeros(2, rows, columns, dtype=torch.bool)
    warm[crop], hot[crop] = smooth > level, heat[crop] > smooth.min().lerp(smooth.max(), 0.6)
    labels = label_patches(dilate(warm, 1))  # Reaches across the gaps between letters.
    strongest = labels == labels[crop].flatten().bincount((smooth * warm[crop]).flatten()).argmax()
    if not (hot := hot & warm & strongest).any():
        return bounds
    return boxes.clipped(boxes.padded(_bounds(hot), 0.5 / columns, 0.5 / rows), bounds)


def _plain_hand(focus: Box, layout: Layout) -> Hand:
    """Bold, level lettering in the middle of a place where the model has written nothing."""
    (x, y), (width, height) = boxes.centre(focus), boxes.sides(focus)
    width, height = 0.8 * width * layout.width, 0.8 * height * layout.height
    return Hand(x * layout.width, y * layout.height, width, height, tilt=0, stroke=min(width, height) / 5)


def _bounds(mask: Tensor) -> Box:
    (top, left), (bottom, right) = (corner.tolist() for corner in mask.nonzero().aminmax(dim=0))
    height, width = mask.shape
    return left / width, top / height, (right + 1) / width, (bottom + 1) / height
