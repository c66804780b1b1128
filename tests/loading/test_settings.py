from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stratype import StratypeError, load_pipeline
from stratype.loading.settings import LoadConfig, split_weight

INK = "ink.safetensors"
OIL = "oil.safetensors"


@pytest.mark.parametrize("keyword", ["lora", "loras"])
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, []),
        (INK, [(INK, 1)]),
        (Path(INK), [(INK, 1)]),
        ((INK, 0.8), [(INK, 0.8)]),
        ((INK, OIL), [(INK, 1), (OIL, 1)]),
        ([(Path(INK), np.float32(0.5)), Path(OIL)], [(INK, 0.5), (OIL, 1)]),
        ({INK: 1e-7, Path(OIL): -2}, [(INK, 1e-7), (OIL, -2)]),
    ],
)
def test_loras_may_be_given_in_any_natural_form(keyword, value, expected):
    loading = LoadConfig.from_keywords(**{keyword: value})
    assert [split_weight(lora) for lora in loading.loras] == expected


@given(weight=st.floats(-100, 100))
def test_a_weight_keeps_every_digit(weight):
    (lora,) = LoadConfig(loras=(INK, weight)).loras
    assert split_weight(lora) == (INK, weight)


def test_a_path_is_never_a_hub_name_or_the_built_in_model():
    loading = LoadConfig(model=Path("mini"), vae=Path("owner/vae"), config=Path("~/configs"))
    assert loading.model == str(Path.cwd() / "mini")
    assert loading.vae == str(Path.cwd() / "owner/vae")
    assert loading.config == str(Path.home() / "configs")


def test_torch_names_the_device_and_the_precision():
    pipe = load_pipeline("mini", device=torch.device("cpu"), dtype=torch.bfloat16)
    assert pipe.unet.dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"torch_dtype": torch.float16}, "called `dtype`"),
        ({"dtype": torch.int8}, "dtype"),
        ({"model": 3}, "model"),
        ({"model": Path("absent")}, "absent does not exist"),
        ({"vae": Path("absent.safetensors")}, "does not exist"),
        ({"loras": 3}, "a file, or a pair"),
        ({"loras": {INK: "strong"}}, "a file, or a pair"),
        ({"loras": (INK, float("nan"))}, "weight is a number"),
        ({"loras": ("ink", 0.8)}, "not a .safetensors file"),
        ({"loras": (INK, 0.8)}, f"{INK} does not exist"),
        ({"lora": f"{INK}:0.8:0.5"}, "separate weights for the text encoder and the U-Net"),
    ],
)
def test_a_wrong_argument_is_our_own_error(keywords, message):
    with pytest.raises(StratypeError, match=message):
        load_pipeline(**{"model": "mini"} | keywords)


def test_a_pickled_lora_with_a_weight_is_refused_as_a_pickle(tmp_path):
    (tmp_path / "ink.pt").touch()
    with pytest.raises(StratypeError, match="is a pickle"):
        load_pipeline("mini", lora=f"{tmp_path / 'ink.pt'}:0.8")
