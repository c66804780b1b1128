import copy
import dataclasses
import json
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Literal, NotRequired

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydantic import Field, with_config
from typing_extensions import TypedDict

from stratype.core.profile import Profile
from stratype.errors import StratypeError, options_spelled
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.loading.settings import LoadConfig
from stratype.settings import Settings, setting
from stratype.studies.settings import EvalConfig
from stratype.training.settings import TrainingConfig
from stratype.validation import validated

GROUPS = (SamplingConfig, Lettering, LoadConfig, TrainingConfig, EvalConfig)


@pytest.mark.parametrize(
    ("group", "name", "value", "stored"),
    [
        (SamplingConfig, "seed", np.int64(1), 1),
        (SamplingConfig, "steps", torch.tensor(4), 4),
        (SamplingConfig, "steps", np.float32(3), 3),
        (SamplingConfig, "guidance", np.float32(3), 3.0),
        (SamplingConfig, "guidance", np.float64(3), 3.0),
        (SamplingConfig, "guidance", 3, 3.0),
        (SamplingConfig, "plain", np.True_, True),
        (SamplingConfig, "negative_prompt", np.str_("blur"), "blur"),
        (SamplingConfig, "scheduler", "DPM++ 2M Karras", "dpm++-karras"),
        (Lettering, "font", "x.ttf", Path("x.ttf")),
        (EvalConfig, "text_judge", Path("clip"), "clip"),
        (LoadConfig, "model", "caf\udce9", "caf\udce9"),  # A file's name that is not UTF-8.
        (LoadConfig, "loras", [Path("a.safetensors")], ("a.safetensors",)),
        (LoadConfig, "dtype", torch.float16, "float16"),
        (LoadConfig, "device", torch.device("cuda:1"), "cuda:1"),
    ],
)
def test_natural_values_are_stored_as_plain_ones(group, name, value, stored):
    kept = getattr(group(**{name: value}), name)
    assert kept == stored
    assert type(kept) is type(stored)


@pytest.mark.parametrize(
    ("group", "name", "value", "message"),
    [
        (SamplingConfig, "steps", 2.5, "`steps` must be a whole number from 1 to 999, not 2.5."),
        (SamplingConfig, "steps", "4", "not '4'"),
        (SamplingConfig, "steps", True, "not True"),
        (SamplingConfig, "steps", 1000, "from 1 to 999, not 1000"),
        (SamplingConfig, "steps", torch.tensor([1, 2]), "whole number"),
        (SamplingConfig, "guidance", float("nan"), "must be a number from 0 to 100, not nan"),
        (SamplingConfig, "guidance", True, "not True"),
        (SamplingConfig, "plain", "no", "true or false"),
        (SamplingConfig, "negative_prompt", ["a"], "must be a text"),
        (SamplingConfig, "scheduler", "heun", "must be ddim, .* or lcm, not 'heun'"),
        (SamplingConfig, "scheduler", 5, "must be ddim, .* not 5"),
        (TrainingConfig, "pass_size", 0, "a whole number of at least 1, not 0"),
        (Lettering, "hold", 2, "`hold` must be a number from 0.3 to 0.9"),
        (Lettering, "font", 3, "`font` must be a path, not 3"),
        (EvalConfig, "preset", "mine", "must be paper, not 'mine'"),
    ],
)
def test_a_wrong_value_is_named_with_what_was_wanted(group, name, value, message):
    with pytest.raises(StratypeError, match=message):
        group(**{name: value})


@pytest.mark.parametrize("group", GROUPS)
def test_none_stands_for_the_default(group):
    assert group(**{field.name: None for field in dataclasses.fields(group)}) == group()


def test_a_profile_allows_no_more_steps_than_a_run():
    with pytest.raises(StratypeError, match="from 1 to 999"):
        validated(Profile, {"steps": 1000}, "the file")


def test_each_front_end_spells_the_setting_its_way():
    with options_spelled(lambda name, _: f"<{name}>"), pytest.raises(StratypeError, match="<text_method> must be"):
        Lettering(method="ink")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("stepz", r"Did you mean steps\?"),
        ("num_inference_steps", "called `steps`"),
        ("guidance_scale", "called `guidance`"),
        ("num_images_per_prompt", "called `count`"),
        ("xyz", "`xyz`. Choose from negative_prompt, seed"),
    ],
)
def test_an_unknown_keyword_suggests_the_nearest(name, message):
    with pytest.raises(StratypeError, match=message):
        SamplingConfig.from_keywords(**{name: 1})


def test_the_constructor_refuses_unknown_and_positional_arguments():
    with pytest.raises(StratypeError, match="called `hold`"):
        Lettering(text_hold=0.5)
    with pytest.raises(StratypeError, match="only keywords"):
        Lettering("STOP")


def test_respell_sees_values_that_are_not_strings():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Sized(Settings):
        size: str = setting("1x1", "", respell=lambda sides: "x".join(map(str, sides)))

    assert Sized(size=(2, 3)).size == "2x3"


def test_settings_survive_copying():
    settings = SamplingConfig(steps=np.int64(4), scheduler="Euler a")
    assert copy.deepcopy(settings) == pickle.loads(pickle.dumps(settings)) == dataclasses.replace(settings) == settings
    assert SamplingConfig(**json.loads(json.dumps(dataclasses.asdict(settings)))) == settings


FIELDS = [(group, field.name) for group in GROUPS for field in dataclasses.fields(group)]
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.binary(max_size=2)


@given(field=st.sampled_from(FIELDS), value=SCALARS | st.lists(SCALARS, max_size=2))
def test_any_value_is_kept_for_good_or_gives_our_error(field, value):
    group, name = field
    try:
        settings = group(**{name: value})
    except StratypeError:
        return
    assert dataclasses.replace(settings) == settings


@with_config(extra="forbid")
class Layer(TypedDict):
    selector: str
    weight: NotRequired[Annotated[float, Field(gt=0)]]


@with_config(extra="ignore")
class Recipe(TypedDict):
    version: Literal[1]
    layers: list[Layer]
    first: NotRequired[Layer]
    size: NotRequired[tuple[int, int]]


def test_a_typed_dict_comes_back_converted():
    given = {"version": 1, "layers": ({"selector": "MID", "weight": 1},), "size": [8, np.int32(8)], "later": 0}
    expected = {"version": 1, "layers": [{"selector": "MID", "weight": 1.0}], "size": (8, 8)}
    assert validated(Recipe, given, "the recipe") == expected


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([], "The recipe must be an object, not []."),
        ({"version": 1}, "In the recipe, layers is missing."),
        ({"version": 2, "layers": []}, "In the recipe, version must be 1, not 2."),
        ({"version": 1, "layers": "MID"}, "In the recipe, layers must be a list, not 'MID'."),
        (
            {"version": 1, "layers": [{"selector": "MID", "weight": 0}]},
            "In the recipe, layers[0].weight must be a number above 0, not 0.",
        ),
        (
            {"version": 1, "layers": [{"selecter": "MID"}]},
            "There is no key 'selecter' in layers[0] of the recipe. "
            "Did you mean selector? Choose from selector, weight.",
        ),
    ],
)
def test_a_nested_fault_is_named_by_its_key(value, message):
    with pytest.raises(StratypeError) as caught:
        validated(Recipe, value, "the recipe")
    assert str(caught.value) == message


def test_any_class_can_be_asked_for():
    picture = Image.new("RGB", (1, 1))
    assert validated(Path | Image.Image, picture, "`image`") is picture
    assert validated(Path | Image.Image, "a.png", "`image`") == Path("a.png")
    with pytest.raises(StratypeError, match="`image` must be a path or of type Image, not 3"):
        validated(Path | Image.Image, 3, "`image`")


def test_the_command_line_starts_without_torch_or_pydantic():
    program = "import sys, stratype.cli.app; print({'torch', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
