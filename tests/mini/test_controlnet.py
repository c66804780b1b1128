"""The ControlNet's stage of the recipe, for two steps on a copy of the shipped model."""

import shutil
from random import Random

import diffusers
import pytest
import torch
from safetensors.torch import load_file

from mini import recipe
from mini.controlnet import draw_batch
from mini.training import Machine, Schedule
from stratype.core.profile import PROFILE_FILE, Profile
from stratype.errors import StratypeError
from stratype.loading.sources import MINI_FOLDER


def test_training_resumes_adds_a_stock_controlnet_and_leaves_the_model_as_it_was(fonts, tmp_path):
    shutil.copytree(MINI_FOLDER, tmp_path / "model", ignore=shutil.ignore_patterns("controlnet"))
    for until in (1, None):
        model = recipe.make_controlnet(Schedule(steps=2, batch=1, rate=1e-3), tmp_path, Machine(), until)

    folder = Profile.read(model / PROFILE_FILE).edge_controlnet
    controlnet = diffusers.ControlNetModel.from_pretrained(folder)
    assert controlnet.controlnet_mid_block.weight.any()
    [checkpoint] = map(torch.load, tmp_path.glob("controlnet-*.pt"))
    assert checkpoint["done"] == 2
    for name, weight in load_file(MINI_FOLDER / "unet/diffusion_pytorch_model.safetensors").items():
        assert torch.equal(checkpoint["model"][f"unet.{name}"], weight.float())


def test_the_edges_lie_where_the_pictures_change(fonts, mini):
    pictures, edges, *_ = draw_batch(mini.tokenizer, Random(0), 8, 0)
    brightest = torch.nn.functional.max_pool2d(pictures, 3, 1, 1)
    darkest = -torch.nn.functional.max_pool2d(-pictures, 3, 1, 1)
    contrast = (brightest - darkest).amax(dim=1, keepdim=True)
    assert edges.any()
    assert contrast[edges > 0].min() > 0.05


def test_training_before_there_is_a_model_says_what_to_run(tmp_path):
    with pytest.raises(StratypeError, match="python -m mini train"):
        recipe.make_controlnet(recipe.CONTROLNET, tmp_path, Machine())
