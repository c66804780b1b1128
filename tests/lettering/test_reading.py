import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.garbling import make_case
from stratype.errors import StratypeError
from stratype.glyphs.boxes import union
from stratype.glyphs.shaping import shape_text
from stratype.lettering.reading import misread, read_anywhere, read_back, require_reader

TOP, BOTTOM = (0.1, 0.05, 0.9, 0.4), (0.1, 0.55, 0.9, 0.95)


def written(*texts):
    ink = sum(
        shape_text(text).placed(box).outline.coverage(192, 192) for text, box in zip(texts, (TOP, BOTTOM), strict=False)
    )
    return Image.fromarray((255 - 255 * ink).astype(np.uint8)).convert("RGB")


def test_only_the_wrong_text_is_reported():
    assert misread(written("STQP", "Café"), ["STOP", "Café"], [TOP, BOTTOM]) == [("STOP", "STQP")]


@pytest.mark.parametrize("text", ["O", "I", "?", "Deep\nLearning", "I\nLOVE"])
def test_lone_characters_and_several_lines_are_read(text):
    assert misread(written(text), [text], [TOP]) == []


def test_a_missing_text_is_wrong():
    assert misread(Image.new("RGB", (96, 96), "white"), ["NO WAY"], [TOP]) == [("NO WAY", "")]


def test_a_script_that_the_reader_does_not_know_is_unchecked_and_never_right():
    [found] = misread(written("سلام"), ["سلام"], [TOP])
    assert not found.checked
    assert "is unchecked" in str(found)


@pytest.mark.parametrize(("drawn", "wanted"), [("SK1", "SKI"), ("I", "L"), ("BELL", "BEII"), ("GO", "GOO")])
def test_characters_that_a_person_tells_apart_are_not_taken_for_each_other(drawn, wanted):
    assert misread(written(drawn), [wanted], [TOP])


@pytest.mark.parametrize(("drawn", "wanted"), [("Open", "OPEN"), ("NOWAY", "NO WAY"), ("O", "0"), ("it's", "it’s")])
def test_case_spacing_and_characters_that_look_the_same_do_not_count(drawn, wanted):
    assert misread(written(drawn), [wanted], [TOP]) == []


@pytest.mark.parametrize(("drawn", "right"), [("STOPS", False), ("STOP IT", True)])
def test_a_letter_beside_the_box_counts_and_another_word_does_not(drawn, right):
    glyphs = shape_text(drawn).placed(TOP)
    picture = Image.fromarray((255 * glyphs.outline.coverage(256, 256)).astype(np.uint8))
    [found] = read_back(picture, ["STOP"], [union(outline.bounds for outline in glyphs.outlines[:4])])
    assert found.right == right


def test_a_tilted_line_is_read():
    outline = shape_text("OPEN 24 HOURS").placed((0.1, 0.3, 0.9, 0.7), tilt=15).outline
    picture = Image.fromarray((255 * outline.coverage(384, 384)).astype(np.uint8))
    assert misread(picture, ["OPEN 24 HOURS"], [outline.bounds]) == []


@pytest.mark.parametrize(
    ("name", "text", "box", "right"),
    [
        ("smudge_on_teapot", "A", (0.09, 0.096, 0.785, 0.863), False),
        ("scrawl_beside", "1", (0.736, 0.413, 0.878, 0.566), False),
        ("ring_of_scenery", "O", (0.096, 0.137, 0.862, 0.904), False),
        ("melted_word", "TEA", (0.125, 0.446, 0.923, 0.83), False),
        ("ski", "SKI", (0.2, 0.342, 0.8, 0.608), True),
        ("word_on_teapot", "OK", (0.137, 0.35, 0.863, 0.817), True),
    ],
)
def test_pictures_that_mini_drew_pass_only_if_they_are_legible(name, text, box, right):
    with Image.open(Path(__file__).parent / "drawn" / f"{name}.png") as picture:
        [found] = read_back(picture, [text], [box])
    assert found.right == right


def share_that_passes(count, *, legible):
    cases = [make_case(seed, legible) for seed in range(20_000, 20_000 + count)]
    return np.mean([not misread(case.picture, [case.text], [case.box]) for case in cases])


def test_under_one_in_fifty_garbled_pictures_passes():
    assert share_that_passes(64, legible=False) < 0.02


def test_most_legible_pictures_pass():
    assert share_that_passes(20, legible=True) >= 0.9


def test_a_missing_reader_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rapidocr", None)
    with pytest.raises(StratypeError, match=r"stratype\[ocr\]"):
        require_reader()


def test_small_lines_are_read_from_the_top_down():
    text = "FRESH\nBREAD\nAND WARM\nCOFFEE\nEVERY\nMORNING"
    ink = shape_text(text).placed((0.2, 0.2, 0.8, 0.75)).outline.coverage(96, 96)
    picture = Image.fromarray((255 * ink).astype(np.uint8))
    assert read_anywhere(picture, text).right
