"""A preview of the finished picture, and where its cross-attention says that a text belongs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d

from stratype.core.step import Step
from stratype.glyphs import boxes
from stratype.glyphs.outlines import Box
from stratype.lettering.masks import border, bounding_box, connected_components, dilate

_PREVIEW_STEPS = 4
_STEPS_FROM_AN_ESTIMATE = 3
_ATTENTION_RESOLUTION = 16  # Cross-attention locates a word best at this resolution (Attend-and-Excite).
_SEARCH_MARGIN = 2  # How far past the attended box its lettering may run, in pixels of the attention map.
_EDGE_DENSITY_FLOOR = 0.005  # Where the preview has no edges, attention alone decides.
_MIN_FOCUS = 4  # Attention points somewhere if its peak is this many times its median.


@dataclass(frozen=True)
class Preview:
    """A quick estimate of one finished picture, made part-way through sampling."""

    pixels: Tensor
    """`[3, height, width]`: the decoded x0."""
    epsilon: Tensor
    """The noise that takes that x0 to the step's latents."""
    attention: Tensor
    """`[rows, columns, tokens]`: the cross-attention."""
    has_joint_attention: bool = False
    """The picture's cells then share a softmax with the text, and idle ones at its edge may dwell on any token."""

    @property
    def image(self) -> Image.Image:
        return Image.fromarray(((self.pixels + 1) * 127.5).round().byte().permute(1, 2, 0).numpy())

    def attention_to(self, token_positions: Sequence[int]) -> Tensor:
        """`[rows, columns]`: the attention that each place pays to some tokens."""
        return self.attention[..., list(token_positions)].sum(dim=-1)

    def interest_in(self, token_positions: Sequence[int]) -> Tensor:
        """`[rows, columns]`: the attention to a text's tokens, or the picture's subject if that points nowhere."""
        attention = self.attention_to(token_positions)
        blurred = _box_blur(attention)
        is_idle = self.has_joint_attention and border(blurred).flatten()[blurred.argmax()]
        if blurred.max() > _MIN_FOCUS * attention.median() and not is_idle:
            return attention

        # The subject is where the prompt is read differently from most of the border, by the Hellinger distance.
        roots = self.attention.sqrt()
        distances = torch.cdist(roots.flatten(0, 1), roots[border(attention)])
        return distances.quantile(0.25, dim=1).square().view_as(attention)


def make_previews(step: Step, recent_x0: Tensor | None = None) -> list[Preview]:
    """Finishes the step's pictures in a few unguided DDIM steps, and reads the cross-attention half-way there.

    `recent_x0` is the estimate from a step just before. It takes the place of the first pass, and the rest are fewer.
    """
    step_count = _PREVIEW_STEPS if recent_x0 is None else _STEPS_FROM_AN_ESTIMATE
    trajectory = [step]
    x0 = step.noise_level.x0(step.latents, step.predict()) if recent_x0 is None else recent_x0
    for index in range(1, step_count):
        previous = trajectory[-1]
        epsilon = previous.noise_level.epsilon(previous.latents, x0)
        current = step.with_timestep(step.timestep * (1 - index / step_count))
        current = current.with_latents(current.noise_level.add_noise(x0, epsilon))
        x0 = current.noise_level.x0(current.latents, current.predict())
        trajectory.append(current)

    # The texts are in the base prompt, so for this one pass every layer reads that.
    halfway = trajectory[step_count // 2].with_base_prompt()
    layers = step.backbone.spec.layers.layout_layers(step.grid, _ATTENTION_RESOLUTION)
    attention_by_layer = halfway.read_attention(layers, "cross")
    epsilon = step.noise_level.epsilon(step.latents, x0)

    previews = []
    for row in range(len(x0)):
        attentions = [attention[row] for attention in attention_by_layer.values()]
        maps = torch.stack([attention.maps() for attention in attentions])
        is_joint = attentions[0].other_keys is not None
        pixels = step.backbone.decode(x0[row][None])[0]
        previews.append(Preview(pixels.cpu(), epsilon[row], maps.mean(dim=0).cpu(), is_joint))
    return previews


def search_margins(preview: Preview) -> tuple[float, float]:
    """In fractions of the picture's width and height."""
    rows, columns, _ = preview.attention.shape
    return _SEARCH_MARGIN / columns, _SEARCH_MARGIN / rows


def edge_weights(preview: Preview) -> Tensor:
    """The squared density of edges, at the attention's size. Attention may cover a whole sign, but edges mark text."""
    rows, columns, _ = preview.attention.shape
    edges = torch.cat(torch.gradient(preview.pixels, dim=(1, 2))).square().sum(dim=0).sqrt()
    density = _box_blur(adaptive_avg_pool2d(edges[None], (rows, columns))[0])
    return (_EDGE_DENSITY_FLOOR + density).square()


def _box_blur(values: Tensor) -> Tensor:
    return avg_pool2d(values[None], 3, stride=1, padding=1, count_include_pad=False)[0]


def peak_box(heatmap: Tensor, bounds: Box) -> Box:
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
    return boxes.clipped(boxes.padded(bounding_box(strongest), 0.5 / columns, 0.5 / rows), bounds)
