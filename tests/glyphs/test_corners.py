import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stratype.glyphs import corners
from stratype.glyphs.outlines import Glyphs, Outline
from stratype.lettering.layout import Layout

NUDGES = st.lists(st.floats(0, 0.2), min_size=8, max_size=8)


def nudged_corners(nudges):
    square = np.array(corners.corners_of((0, 0, 1, 1)))
    return tuple(map(tuple, square + (1 - 2 * square) * np.reshape(nudges, (4, 2))))


@given(NUDGES)
def test_the_unit_square_lands_on_the_corners_and_its_middle_where_the_diagonals_cross(nudges):
    place = nudged_corners(nudges)
    points = np.array([*corners.corners_of((0, 0, 1, 1)), (0.5, 0.5)])
    [outline] = corners.in_perspective(Glyphs("", ("",), (Outline((points,)),)), place).outlines
    *landed, middle = outline.contours[0]
    assert np.array(landed) == pytest.approx(np.array(place))
    for first, opposite in ((0, 2), (1, 3)):
        assert np.linalg.det([landed[first] - middle, landed[opposite] - middle]) == pytest.approx(0, abs=1e-9)


@settings(max_examples=15)
@given(NUDGES)
def test_a_text_stays_between_its_corners(nudges):
    place = np.array(nudged_corners(nudges))
    points = Layout(300, 200, None).set_between("HI", tuple(map(tuple, place))).outline.curves[:, 0]
    for start, end in zip(place, np.roll(place, -1, axis=0), strict=True):
        inwards = (end - start)[::-1] * (-1, 1)
        assert ((points - start) @ inwards).min() > -1e-6


def test_the_far_letter_is_the_smaller():
    near, far = Layout(200, 200, None).set_between("HH", ((0.1, 0.1), (0.9, 0.4), (0.9, 0.6), (0.1, 0.9))).outlines
    assert far.coverage(200, 200).sum() < 0.5 * near.coverage(200, 200).sum()
