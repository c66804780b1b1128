import numpy as np
import pytest

from stratype import StratypeError, generate, mix
from stratype.backends.unet.backbone import UNetBackbone
from stratype.generation.mixing import Mix
from stratype.generation.run import generate_pictures
from stratype.generation.settings import SamplingConfig
from tests.probes import judged, pixels, random_concept

STAR, HEART = "a red star in the snow", "a blue heart in the snow"


def test_a_mix_has_the_one_shape_and_the_other_colour(mini):
    [mixed] = mix(mini, shape=STAR, look=HEART, seed=0)
    assert judged(mixed.image, "object", "colour") == ("star", "blue")


def test_a_sweep_runs_from_the_look_alone_to_the_shape_alone_on_one_seed(mini):
    backbone = UNetBackbone(mini)
    sweep = Mix(STAR, HEART).sweep(backbone.spec, SamplingConfig(steps=2))
    rows = [(selector, list(generate_pictures(backbone, request))) for selector, request in sweep]
    assert [selector for selector, _ in rows[:2]] == [None, "MID"]
    [seed] = {picture.seed for _, [picture] in rows}
    for (_, [picture]), prompt in ((rows[0], HEART), (rows[-1], STAR)):
        assert np.abs(pixels(picture.image) - pixels(generate(mini, prompt, steps=2, seed=seed)[0].image)).max() <= 1


@pytest.mark.parametrize("prompt", ["a {} on white", "a <toy> on white"])
def test_each_side_takes_the_subjects_place(mini, prompt):
    request = Mix(random_concept(mini), "red star", prompt).request("MID", SamplingConfig())
    assert (request.prompts, request.layers) == (["a red star on white"], [("MID", "a <toy> on white")])


def test_two_concepts_of_one_name_are_kept_apart(mini):
    [picture] = mix(mini, shape=random_concept(mini, seed=1), look=random_concept(mini, seed=2), steps=1)
    assert len({concept["digest"] for concept in picture.recipe["concepts"]}) == 2


def test_a_prompt_with_no_place_for_the_subject_is_refused(mini):
    with pytest.raises(StratypeError, match="where the subject goes"):
        mix(mini, "on white", shape="star", look="heart")


@pytest.mark.parametrize(
    "sides",
    [
        {"prompt": 'a {} that says "7"', "shape": "red sign", "look": "blue sign"},
        {"shape": 'a red sign that says "7"', "look": "a blue sign"},
    ],
)
def test_a_mix_letters_its_text(mini, sides):
    assert mix(mini, **sides, steps=8, seed=0)[0].texts == ("7",)
    assert mix(mini, **sides, steps=1, text=None)[0].texts == ()
