from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratype import StratypeError, generate
from stratype.backends.selection import backbone_of
from stratype.generation.request import Request
from stratype.generation.varying import read_axis, varied
from tests.probes import random_concept


def test_each_cell_is_the_picture_of_its_own_settings_from_one_seed(mini, tmp_path):
    toy = random_concept(mini)
    vary = {"<toy>": [0.3, 1], "layer": ["MID", "IN07-OUT08"]}
    pictures = generate(mini, "a star", layers="all=a <toy>", concepts=toy, steps=2, vary=vary, out=tmp_path)
    [seed] = {picture.seed for picture in pictures}
    cells = [(layers, strength) for layers in vary["layer"] for strength in vary["<toy>"]]
    for picture, (layers, strength) in zip(pictures, cells, strict=True):
        concept = replace(toy, strength=strength)
        [alone] = generate(mini, "a star", layers={layers: "a <toy>"}, concepts=concept, steps=2, seed=seed)
        assert (picture.image, picture.recipe) == (alone.image, alone.recipe)
    assert len(list(tmp_path.glob("sheets/*vary.png"))) == 1


@pytest.mark.parametrize(
    ("argument", "target", "values"),
    [
        ("guidance=1, 2.5", "guidance", [1, 2.5]),
        ("text-method=prior,textit", "method", ["prior", "textit"]),
        ("layer=IN01,MID;shape", "layer", ["IN01,MID", "shape"]),
        ("text-colour=000000,ffd700", "text_colour", ["000000", "ffd700"]),
        ("negative=,7", "negative_prompt", ["", "7"]),
        ("plain=true,False", "plain", [True, False]),
    ],
)
def test_values_are_read_as_their_setting_takes_them(argument, target, values):
    axis = read_axis(argument)
    assert (axis.target, axis.values) == (target, values)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"vary": "guidance"}, "NAME=A,B"),
        ({"vary": "guidence=1,2"}, "Did you mean guidance"),
        ({"vary": "guidance=1"}, "two values"),
        ({"vary": "steps=2,many"}, "whole number"),
        ({"vary": "layer=MID,shape"}, "there is none"),
        ({"vary": "layer=MID,IN99", "layers": "all=a"}, "no layer"),
        ({"vary": ["negative=a,b", "negative-prompt=c,d"]}, "two different"),
        ({"vary": "steps=1,2", "count": 2}, "one seed"),
        ({"vary": {"steps": "12"}}, "a list"),
    ],
)
def test_a_mistake_in_any_cell_stops_the_run_before_it_draws(mini, options, cause):
    with pytest.raises(StratypeError, match=cause):
        generate(mini, "a star", on_step=pytest.fail, **options)


@given(
    name=st.sampled_from(["guidance", "seed", "scheduler", "box", "region", "plain", "<toy>", "count"]),
    values=st.lists(st.sampled_from(["1", "-1", "0.5", "nan", "true", "left", ";"]) | st.text(max_size=2), max_size=3),
)
def test_any_argument_gives_a_sheet_or_our_error(mini, name, values):
    request = Request(prompts=["a star"], regions=[("top", "a heart")])
    with suppress(StratypeError):
        assert varied(request, [read_axis(f"{name}={','.join(values)}")], backbone_of(mini).spec).prompts
