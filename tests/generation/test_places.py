from contextlib import suppress

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stratype import StratypeError, generate
from stratype.core.regions import WHOLE_PICTURE, Region
from stratype.core.selectors import Window
from stratype.generation.places import PLACES, parse_place
from tests.probes import judged

WIDE = {"width": 192, "seed": 0}


def test_a_place_may_name_layers_and_a_window():
    region, selector, isolated = parse_place("Center third+isolated:IN08-OUT03@0-0.5")
    assert region == PLACES["centre-third"]
    assert isolated
    assert (selector.terms, selector.window) == ((("IN08", "OUT03"),), Window(0, 0.5))
    assert parse_place("0,0.1,0.4,1@0.3-1")[0] == Region(0, 0.1, 0.4, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lft", "no place"),
        ("", "no place"),
        ("left+top", "follow the"),
        ("0,0,96,96", "leaves"),
        ("left@2", "not a window"),
    ],
)
def test_a_bad_place_is_named(text, cause):
    with pytest.raises(StratypeError, match=cause):
        parse_place(text)


@given(st.lists(st.sampled_from([*PLACES, *":@,-+01", "0.5", "nan", "0,0,1,1"]) | st.text(max_size=2), max_size=8))
def test_any_text_gives_a_part_of_the_picture_or_our_error(parts):
    with suppress(StratypeError):
        region = parse_place("".join(parts)).region
        assert 0 <= region.left < region.right <= 1
        assert 0 <= region.top < region.bottom <= 1


@given(
    st.sampled_from(["left right", "left-third centre-third right-third", "top bottom-left bottom-right"]),
    st.tuples(st.integers(1, 70), st.integers(1, 70)),
)
def test_places_that_tile_the_picture_hold_each_cell_once(names, grid):
    regions = [PLACES[name] for name in names.split()]
    counts = torch.zeros(grid)
    for region in regions:
        counts[region.cells(grid)] += 1
    assert (counts == 1).all()
    assert WHOLE_PICTURE.is_covered_by(regions)
    assert not WHOLE_PICTURE.is_covered_by(regions[1:])


def test_two_subjects_share_a_picture(mini):
    [picture] = generate(mini, regions={"left": "a red heart in a meadow", "right": "a blue star in a meadow"}, **WIDE)
    halves = [picture.image.crop((left, 0, left + 96, 96)) for left in (0, 96)]
    assert [judged(half, "colour", "object") for half in halves] == [("red", "heart"), ("blue", "star")]


@pytest.mark.parametrize("texts", [("GO", "TEA"), ("GO", "GO")])
def test_each_text_is_lettered_in_the_region_that_asks_for_it_and_redraws(mini, tmp_path, texts):
    places = ("right+isolated", "left")
    regions = {place: f'a sign that says "{text}"' for place, text in zip(places, texts, strict=True)}
    [picture] = generate(mini, regions=regions, steps=6, **WIDE)
    assert picture.texts == texts
    assert picture.boxes[1][2] <= 0.5 <= picture.boxes[0][0]
    picture.save(tmp_path / "signs.png")
    [again] = generate(mini, from_=tmp_path / "signs.png")
    assert (again.recipe, again.image) == (picture.recipe, picture.image)


@pytest.mark.parametrize(
    ("prompt", "layers", "places", "warned"),
    [
        ("on the beach", None, ["left", "right"], "main prompt does nothing"),
        ("", "look=a star", ["left", "right"], "'look' does nothing"),
        ("", None, ["top-left", "left"], "'top-left' does nothing"),
        ("", "look=a star", ["left:shape", "right:shape"], ""),
        ("on the beach", None, ["left", "right@0-0.5"], ""),
    ],
)
def test_a_prompt_that_regions_hide_is_named(mini, caplog, prompt, layers, places, warned):
    generate(mini, prompt, layers=layers, regions=dict.fromkeys(places, "a heart"), dry_run=True)
    assert warned in caplog.text
    assert ("does nothing" in caplog.text) == bool(warned)
