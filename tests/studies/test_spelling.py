import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from stratype.glyphs.shaping import BUNDLED_FONT
from stratype.studies.spelling import edit_distance, match_texts, nearest, readings

WORDS = st.text("abc", max_size=6)


def test_edit_distance_is_levenshteins_over_the_longer_length():
    assert (edit_distance("kitten", "sitting"), edit_distance("stop", ""), edit_distance("", "")) == (3 / 7, 1, 0)


@given(WORDS, WORDS)
def test_edit_distance_is_symmetric_and_zero_only_for_a_match(first, second):
    assert 0 <= edit_distance(first, second) == edit_distance(second, first) <= 1
    assert (edit_distance(first, second) == 0) == (first == second)


def test_a_text_within_a_longer_word_is_no_match():
    assert nearest("STOP", ["Stopp", "GO"]) == (0.2, "Stopp")


def test_lines_are_found_anywhere_in_a_busy_scene():
    scene = Image.effect_mandelbrot((512, 512), (-2, -1.2, 1, 1.2), 60).convert("RGB")
    pen, font = ImageDraw.Draw(scene), ImageFont.truetype(BUNDLED_FONT, 36)
    pen.rectangle((300, 370, 500, 490), "darkred")
    pen.text((400, 430), "FRESH\nBREAD", "white", font, "mm")
    pen.text((20, 20), "Hotel", "yellow", font)
    found = readings(scene)
    assert [nearest(text, found)[0] for text in ("Fresh bread", "HOTEL", "MOTEL")] == [0, 0, 0.2]


@pytest.mark.parametrize("side", [64, 512])
def test_a_lone_character_is_read(side):
    picture = Image.new("RGB", (side, side), "white")
    ImageDraw.Draw(picture).text((side / 2, side / 2), "K", "red", ImageFont.truetype(BUNDLED_FONT, 0.8 * side), "mm")
    assert nearest("K", readings(picture))[0] == 0


@pytest.mark.parametrize(("written", "distances"), [("OPEN", [0, 1]), ("OPEN\nOPEN", [0, 0]), ("OPEN OPEN", [0, 0])])
def test_a_text_that_is_lettered_twice_must_be_read_twice(written, distances):
    picture = Image.new("RGB", (320, 160), "white")
    ImageDraw.Draw(picture).text((160, 80), written, "black", ImageFont.truetype(BUNDLED_FONT, 40), "mm", spacing=20)
    assert [match.distance for match in match_texts(["OPEN", "OPEN"], picture)] == distances
