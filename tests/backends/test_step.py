import diffusers
import pytest
import torch

from stratype import steer
from stratype.backends.step_hooks import HookRunner
from stratype.backends.unet.backbone import UNetBackbone
from stratype.backends.unet.step import UNetStep
from stratype.core.step import StepHook

SCHEDULERS = [
    "DDIM",
    "PNDM",
    "EulerDiscrete",
    "EulerAncestralDiscrete",
    "DPMSolverMultistep",
    "UniPCMultistep",
    "HeunDiscrete",
]
CALLS = 20
SHAPE = (2, 4, 8, 8)


class Nudge(StepHook):
    """Adds 1 to the finished latents of the first picture, at one U-Net call."""

    def __init__(self, call, through):
        self.call, self.through, self.seen = call, through, -1
        self.change = torch.tensor([1.0, 0.0]).view(2, 1, 1, 1)

    def edit_latents(self, step):
        self.seen += 1
        if (self.seen, "latents") == (self.call, self.through):
            return step.latents + step.noise_level.alpha * self.change
        return None

    def edit_x0(self, step, clean):
        return clean + self.change if (self.seen, "estimate") == (self.call, self.through) else None


def with_scheduler(pipe, name, **config):
    scheduler = getattr(diffusers, f"{name}Scheduler").from_config(pipe.scheduler.config, clip_sample=False, **config)
    return type(pipe)(**{**pipe.components, "scheduler": scheduler}, requires_safety_checker=False)


def sample(pipe, editor):
    """A pipeline's loop round a denoiser that always sees the same noise, and so keeps whatever else it is shown."""
    scheduler, editing, generator = pipe.scheduler, HookRunner([editor]), torch.Generator().manual_seed(0)
    backbone = UNetBackbone(pipe)
    scheduler.set_timesteps(CALLS)
    noise = torch.randn(SHAPE, generator=generator)
    latents = noise * scheduler.init_noise_sigma
    extra = {"generator": generator} if "Ancestral" in type(scheduler).__name__ else {}
    with editing.attached(scheduler):
        for timestep in scheduler.timesteps:
            inputs = scheduler.scale_model_input(latents, timestep)
            step = UNetStep(backbone, pipe.unet, inputs, timestep, {}, {})
            edited = editing.before_denoiser(step)
            inputs = inputs if edited is None else edited
            level = step.noise_level
            prediction = level.target((inputs - level.sigma * noise) / level.alpha, noise)
            latents = scheduler.step(prediction, timestep, latents, **extra).prev_sample
    return latents


@pytest.mark.parametrize("name", SCHEDULERS)
@pytest.mark.parametrize("kind", ["epsilon", "v_prediction"])
@pytest.mark.parametrize("through", ["latents", "estimate"])
def test_an_edit_at_any_step_reaches_the_end_and_no_other_picture(sd15, name, kind, through):
    pipe = with_scheduler(sd15, name, prediction_type=kind)
    plain = sample(pipe, Nudge(None, through))
    # A multistep solver extrapolates from its earlier estimates, so it carries a sudden edit somewhat further.
    least, most = (0.9, 1.35) if name in ("PNDM", "DPMSolverMultistep", "UniPCMultistep") else (0.99, 1.01)
    for call in (0, 1, 2, 7):
        change = sample(pipe, Nudge(call, through)) - plain
        assert least < change[0].mean().item() < most, call
        assert not change[1].any()


def test_both_halves_of_a_guided_batch_get_the_edit_and_extra_channels_are_kept(sd15):
    inputs = torch.randn(4, 9, 8, 8, generator=torch.Generator().manual_seed(0))
    unet = diffusers.UNet2DConditionModel.from_config(sd15.unet.config, in_channels=9)
    pipe = diffusers.StableDiffusionInpaintPipeline(**sd15.components | {"unet": unet}, requires_safety_checker=False)
    seen = []
    with (
        steer(pipe, "a cat", on_step=lambda step: step.latents + 1) as steered,
        unet.conv_in.register_forward_pre_hook(lambda _, args: seen.append(args[0])),
    ):
        context = torch.cat([steered["negative_prompt_embeds"], steered["prompt_embeds"]]).repeat_interleave(2, 0)
        unet(inputs, 1, context)
    [edited] = seen
    assert torch.equal(edited[:2, :4], edited[2:, :4])
    assert not torch.equal(edited[2, :4], inputs[2, :4])
    assert torch.equal(edited[:, 4:], inputs[:, 4:])


def test_a_latent_left_by_an_interrupted_run_does_no_harm(sd15):
    pipe = with_scheduler(sd15, "PNDM")
    expected = sample(pipe, Nudge(0, "latents"))
    pipe.scheduler.cur_sample = torch.zeros(3, 4, 5, 5)
    assert torch.equal(sample(pipe, Nudge(0, "latents")), expected)


def test_the_scheduler_is_left_as_it_was_found(sd15):
    with pytest.raises(KeyError), HookRunner([Nudge(0, "latents")]).attached(sd15.scheduler):
        raise KeyError
    assert "step" not in vars(sd15.scheduler)
