"""Samples with the stock Flux pipeline that a job needs, built around the weights of the one that was loaded."""

from collections.abc import Callable, Sequence

from diffusers import FlowMatchEulerDiscreteScheduler

from stratype.backends.flux.steering import steering
from stratype.backends.flux.variants import Variant
from stratype.backends.pipelines import rebuilt, run_arguments
from stratype.backends.protocols import PipelineBackbone, PromptBatch, Sample, SamplerOptions, SchedulerFacts
from stratype.core.step import StepHook
from stratype.lettering.edges import EdgeControl


class FluxSampler:
    def __init__(self, backbone: PipelineBackbone, variant: Variant, options: SamplerOptions) -> None:
        self._backbone = backbone
        self._variant = variant
        self._options = options
        default = backbone.pipe.scheduler
        scheduler_class = FlowMatchEulerDiscreteScheduler if options.scheduler else type(default)
        scheduler = scheduler_class.from_config(default.config)
        self._pipe = rebuilt(backbone.pipe, variant.pipeline_class(options), scheduler=scheduler)

    @property
    def scheduler_facts(self) -> SchedulerFacts:
        scheduler = self._pipe.scheduler
        return SchedulerFacts(
            class_name=type(scheduler).__name__,
            karras=bool(scheduler.config.get("use_karras_sigmas")),
            stochastic=bool(scheduler.config.get("stochastic_sampling")),
            trailing=False,
        )

    def sample(
        self,
        batch: PromptBatch,
        seeds: Sequence[int],
        hooks: Sequence[StepHook],
        control: EdgeControl | None,
        on_progress: Callable[[float], object],
    ) -> list[Sample]:
        options = self._options
        with steering(self._backbone, self._pipe, batch, hooks, sliced=True) as run:
            output = self._pipe(
                **run.inputs,
                **self._variant.call_arguments(self._pipe, options, len(seeds)),
                **run_arguments(options.steps, seeds, on_progress),
                width=options.width,
                height=options.height,
            )
            self._backbone.pipe.maybe_free_model_hooks()  # With offloading, the VAE would stay on the GPU.
        return [Sample(image, blanked=False) for image in output.images]
