import numpy as np
import pytest
from PIL import Image

from stratype.api.verifying import verify
from stratype.errors import StratypeError
from stratype.generation.pictures import Picture
from stratype.glyphs.shaping import shape_text

TOP = (0.2, 0.1, 0.8, 0.3)
BOTTOM = (0.3, 0.5, 0.7, 0.9)


@pytest.fixture(scope="module")
def poster():
    """Black type on a clear layer, whose hidden colour is black too."""
    ink = shape_text("OPEN").placed(TOP).outline.coverage(192, 192)
    ink += shape_text("NO\nWAY").placed(BOTTOM).outline.coverage(192, 192)
    picture = Image.new("RGBA", (192, 192))
    picture.putalpha(Image.fromarray((255 * ink).astype(np.uint8)))
    return picture


def test_texts_are_found_anywhere_in_a_file(poster, tmp_path):
    poster.save(tmp_path / "poster.png")
    verdicts = verify(tmp_path / "poster.png", [r"NO\nWAY", "open"])
    assert [verdict.right for verdict in verdicts] == [True, True]


def test_a_wrong_text_says_what_stands_there_and_an_unknown_script_is_unchecked(poster):
    wrong, unknown = verify(poster, ["OVEN", "سلام"])
    assert wrong == ("OVEN", "OPEN")
    assert not unknown.checked


def test_a_box_says_where_the_text_must_be(poster):
    assert [verdict.right for verdict in verify(poster, ["OPEN", "OPEN"], box=[TOP, BOTTOM])] == [True, False]


def test_a_picture_of_ours_knows_its_texts_and_their_places(poster):
    assert verify(Picture(poster, {}, ("OPEN",), (TOP,))) == [("OPEN", "OPEN")]
    assert not verify(Picture(poster, {}, ("OPEN",), (BOTTOM,)))[0].right


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "what the picture should read"),
        ({"text": " "}, "what the picture should read"),
        ({"text": 7}, "`text`"),
        ({"text": "A" * 501}, "up to 500"),
        ({"text": ["A", "B"], "box": TOP}, "one `box` for each"),
    ],
)
def test_bad_arguments_are_named(poster, arguments, cause):
    with pytest.raises(StratypeError, match=cause):
        verify(poster, **arguments)


def test_a_text_between_four_corners_is_read_upright(poster):
    turned = poster.rotate(-90)
    spine = "0.92,0.18 0.92,0.82 0.68,0.82 0.68,0.18"
    assert [verify(turned, text, box=spine)[0].right for text in ("OPEN", "OVEN")] == [True, False]


def test_a_sliver_has_no_text_and_an_invisible_text_is_refused(poster):
    assert not verify(Image.new("RGB", (3000, 4), "white"), "OPEN")[0].right
    with pytest.raises(StratypeError, match="should read"):
        verify(poster, "\u200b", box=TOP)
