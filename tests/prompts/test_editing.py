from contextlib import suppress

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close

from stratype import StratypeError, generate, predict, steer
from stratype.generation.prompts import read_prompts
from stratype.generation.request import Request
from stratype.generation.settings import SamplingConfig
from stratype.prompts.syntax import parse
from tests.probes import contexts_seen, named_concept, stock_context
from tests.prompts.test_syntax import PHRASES


def read(source, **options):
    concepts = [named_concept("ink")] if "ink" in source else []
    [picture] = read_prompts(Request(prompts=[source], concepts=concepts, **options))
    return picture.base


def by_step(source, steps=10):
    prompt = read(source)
    return [prompt.at_step(step, steps).sections for step in range(steps)]


@pytest.mark.parametrize(
    ("source", "schedule"),
    [
        ("a [cat:dog:0.5]", {5: "a cat", 10: "a dog"}),
        ("a [cat:dog: .59 ]", {5: "a cat", 10: "a dog"}),
        ("a [cat:3]", {3: "a ", 10: "a cat"}),
        ("a [cat::1]", {1: "a cat", 10: "a "}),
        ("a [cat:dog:1.0]", {10: "a cat"}),
        ("a [cat:dog:0.05]", {10: "a dog"}),
        ("a [[[cat]]:2]", {2: "a ", 10: "a [[cat]]"}),
        ("a[b:[c:d:2]:1]e", {1: "abe", 2: "ace", 10: "ade"}),
        ("[a:b:7] [c:d:0.3]", {3: "a c", 7: "a d", 10: "b d"}),
        ("([a:(b:1.5):4]:1.2)", {4: "(a:1.2)", 10: "((b:1.5):1.2)"}),
        (r"[a\:b:embedding:ink:4]", {4: r"a\:b", 10: "<ink>"}),
        (r"\[a:b:c\] [d]", {10: r"\[a:b:c\] [d]"}),
    ],
)
def test_edits_switch_at_a1111s_step(source, schedule):
    """A1111 lists each version with its last step, and takes the first that its counter has not passed."""
    expected = [next(text for last, text in schedule.items() if counter <= last) for counter in range(10)]
    assert by_step(source) == [parse(text).sections for text in expected]


@given(PHRASES, PHRASES, st.integers(1, 8))
def test_an_edit_of_any_valid_phrases_reads_one_and_then_the_other(first, second, number):
    expected = [parse(first).sections] * (number + 1) + [parse(second).sections] * (9 - number)
    assert by_step(f"[{first}:{second}:{number}]") == expected


@given(st.lists(st.sampled_from([*'[[]]():|\\"a ', ":0.5]", ":3]", ":1e9]", "<b>"]), max_size=16))
def test_any_prompt_has_a_version_for_every_step_or_our_error(parts):
    with suppress(StratypeError):
        assert len(by_step("".join(parts))) == 10


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("[cat|dog]", "cannot alternate"),
        ("[[cat|dog]:0.5]", "cannot alternate"),
        ("[a:b:c:0.5]", "prompt editing"),
        ("[a:b:0,5]", "prompt editing"),
        ("[a:b:-1]", "prompt editing"),
        ("[cat:1.3]", "hires fix"),
        ("[<ink:0.8>:5]", "<name>"),
        ("[a:<pot>:0.5]", "no such concept"),
        ('[a sign that says "GO":a cat:0.5]', "whole run"),
        ('[a cat:a sign that says "GO":0.5]', "whole run"),
        ("".join(f"[a:{number}]" for number in range(1, 40)), "32 versions"),
    ],
)
def test_what_cannot_be_followed_is_refused_with_its_cause(source, cause):
    with pytest.raises(StratypeError, match=cause):
        read(source)


def test_lettered_text_and_plain_prompts_have_no_edits():
    assert not read('a sign that says "[A:B:2]"').versions
    assert not read("[a:b:2]", sampling=SamplingConfig(plain=True)).versions


def test_the_prompt_its_layers_and_the_negative_are_each_edited(sd15):
    steering = steer(sd15, "[cat:toy:0.5]", layers={"MID": "a [red:1]"}, negative_prompt="[red::1]")
    with steering as inputs, contexts_seen(sd15) as seen:
        sd15(**inputs, num_inference_steps=4, output_type="latent")
    assert sd15.scheduler.timesteps.tolist() == [751, 501, 501, 251, 1]
    assert_close(torch.cat(seen[5])[1::2], stock_context(sd15, ["cat"] * 4 + ["toy"]))
    assert_close(torch.cat(seen[6])[1::2], stock_context(sd15, ["a"] * 3 + ["a red"] * 2))
    assert_close(torch.cat(seen[5])[::2], stock_context(sd15, ["red"] * 3 + [""] * 2))


def test_an_edit_draws_what_its_window_does_and_redraws(mini, tmp_path):
    options = {"steps": 4, "seed": 0, "scheduler": "euler"}
    [edited] = generate(mini, "a star", regions="left=a [heart:car:1]", **options)
    [windowed] = generate(mini, "a star", regions={"left@0-0.4": "a heart", "left@0.4-1": "a car"}, **options)
    assert edited.image == windowed.image
    edited.save(tmp_path / "edited.png")
    assert generate(mini, from_=tmp_path / "edited.png")[0].image == edited.image


def test_img2img_takes_its_share_of_all_the_steps_as_a1111_does(mini, caplog):
    generate(mini, "a [star:heart:0.5]", image=Image.new("RGB", (96, 96)), strength=0.5, steps=8)
    assert "never made" in caplog.text


def test_a_single_prediction_has_no_steps_to_count(sd15):
    with pytest.raises(StratypeError, match="counts the steps"):
        predict(sd15, "[cat:toy:0.5]", None, torch.zeros(1, 4, 8, 8), 5)
