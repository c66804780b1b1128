"""The Flux miniature's recipe, with two blocks and two steps."""

import shutil
from random import Random

import pytest
import torch
from diffusers import FluxPipeline

from mini import recipe
from mini.flux_denoiser import FlowLoss, draw_batch
from mini.training import Machine, Schedule
from stratype.loading.sources import MINI_FOLDER


@pytest.fixture(scope="module")
def folder(fonts, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    shutil.copytree(MINI_FOLDER, run / "model")
    return recipe.make_flux(Schedule(steps=2, batch=2, rate=1e-3), (1, 1), run, Machine())


def test_the_export_is_a_stock_pipeline_that_runs_any_prompt(folder):
    pipe = FluxPipeline.from_pretrained(folder, dtype=torch.float32)
    output = pipe("ein Einhorn 🦄 " * 20, num_inference_steps=1, width=96, height=96, max_sequence_length=32)
    assert output.images[0].size == (96, 96)


def test_the_export_names_no_folder_of_this_machine(folder):
    for config in folder.rglob("*.json"):
        assert str(folder.parent) not in config.read_text(encoding="utf-8")


def test_training_in_bf16_leaves_the_timesteps_unrounded(fonts, folder):
    model = FlowLoss(FluxPipeline.from_pretrained(folder, dtype=torch.float32).vae, 1, 1)
    batch = draw_batch(model.t5_tokenizer, model.clip_tokenizer, Random(0), 2, 0)
    timesteps = []
    model.transformer.time_text_embed.register_forward_pre_hook(lambda _, args: timesteps.append(args[0]))
    with torch.autocast("cpu", torch.bfloat16):
        model(*batch)
    torch.testing.assert_close(timesteps[0], 1000 * batch[-1])
