import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageColor

from stratype.generation.prompts import read_prompts, texts_in
from stratype.generation.request import Request
from stratype.prompts.finding.colours import find_colours


@pytest.mark.parametrize(
    ("prompt", "colours"),
    [
        ('a blue sign that says "GO" in yellow letters', ["yellow"]),
        ('a blue sign with yellow text that says "GO"', ["yellow"]),
        ('a blue sign that says "GO" in the snow, with Yellow text', ["yellow"]),
        ('"EAT" in red neon', ["red"]),
        ('"SALE" written in bold dark blue', ["darkblue"]),
        ('a shirt that says "GO" in dark pink, studio light', ["pink"]),
        ('a book titled "Dune" in golden, embroidered lettering', ["gold"]),
        ('white text on a black background, a sign that says "GO"', ["white"]),
        ('a sign that says "STOP" in red and a sign that says "GO" in green', ["red", "green"]),
        ('a poster with red text "STOP" and green text saying "GO"', ["red", "green"]),
        ('a sign that says "STOP" and a shirt that says "GO" in green letters', [None, "green"]),
        ('jars labelled "tea", "rice" and "salt" in white letters', ["white"] * 3),
        ('a red sign that says "GO"', [None]),
        ('a sign that says "GO" in green fields', [None]),
        ('a sign that says "GO" in black and white', [None]),
        ('a sign that says "GO" in red and blue letters', [None]),
        ('a sign that says "GO", no red text', [None]),
        ('a sign that says "RED LETTER DAY"', [None]),
        ('a sign that says "GO" on a red textile', [None]),
    ],
)
def test_a_text_has_the_colour_that_the_prompt_gives_it(prompt, colours):
    assert find_colours(prompt, texts_in(prompt)) == colours


def test_a_text_that_is_given_outright_takes_the_prompts_colour():
    [picture] = read_prompts(Request(prompts=["a blue sign with yellow text"], text="GO\nON"))
    assert picture.text_colours == ["yellow"]


def test_each_region_colours_its_own_text():
    regions = [("left", 'a sign that says "GO" in red letters'), ("right", 'a sign that says "GO" in blue letters')]
    [picture] = read_prompts(Request(prompts=["a city"], regions=regions))
    assert picture.text_colours == ["red", "blue"]


WORDS = ['"GO"', '"ON"', "sign", "says", "in", "dark", "light", "golden", "navy", "red", "letters", "and", ",", "bold"]


@given(st.lists(st.sampled_from(WORDS), max_size=14).map(" ".join))
def test_every_colour_that_is_found_has_a_value(prompt):
    colours = find_colours(prompt, ["GO", "ON"])
    assert len(colours) == 2
    assert set(colours) <= {None, *ImageColor.colormap}
