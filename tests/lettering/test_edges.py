import numpy as np
import pytest
from scipy import ndimage

from stratype.lettering.edges import edge_maps
from stratype.lettering.layout import Layout
from stratype.lettering.settings import Lettering


def test_the_map_is_the_thin_white_outline_of_each_text_in_its_box():
    settings = Lettering(boxes=("0,0.1,0.5,0.9", "0.5,0.3,1,0.7"))
    maps = edge_maps(["I", "I"], settings, Layout(300, 200, None), seed=0)
    assert (maps.edges.mode, maps.edges.size) == ("RGB", (300, 200))
    assert np.unique(maps.edges).tolist() == [0, 255]
    sides = [300 * box[side] for box in maps.boxes for side in (0, 2)]
    assert np.flatnonzero(np.asarray(maps.edges)[100, :, 0]) + 0.5 == pytest.approx(sides, abs=1)


def test_no_text_gives_a_blank_map():
    assert edge_maps([], Lettering(), Layout(64, 64, None), seed=0).edges.getbbox() is None


def test_the_frame_lies_up_to_30_pixels_of_512_outside_the_text_and_bounds_the_mask():
    first, again, other = (edge_maps(["HI"], Lettering(), Layout(512, 512, None), seed) for seed in (1, 1, 2))
    left, top, right, bottom = (round(512 * edge) for edge in first.boxes[0])
    assert first.mask[top:bottom, left:right].all()
    assert first.mask[top - 31 : bottom + 31, left - 31 : right + 31].sum() == first.mask.sum()

    frame = (np.asarray(first.framed_edges) > np.asarray(first.edges))[..., 0]
    border = first.mask & ~ndimage.binary_erosion(first.mask)
    assert ndimage.distance_transform_edt(~border)[frame].max() <= 4
    assert frame.sum() > border.sum()
    assert first.framed_edges == again.framed_edges != other.framed_edges


def test_a_text_between_four_corners_is_in_perspective():
    settings = Lettering(boxes=[(0.1, 0.1, 0.9, 0.4, 0.9, 0.6, 0.1, 0.9)])
    edges = np.asarray(edge_maps(["HH"], settings, Layout(128, 128, None), seed=0).edges)[..., 0]
    columns = np.flatnonzero(edges.any(axis=0))
    near, far = (np.ptp(np.flatnonzero(edges[:, column])) for column in (columns[2], columns[-3]))
    assert near > 1.5 * far
