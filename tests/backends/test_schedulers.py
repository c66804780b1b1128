from typing import get_args

import diffusers
import pytest
import torch

from stratype import StratypeError, generate
from stratype.backends.unet.schedulers import make_scheduler
from stratype.core.schedulers import FEW_STEPS, SchedulerName
from stratype.generation.settings import SamplingConfig
from tests.probes import seeded


def timesteps_of(pipe, **options):
    seen = []
    with pipe.unet.time_proj.register_forward_pre_hook(lambda _, args: seen.append(round(args[0][0].item()))):
        generate(pipe, "a cat", width=32, height=32, seed=0, **options)
    return seen


@pytest.mark.parametrize(("steps", "expected"), [(1, [999]), (4, [999, 749, 499, 249])])
def test_a_run_of_few_steps_starts_from_full_noise(any_pipe, steps, expected):
    assert timesteps_of(any_pipe, steps=steps) == expected


@pytest.mark.parametrize("name", get_args(SchedulerName))
def test_every_sampler_starts_from_full_noise_at_any_few_steps(sdxl, name):
    for steps in range(1, FEW_STEPS + 1):
        scheduler = make_scheduler(sdxl.scheduler, name, steps)
        scheduler.set_timesteps(steps)
        assert round(scheduler.timesteps[0].item()) == 999
        assert len(scheduler.timesteps.unique()) == steps


def test_the_spacing_can_be_chosen(sdxl):
    assert timesteps_of(sdxl, steps=4, timestep_spacing="model") == [751, 501, 251, 1]
    assert timesteps_of(sdxl, steps=20, timestep_spacing="trailing")[0] == 999


@pytest.mark.parametrize(
    ("name", "kind", "options"),
    [
        ("LCM", diffusers.LCMScheduler, {}),
        ("DPM++ SDE", diffusers.DPMSolverSinglestepScheduler, {"algorithm_type": "sde-dpmsolver++"}),
        (
            "DPM++ 2M SDE Karras",
            diffusers.DPMSolverMultistepScheduler,
            {"algorithm_type": "sde-dpmsolver++", "use_karras_sigmas": True},
        ),
    ],
)
def test_a_sampler_under_its_a1111_name_is_stock_diffusers(sd15, name, kind, options):
    scheduler = kind.from_config(sd15.scheduler.config, **options)
    stock = diffusers.StableDiffusionPipeline(**sd15.components | {"scheduler": scheduler})
    expected = stock("a cat", num_inference_steps=14, width=32, height=32, generator=seeded(0)).images[0]
    assert generate(sd15, "a cat", scheduler=name, steps=14, width=32, height=32, seed=0)[0].image == expected


@pytest.mark.parametrize(
    ("typed", "name"),
    [("Euler a", "euler-a"), ("DPM++ 2M Karras", "dpm++-karras"), ("PLMS", "pndm"), ("dpmpp_2m_sde", "dpm++-2m-sde")],
)
def test_other_tools_names_are_understood(typed, name):
    assert SamplingConfig(scheduler=typed).scheduler == name


def test_lcm_refuses_more_steps_than_it_has(mini):
    with pytest.raises(StratypeError, match="at most 50 steps"):
        generate(mini, "a star", scheduler="lcm", steps=60)


def test_a_model_with_distilled_guidance_says_that_it_has_no_negative(sd15, caplog):
    torch.manual_seed(0)
    unet = diffusers.UNet2DConditionModel.from_config(sd15.unet.config, time_cond_proj_dim=8).eval()
    parts = {"unet": unet, "scheduler": diffusers.LCMScheduler.from_config(sd15.scheduler.config)}
    pipe = diffusers.StableDiffusionPipeline(**sd15.components | parts)
    [picture] = generate(pipe, "a cat", negative_prompt="red", steps=4, seed=0)
    assert picture.image == pipe("a cat", num_inference_steps=4, generator=seeded(0)).images[0]
    assert "negative prompt does nothing" in caplog.text
