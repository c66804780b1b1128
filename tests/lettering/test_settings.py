from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype.errors import StratypeError
from stratype.lettering.methods import Method
from stratype.lettering.settings import Lettering, parse_box, parse_colour, parse_corners
from stratype.settings import choices

SPANS = st.lists(st.floats(0, 1), min_size=2, max_size=2, unique=True).map(sorted)


@given(SPANS, SPANS)
def test_a_box_reads_back_as_it_was_written(across, down):
    box = across[0], down[0], across[1], down[1]
    assert parse_box(", ".join(map(str, box))) == box


@pytest.mark.parametrize("box", ["", "0,0,1", "0,0,1,1,1", "a,b,c,d", "0,0,nan,1", "0.5,0,0.5,1", "10,10,200,90"])
def test_a_bad_box_is_refused_by_name(box):
    with pytest.raises(StratypeError, match=f"The box '{box}'"):
        Lettering(boxes=(box,))


BOX = (0.1, 0.2, 0.9, 1.0)


@pytest.mark.parametrize("box", ["0.1,0.2,0.9,1.0", BOX, list(BOX), np.array(BOX), np.array(BOX, np.float32)])
def test_boxes_of_any_natural_type_are_stored_as_strings(box):
    assert Lettering(boxes=box).boxes == ("0.1,0.2,0.9,1.0",)
    assert Lettering(boxes=[box, box]).boxes == ("0.1,0.2,0.9,1.0",) * 2


def test_an_array_has_a_box_in_each_row():
    assert Lettering(boxes=np.array([[0, 0, 1, 1]] * 4)).boxes == ("0,0,1,1",) * 4
    assert Lettering(boxes=np.zeros((0, 4))).boxes == ()


@pytest.mark.parametrize("boxes", [0.5, np.array(0.5), (0, 0, 1), [(0, 0, 1, None)], [[BOX]], (10, 10, 200, 90)])
def test_a_value_that_is_no_box_is_refused(boxes):
    with pytest.raises(StratypeError, match="The box"):
        Lettering(boxes=boxes)


def test_a_font_may_be_given_as_a_string():
    assert Lettering(font="x.ttf").font == Path("x.ttf")


def test_each_text_may_have_a_font():
    lettering = Lettering(font=["a.ttf", Path("b.ttf")])
    assert lettering.fonts == (Path("a.ttf"), Path("b.ttf"))
    assert replace(lettering, hold=0.5).fonts == lettering.fonts
    assert replace(lettering, font="c.ttf") == Lettering(fonts="c.ttf")


CORNERS = ((0.1, 0.2), (0.9, 0.3), (0.9, 0.7), (0.1, 0.8))


@pytest.mark.parametrize(
    "box",
    [
        CORNERS,
        np.array(CORNERS),
        np.ravel(CORNERS),
        "0.1,0.2 0.9,0.3 0.9,0.7 0.1,0.8",
        "0.1,0.2,0.9,0.3,0.9,0.7,0.1,0.8",
    ],
)
def test_a_box_may_be_four_corners(box):
    assert [parse_corners(written) for written in Lettering(boxes=box).boxes] == [CORNERS]
    assert [parse_corners(written) for written in Lettering(boxes=[box] * 4).boxes] == [CORNERS] * 4


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        (CORNERS[::-1], "mirrored"),
        ("0,0,1,0,0,1,1,1", "crossed"),
        ("0,0,1,0,0.2,0.2,0,1", "dented"),
        ("0,0,2,0,2,1,0,1", "leaves the picture"),
        ("0,0,1,0,1,nan,0,1", "leaves the picture"),
        ("0,0,1,0,1,1", "neither four numbers nor eight"),
    ],
)
def test_corners_that_can_hold_no_text_are_refused(box, cause):
    with pytest.raises(StratypeError, match=cause):
        Lettering(boxes=box)


@pytest.mark.parametrize(
    "colour",
    ["lightblue", "Light Blue", "#ADD8E6", "add8e6", "173, 216, 230", (173, 216, 230), np.array([173, 216, 230])],
)
def test_a_colour_may_be_written_in_any_usual_way(colour):
    assert list(map(parse_colour, Lettering(text_colour=colour).text_colour)) == [(173, 216, 230)]
    assert list(map(parse_colour, Lettering(text_colour=[None, colour]).text_colour)) == [None, (173, 216, 230)]


@pytest.mark.parametrize("colour", ["", "yelow", "#12", "#ff000080", (300, 0, 0), (1.0, 0.5, 0.0), (1, 2), 3, [b"red"]])
def test_a_value_that_is_no_colour_is_refused(colour):
    with pytest.raises(StratypeError, match="`text_colour`"):
        Lettering(text_colour=colour)


@pytest.mark.parametrize("method", choices(Method))
@pytest.mark.parametrize(
    ("setting", "name", "unused_by"),
    [
        ({"hold": 0.8}, "`hold`", {"textit", "attention", "points", "textit-paper", "edges"}),
        ({"text_colour": ("red",)}, "`text_colour`", {"textit", "attention", "points", "textit-paper", "edges"}),
        ({"trace": True}, "`trace`", {"edges"}),
        ({"boxes": ("0,0,1,1",)}, "`boxes`", set()),
    ],
)
def test_a_setting_is_kept_or_else_named_once(caplog, method, setting, name, unused_by):
    lettering = replace(Lettering(method=method, **setting))
    if method in unused_by:
        [message] = caplog.messages
        assert message.startswith(f"{name} does nothing with the {method} method")
    else:
        assert not caplog.messages
        assert setting.items() <= vars(lettering).items()


def test_replacing_the_font_with_none_goes_back_to_the_bundled_ones():
    assert replace(Lettering(font="Lobster.otf"), font=None).fonts == ()
