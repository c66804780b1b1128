"""Samples with the stock pipeline that a job needs, built around the weights of the one that was loaded."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import diffusers
from torch import nn

from stratype.backends.pipelines import rebuilt, run_arguments
from stratype.backends.protocols import Pipeline, PromptBatch, Sample, SamplerOptions, SchedulerFacts
from stratype.backends.unet.diff_text import contrastive_prompts, localised_attention
from stratype.backends.unet.families import architecture_of
from stratype.backends.unet.schedulers import make_scheduler
from stratype.backends.unet.steering import steering
from stratype.core.backbone import Backbone
from stratype.core.step import StepHook
from stratype.lettering.edges import EdgeControl


class UNetSampler:
    """`backbone_of` wraps each pipeline that is built here, since its noise levels are those of the new scheduler."""

    def __init__(self, pipe: Pipeline, options: SamplerOptions, backbone_of: Callable[[Pipeline], Backbone]) -> None:
        self._loaded = pipe
        self._options = options
        self._scheduler = make_scheduler(pipe.scheduler, options.scheduler, options.steps, options.timestep_spacing)
        self._task = _task(options)
        self._plain_pipe = make_pipeline(pipe, self._task, self._scheduler)
        self._controlled_pipe: Pipeline = None
        if options.controlnet is not None:
            self._controlled_pipe = make_pipeline(pipe, self._task, self._scheduler, options.controlnet)
        self._backbone = backbone_of(self._plain_pipe)

    @property
    def scheduler_facts(self) -> SchedulerFacts:
        config = self._scheduler.config
        return SchedulerFacts(
            class_name=type(self._scheduler).__name__,
            karras=bool(config.get("use_karras_sigmas")),
            stochastic=config.get("algorithm_type", "").startswith("sde"),
            trailing=config.get("timestep_spacing") == "trailing",
        )

    def sample(
        self,
        batch: PromptBatch,
        seeds: Sequence[int],
        hooks: Sequence[StepHook],
        control: EdgeControl | None,
        on_progress: Callable[[float], object],
    ) -> list[Sample]:
        pipe = self._controlled_pipe if control else self._plain_pipe
        with steering(self._backbone, pipe, batch, hooks, sliced=True) as run, ExitStack() as stack:
            if control:
                stack.enter_context(localised_attention(self._backbone, pipe, batch, control))
                stack.enter_context(contrastive_prompts(pipe, control))
            output = pipe(
                **run.inputs,
                **self._image_arguments(len(seeds), control),
                **run_arguments(self._options.steps, seeds, on_progress),
                guidance_scale=self._options.guidance,
            )
            self._loaded.maybe_free_model_hooks()  # With offloading, the VAE would stay on the GPU.
        blanked = output.get("nsfw_content_detected") or [False] * len(seeds)
        return list(map(Sample, output.images, blanked))

    def _image_arguments(self, count: int, control: EdgeControl | None) -> dict[str, Any]:
        """Each picture brings its own copy of the image, which it encodes with its own generator."""
        options = self._options
        arguments: dict[str, Any] = {}
        if self._task != "Img2Img":
            arguments |= {"width": options.width, "height": options.height}
        if options.image is not None:
            arguments |= {"image": [options.image] * count, "strength": options.strength}
        if options.mask is not None:
            arguments["mask_image"] = [options.mask] * count
        if control:
            arguments["image" if options.image is None else "control_image"] = [maps.edges for maps in control.maps]
        return arguments


def make_pipeline(pipe: Pipeline, task: str, scheduler: object, controlnet: nn.Module | None = None) -> Pipeline:
    """A pipeline for `task`: `""`, `"Img2Img"` or `"Inpaint"`. The caller's own pipeline stays as it is."""
    prefix = architecture_of(pipe.unet.config).pipeline
    control = "" if controlnet is None else "ControlNet"
    pipeline_class = getattr(diffusers, f"{prefix}{control}{task}Pipeline")
    return rebuilt(
        pipe,
        pipeline_class,
        scheduler=scheduler,
        controlnet=controlnet,
        requires_safety_checker=False,  # This only warns where there is none. One that is there still runs.
        add_watermarker=getattr(pipe, "watermark", None) is not None,
    )


def _task(options: SamplerOptions) -> str:
    if options.image is None:
        return ""
    return "Img2Img" if options.mask is None else "Inpaint"
