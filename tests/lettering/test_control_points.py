import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from benchmarks.curves import BOX, pull, soften
from stratype.glyphs.shaping import shape_text
from stratype.lettering.control_points import (
    chamfer_distance,
    control_point_loss,
    edge_loss,
    fit_quadratics,
    subdivide,
    vectorise,
)


def curves_of(character):
    return torch.from_numpy(shape_text(character).placed(BOX).outline.curves).float()


def map_of(character, width=64, height=64):
    return torch.from_numpy(shape_text(character).placed(BOX).outline.coverage(width, height))


def area(curves):
    """What closed curves enclose, counted as positive where the ink is on their right."""
    start, control, end = curves.unbind(dim=1)

    def cross(a, b):
        return a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0]

    return float((cross(start, end) / 2 + cross(control - start, end - start) / 3).sum())


@pytest.mark.parametrize(("wrong", "right"), [("X", "C"), ("O", "L")], ids=["curved", "straight"])
def test_the_loss_alone_pulls_a_wrong_outline_onto_the_target(wrong, right):
    before, after = pull(wrong, right)
    assert before < 0.4
    assert after > 0.9


def test_a_disc_is_traced_to_a_fraction_of_a_cell():
    y, x = torch.meshgrid(torch.arange(24) + 0.5, torch.arange(40) + 0.5, indexing="ij")
    disc = torch.sigmoid(8 - torch.hypot(x - 17, y - 11))
    on_curve = subdivide(vectorise(disc) * torch.tensor([40, 24]), 1)[:, 0]
    assert ((on_curve - torch.tensor([17, 11])).norm(dim=1) - 8).abs().max() < 0.1


@pytest.mark.parametrize("character", "LB%")
def test_fitted_curves_enclose_the_ink_as_the_fonts_curves_do(character):
    assert area(vectorise(map_of(character))) == pytest.approx(area(curves_of(character)), rel=0.02)


def test_ink_that_reaches_the_border_is_closed_along_it():
    assert area(vectorise(torch.ones(16, 16))) == pytest.approx(1, abs=0.01)


def test_points_on_a_shallow_arc_give_its_control_point():
    curve = torch.tensor([[0.0, 0], [2, 1], [4, 0]])
    t = torch.linspace(0, 1, 5)[:, None]
    points = (1 - t) ** 2 * curve[0] + 2 * t * (1 - t) * curve[1] + t**2 * curve[2]
    assert torch.allclose(fit_quadratics(points[None])[0], curve, atol=0.02)


def test_subdividing_keeps_the_outline():
    curves = curves_of("S")
    pieces = subdivide(curves, 0.02)
    assert (pieces[:, 2] - pieces[:, 0]).norm(dim=1).max() < 0.03
    assert area(pieces) == pytest.approx(area(curves), rel=1e-4)


def test_an_outline_matches_itself_but_not_with_the_ink_on_the_other_side():
    curves = subdivide(curves_of("H"), 0.05)
    assert chamfer_distance(curves, curves) == 0
    assert chamfer_distance(curves.flip(1), curves) > 0.05


@pytest.mark.parametrize(("width", "height"), [(16, 16), (64, 64), (48, 20)])
def test_each_letter_scores_best_against_its_own_curves(width, height):
    letters = "AEHOS"
    losses = [[control_point_loss(map_of(a, width, height), curves_of(b)) for b in letters] for a in letters]
    assert torch.tensor(losses).argmin(dim=1).tolist() == [0, 1, 2, 3, 4]


def test_the_gradient_agrees_with_finite_differences():
    ink, glyph = soften(map_of("T", 32, 32)).requires_grad_(), curves_of("O")
    (gradient,) = torch.autograd.grad(control_point_loss(ink, glyph), ink)
    step = 1e-4 * gradient.sign()
    change = control_point_loss(ink + step, glyph) - control_point_loss(ink - step, glyph)
    assert change.item() == pytest.approx(2 * (gradient * step).sum().item(), rel=0.02)


def test_an_empty_map_scores_worst_with_no_gradient():
    ink = torch.zeros(16, 16, requires_grad=True)
    loss = control_point_loss(ink, curves_of("A"))
    loss.backward()
    assert vectorise(ink).shape == (0, 3, 2)
    assert loss > control_point_loss(map_of("."), curves_of("A"))
    assert not ink.grad.any()


@given(
    arrays(
        "float32",
        st.tuples(st.integers(1, 8), st.integers(1, 8)),
        elements=st.floats(0, 1, width=32) | st.sampled_from([0.5, 0.5 + 2**-24]),
    ),
    st.sampled_from([torch.float32, torch.float16]),
)
def test_any_map_gives_closed_curves_and_a_finite_gradient(values, dtype):
    ink = torch.from_numpy(values).to(dtype).requires_grad_()
    loss = control_point_loss(ink, curves_of("A"))
    loss.backward()
    curves = vectorise(ink)
    assert loss.isfinite()
    assert ink.grad.isfinite().all()
    assert sorted(curves[:, 0].tolist()) == sorted(curves[:, 2].tolist())


def test_the_edge_loss_is_zero_on_the_glyph_and_grows_as_its_edges_blur_or_move():
    glyph = map_of("S", 24, 24)
    maps = [glyph, glyph.lerp(soften(glyph), 0.3), glyph.roll(2, dims=1), 1 - glyph]
    losses = [float(edge_loss(ink, glyph, curves_of("S"))) for ink in maps]
    assert losses[0] == 0
    assert losses == sorted(set(losses))


def test_the_edge_loss_pulls_only_beside_the_outline_and_towards_ink_on_its_inside():
    glyph = map_of("L", 32, 20)
    ink = torch.full_like(glyph, 0.5).requires_grad_()
    (gradient,) = torch.autograd.grad(edge_loss(ink, glyph, curves_of("L")), ink)
    assert gradient[glyph == 1].sum() < 0 < gradient[glyph == 0].sum()
    assert not gradient[:10, 20:].any()


def test_a_pixel_on_the_outline_weighs_the_same_in_the_edge_loss_at_any_size():
    def loss_per_pixel_of_outline(side):
        glyph = map_of("O", side, side)
        return float(edge_loss(torch.zeros_like(glyph), glyph, curves_of("O"))) * side  # Area over length.

    # How sharp an edge is depends a little on where it falls between the pixels.
    assert loss_per_pixel_of_outline(128) == pytest.approx(loss_per_pixel_of_outline(16), rel=0.25)
