import numpy as np
import pytest

from stratype.lettering.edges import edge_boxes, edge_map
from stratype.lettering.layout import Layout
from stratype.lettering.settings import Lettering


def test_the_map_is_the_thin_white_outline_of_each_text_in_its_box():
    settings = Lettering(boxes=("0,0.1,0.5,0.9", "0.5,0.3,1,0.7"))
    layout = Layout(300, 200, None)
    picture = edge_map(["I", "I"], settings, layout)
    assert (picture.mode, picture.size) == ("RGB", (300, 200))
    assert np.unique(picture).tolist() == [0, 255]
    sides = [300 * box[side] for box in edge_boxes(["I", "I"], settings, layout) for side in (0, 2)]
    assert np.flatnonzero(np.asarray(picture)[100, :, 0]) + 0.5 == pytest.approx(sides, abs=1)


def test_no_text_gives_a_blank_map():
    assert edge_map([], Lettering(), Layout(64, 64, None)).getbbox() is None
