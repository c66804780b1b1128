"""What the trained Flux miniature draws, through Stratype and through stock diffusers."""

from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch

import stratype
from tests.probes import judged, seeded

FOLDER = Path(__file__).parents[2] / "mini" / "flux"
QUICK = {"seed": 0, "steps": 10}


@pytest.fixture(scope="module")
def pipe():
    return stratype.load_pipeline(FOLDER, device="cpu")


def test_the_folder_is_at_most_15_megabytes():
    assert sum(path.stat().st_size for path in FOLDER.rglob("*") if path.is_file()) <= 15_000_000


def test_our_picture_is_the_one_that_its_card_draws_in_stock_diffusers(pipe):
    stock = diffusers.FluxPipeline.from_pretrained(FOLDER, dtype=torch.float32)
    arguments = {"negative_prompt": "", "true_cfg_scale": 4.0, "width": 96, "height": 96, "max_sequence_length": 32}
    [expected] = stock("a red star in space", num_inference_steps=4, generator=seeded(0), **arguments).images
    [picture] = stratype.generate(pipe, "a red star in space", seed=0, steps=4)
    assert np.abs(np.asarray(picture.image, int) - np.asarray(expected, int)).max() <= 1


def test_a_mix_has_one_prompts_object_and_the_others_colour(pipe):
    [picture] = stratype.mix(pipe, "a {} on the beach", shape="blue boot", look="red heart", **QUICK)
    assert judged(picture.image, "object", "colour", "place") == ("boot", "red", "beach")


def test_each_region_draws_its_own_prompt(pipe):
    regions = {"left+isolated": "a red star in the snow", "right+isolated": "a green cactus in the snow"}
    [picture] = stratype.generate(pipe, "in the snow", regions=regions, width=192, **QUICK)
    assert judged(picture.image.crop((0, 0, 96, 96)), "object", "colour") == ("star", "red")
    assert judged(picture.image.crop((96, 0, 192, 96)), "object", "colour") == ("cactus", "green")


def test_lettering_spells_a_character_that_the_model_never_saw(pipe):
    prompt = 'a blue sign that says "5" in a meadow'
    [plain] = stratype.generate(pipe, prompt, no_text=True, **QUICK)
    [lettered] = stratype.generate(pipe, prompt, **QUICK)
    assert not stratype.verify(plain.image, "5")[0].right
    assert stratype.verify(lettered)[0].right
