import math

import numpy as np
import pytest
from PIL import Image

from benchmarks.letterforms import letterform_distance, stray_colour
from stratype.glyphs.shaping import shape_text

WHITE = np.array([255, 255, 255])
BLUE = np.array([30, 60, 200])


def drawn(outline):
    """A picture of white letters on blue, and the mask of its ink."""
    coverage = outline.coverage(96, 96)
    pixels = BLUE + coverage[..., None] * (WHITE - BLUE)
    return Image.fromarray(pixels.round().astype(np.uint8)), coverage > 0.5


@pytest.mark.parametrize("text", ["8", "GAS", "GO\nON"])
@pytest.mark.parametrize(
    "change",
    [{}, {"tilt": 12}, {"stretch": 0.7}, {"weight": 0.04}, {"weight": -0.05, "tilt": -8, "stretch": 1.2}],
    ids=["plain", "tilted", "narrow", "bold", "light, tilted and wide"],
)
def test_place_size_and_weight_are_no_difference_of_design(text, change):
    picture, ink = drawn(shape_text(text).placed((0.15, 0.2, 0.8, 0.7), **change).outline)
    assert letterform_distance(picture, ink, text) < 0.008


@pytest.mark.parametrize("box", [(0.3, 0.3, 0.7, 0.7), (0.1, 0.1, 0.9, 0.9)], ids=["small", "large"])
def test_another_shape_is_as_far_at_any_size(box):
    picture, ink = drawn(shape_text("B").placed(box).outline)
    assert 0.012 < letterform_distance(picture, ink, "8") < 0.024


def test_a_picture_with_no_ink_has_no_measure():
    picture = Image.new("RGB", (96, 96), "blue")
    no_ink = np.zeros((96, 96), bool)
    assert math.isnan(letterform_distance(picture, no_ink, "8"))
    assert math.isnan(stray_colour(picture, no_ink))


def test_a_stain_in_a_stroke_is_stray_colour_and_a_soft_edge_is_not():
    picture, ink = drawn(shape_text("H").placed((0.2, 0.2, 0.8, 0.8)).outline)
    assert stray_colour(picture, ink) == 0
    picture.paste("yellow", (26, 30, 34, 50))
    assert stray_colour(picture, ink) == pytest.approx(0.07, abs=0.02)
