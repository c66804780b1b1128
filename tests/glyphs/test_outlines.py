import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype.glyphs.outlines import Glyphs, Outline
from stratype.glyphs.shaping import shape_text

BOX = (0.2, 0.3, 0.8, 0.7)
WORD = shape_text("Bog")


def rectangle(left, top, right, bottom):
    corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom)], dtype=float)
    middles = (corners + np.roll(corners, -1, axis=0)) / 2
    return Outline((np.stack([corners, middles], axis=1).reshape(-1, 2),))


def test_coverage_is_the_area_of_each_pixel_under_ink():
    coverage = rectangle(0.125, 0.25, 0.75, 1).coverage(4, 2)
    assert coverage.tolist() == [[0.25, 0.5, 0.5, 0], [0.5, 1, 1, 0]]


def test_ink_outside_the_picture_is_cut_off():
    assert rectangle(-1, -1, 0.5, 2).coverage(2, 2).tolist() == [[1, 0], [1, 0]]
    assert not rectangle(2, 0, 3, 1).coverage(2, 2).any()


def test_a_curve_encloses_two_thirds_of_its_triangle():
    arch = Outline((np.array([(0, 1), (0.5, 0), (1, 1), (0.5, 1)]),))
    assert arch.coverage(64, 64).mean() == pytest.approx(1 / 3, abs=1e-3)


@given(st.integers(4, 40), st.integers(4, 40), st.floats(-180, 180))
def test_coverage_at_any_size_is_the_average_of_a_finer_one(width, height, tilt):
    outline = WORD.placed(BOX, tilt=tilt).outline
    finer = outline.coverage(4 * width, 4 * height).reshape(height, 4, width, 4).mean(axis=(1, 3))
    assert np.abs(outline.coverage(width, height) - finer).max() < 0.05


def test_the_characters_add_up_to_the_text():
    placed = WORD.placed(BOX)
    parts = sum(outline.coverage(48, 32) for outline in placed.outlines)
    assert np.abs(parts - placed.outline.coverage(48, 32)).max() < 0.03


@given(st.floats(0.3, 3), st.floats(0.5, 2))
def test_placed_text_is_centred_fills_its_box_one_way_and_keeps_its_shape(picture_aspect, stretch):
    placed = WORD.placed(BOX, picture_aspect=picture_aspect, stretch=stretch)
    left, top, right, bottom = placed.outline.bounds
    assert (left + right, top + bottom) == pytest.approx((1, 1))
    assert max((right - left) / 0.6, (bottom - top) / 0.4) == pytest.approx(1)
    assert placed.aspect * picture_aspect == pytest.approx(WORD.aspect * stretch)


def test_tilt_is_anticlockwise():
    upright, turned = (WORD.placed(BOX, tilt=tilt).outline.coverage(32, 32) for tilt in (0, 90))
    assert np.abs(np.rot90(upright) - turned).max() < 1e-5


def test_tilt_does_not_shear_in_a_wide_picture():
    bar = Glyphs("-", ("-",), (rectangle(0, 0, 3, 1),))
    corners = bar.placed(BOX, picture_aspect=2, tilt=30).outline.curves[:, 0] * (2, 1)
    assert (corners[1] - corners[0]) @ (corners[2] - corners[1]) == pytest.approx(0)


@pytest.mark.parametrize("distance", [-0.1, 0.1])
def test_emboldening_moves_every_edge_by_the_distance(distance):
    bold = rectangle(0, 0, 2, 1).emboldened(distance)
    assert bold.curves == pytest.approx(rectangle(-distance, -distance, 2 + distance, 1 + distance).curves)


def test_weight_changes_the_strokes_and_not_the_size():
    thin, plain, bold = (shape_text("O").placed(BOX, weight=weight).outline for weight in (-0.06, 0, 0.06))
    assert thin.coverage(32, 32).sum() < 0.8 * plain.coverage(32, 32).sum() < 0.7 * bold.coverage(32, 32).sum()
    assert thin.bounds[1::2] == pytest.approx(bold.bounds[1::2])


def test_a_straight_letter_has_its_corners_and_the_middles_of_its_edges_as_control_points():
    assert [contour.shape for contour in shape_text("L").outline.contours] == [(12, 2)]
