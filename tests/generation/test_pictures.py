import io
import json
import re
from pathlib import Path

import pytest
from PIL import Image

from stratype import StratypeError, generate
from stratype.generation.pictures import read_recipe


def test_the_parameters_chunk_is_a1111s(mini, tmp_path):
    options = {"negative_prompt": "blue", "layers": {"MID": "a, b"}, "scheduler": "dpm++-karras", "clip_skip": 2}
    generate(mini, "a (red:1.2) star", steps=2, seed=7, **options)[0].save(path := tmp_path / "a.png")
    assert Image.open(path).text["parameters"].splitlines() == [
        "a (red:1.2) star",
        "Negative prompt: blue",
        "Steps: 2, Sampler: DPM++ 2M, Schedule type: Karras, CFG scale: 4, Seed: 7, Size: 96x96, "
        'Model hash: 482f826a06, Model: mini, Clip skip: 2, RNG: CPU, Layer prompts: "MID=a, b"',
    ]


def test_a_prompt_stays_text_in_the_chunk_and_in_the_file_name(mini, tmp_path):
    prompt = "Negative prompt: ../../漢\nNegative prompt: x\nSteps: 9, Seed: 1, Size: 2x2"
    [picture] = generate(mini, prompt, steps=1, seed=7, layers={"MID": 'x", Seed: 3\n'})
    picture.save(path := tmp_path / picture.file_name)
    words, settings = Image.open(path).text["parameters"].splitlines()
    assert not words.startswith("Negative prompt:")
    pairs = dict(re.findall(r'\s*(\w[\w /-]+):\s*("(?:\\.|[^\\"])+"|[^,]*)(?:,|$)', settings))
    assert (pairs["Seed"], json.loads(pairs["Layer prompts"])) == ("7", 'MID=x", Seed: 3\n')
    assert re.fullmatch(r"7-[\w-]+\.png", picture.file_name)
    assert read_recipe(path)["prompt"] == prompt


def test_saving_replaces_nothing_unasked(mini, tmp_path):
    (path := tmp_path / "a.png").write_text("mine")
    with pytest.raises(StratypeError, match="already exists"):
        generate(mini, "a", steps=1)[0].save(path)
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"scheduler": "dpm++", "steps": 13}, "Sampler: DPM++ 2M, Schedule type: Uniform,"),
        ({"scheduler": "dpm++-2m-sde-karras", "steps": 2}, "Sampler: DPM++ 2M SDE, Schedule type: Karras,"),
        ({"scheduler": "dpm++-sde", "steps": 2}, "Sampler: DPM++ SDE, Schedule type: Uniform,"),
        ({"scheduler": "lcm", "steps": 2}, "Sampler: LCM,"),
        ({"steps": 2}, "Sampler: Euler, Schedule type: SGM Uniform,"),
        ({"steps": 1}, "Emphasis: No norm"),
        ({"steps": 1, "plain": True}, "Emphasis: None"),
    ],
)
def test_a1111_reads_the_settings_that_were_used(sdxl, options, expected):
    [picture] = generate(sdxl, "a cat", width=32, height=32, **options)
    assert expected in Image.open(io.BytesIO(picture.png())).text["parameters"]


def test_a_recipe_behind_the_pixels_is_read():
    path = Path(__file__).parents[1] / "faults" / "pictures" / "recipe_after_pixels.png"
    assert read_recipe(path)["weights"]["model"]["name"] == "mini"
