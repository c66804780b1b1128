import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stratype.core.attention import Attention
from stratype.core.layers import Layer
from stratype.glyphs.shaping import shape_text
from stratype.lettering.alignment import focal_loss
from stratype.lettering.ink_maps import InkAxes, as_probability, discriminant, first_component

LAYER = Layer("OUT11", "64.up.2", "up_blocks.3.attentions.2", level=0)
WHOLE_GRID = (slice(None), slice(None))
GLYPH = torch.from_numpy(shape_text("T").placed((0.1, 0.1, 0.9, 0.9)).outline.coverage(10, 12))


def attention_showing(figure):
    generator = torch.Generator().manual_seed(0)
    queries = torch.randn(3, *figure.shape, 8, generator=generator) + 4 * figure[..., None]
    return Attention(queries.requires_grad_(), torch.randn(3, 50, 8, generator=generator))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_component_is_that_of_a_plain_pca_and_points_the_way_of_the_glyph(sign):
    attention = attention_showing(sign * GLYPH)
    maps = (attention.queries.flatten(1, 2) @ attention.keys.mT).sum(0).detach()
    maps = maps - maps.mean(1, keepdim=True)
    left, values, _ = torch.linalg.svd(maps - maps.mean(0))
    component = first_component(attention, GLYPH).flatten()
    assert torch.allclose(component.abs(), (left[:, 0] * values[0]).abs(), atol=1e-2)
    assert component @ GLYPH.flatten() > 0


def test_maps_with_no_structure_give_a_finite_gradient():
    attention = Attention(torch.ones(3, 12, 10, 8, requires_grad=True), torch.ones(3, 50, 8))
    loss = focal_loss(as_probability(first_component(attention, GLYPH), GLYPH), GLYPH)
    assert torch.autograd.grad(loss, attention.queries)[0].isfinite().all()


def test_the_component_does_not_depend_on_the_size_of_the_logits():
    small = attention_showing(GLYPH)
    large = Attention(1e5 * small.queries, 1e5 * small.keys)
    assert torch.allclose(first_component(large, GLYPH) / 1e10, first_component(small, GLYPH), atol=1e-2)


def correlation(first, second):
    return float(torch.corrcoef(torch.stack([first.flatten(), second.flatten()]).detach())[0, 1])


def ink_before_scenery(ink):
    """Attention in which the ink is one feature, and a much stronger one runs from the top to the bottom."""
    scenery = torch.linspace(-1, 1, len(ink))[:, None].expand_as(ink)
    generator = torch.Generator().manual_seed(0)
    queries = 0.1 * torch.randn(2, *ink.shape, 8, generator=generator)
    queries[..., 0] += ink
    queries[..., 1] += 3 * scenery
    return Attention(queries, torch.randn(2, 50, 8, generator=generator))


def test_the_inks_axis_finds_the_ink_where_the_first_component_finds_the_scenery():
    attention = ink_before_scenery(GLYPH)
    assert correlation(first_component(attention, GLYPH), GLYPH) < 0.5
    assert correlation(InkAxes(GLYPH).scores(LAYER, attention, WHOLE_GRID), GLYPH) > 0.9


def test_the_axis_is_held_while_the_ink_changes_shape():
    axes = InkAxes(GLYPH)
    axes.scores(LAYER, ink_before_scenery(GLYPH), WHOLE_GRID)
    negative = 1 - GLYPH
    assert correlation(axes.scores(LAYER, ink_before_scenery(negative), WHOLE_GRID), negative) > 0.9


@given(st.integers(2, 30), st.integers(1, 12), st.integers(1, 40), st.sampled_from([1e-4, 1.0, 1e4]))
def test_the_map_does_not_depend_on_the_width_or_the_size_of_the_queries(positions, width, copies, scale):
    generator = torch.Generator().manual_seed(0)
    queries = torch.randn(positions, width, generator=generator)
    ink = torch.rand(positions, generator=generator)
    wide = scale * queries.repeat(1, copies)
    wide_scores = wide @ discriminant(wide, ink) / (scale * copies**0.5)
    assert torch.allclose(wide_scores, queries @ discriminant(queries, ink), atol=1e-3)


def test_queries_with_no_structure_give_a_finite_gradient_along_the_inks_axis():
    attention = Attention(torch.ones(3, 12, 10, 8, requires_grad=True), torch.ones(3, 50, 8))
    scores = InkAxes(GLYPH).scores(LAYER, attention, WHOLE_GRID)
    loss = focal_loss(as_probability(scores, GLYPH), GLYPH)
    assert torch.autograd.grad(loss, attention.queries)[0].isfinite().all()
