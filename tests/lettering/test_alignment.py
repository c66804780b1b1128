import pytest
import torch

from stratype.backends.unet.backbone import UNetBackbone
from stratype.backends.unet.step import UNetStep
from stratype.core.attention import Attention
from stratype.glyphs.shaping import shape_text
from stratype.lettering.alignment import as_probability, first_component, focal_loss, loss_targets
from stratype.lettering.methods import METHODS
from stratype.lettering.placement import TextRegion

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


def test_the_focal_loss_is_equation_1():
    ink, glyph, true_class = torch.tensor([0.9, 0.3]), torch.tensor([1.0, 0.0]), torch.tensor([0.9, 0.7])
    assert focal_loss(ink, glyph) == pytest.approx((-((1 - true_class) ** 2) * true_class.log()).mean())


@pytest.mark.parametrize(
    ("text", "box", "expected"),
    [
        ("A", (0.2, 0.2, 0.8, 0.8), [("attention", "16.up.2"), ("points", "64.up.2")]),
        ("GO", (0.1, 0.2, 0.9, 0.8), [("attention", "16.up.2")] * 2),
        ("STOP", (0.05, 0.3, 0.95, 0.7), [("attention", "32.up.2")] * 4),
        ("STOP", (0.3, 0.4, 0.7, 0.6), [("attention", "64.up.2")] * 4),
    ],
    ids=["both losses for a character", "the first for each of a word's", "finer for small letters", "the finest"],
)
def test_the_papers_layers_are_used_at_512_pixels(sd15, text, box, expected):
    step = UNetStep(UNetBackbone(sd15), sd15.unet, torch.zeros(1, 4, 64, 64), torch.tensor(500), {}, {})
    region = TextRegion({0: shape_text(text).placed(box)}, box, torch.zeros(512, 512, dtype=torch.bool))
    targets = loss_targets(step, [region], METHODS["textit"])
    assert [(target.loss, target.layer.paper_name) for target in targets] == expected


def test_the_component_does_not_depend_on_the_size_of_the_logits():
    small = attention_showing(GLYPH)
    large = Attention(1e5 * small.queries, 1e5 * small.keys)
    assert torch.allclose(first_component(large, GLYPH) / 1e10, first_component(small, GLYPH), atol=1e-2)
