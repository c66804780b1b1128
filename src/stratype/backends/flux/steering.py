"""Meets each call that a stock Flux pipeline makes of its transformer, to route its prompts and run the step hooks."""

import inspect
import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Literal

from diffusers.models.modeling_outputs import Transformer2DModelOutput
from torch import Tensor

from stratype.backends.borrowing import exclusive, overridden
from stratype.backends.flux.passes import PATCHES, Denoiser, Kwargs, without_compiled_wrapper
from stratype.backends.flux.step import FluxStep
from stratype.backends.pipelines import CHANGED_INPUTS, SteeredEmbeddings, check_lora_scale, is_copies_of
from stratype.backends.protocols import Pipeline, PromptBatch
from stratype.backends.step_hooks import HookRunner
from stratype.backends.timeline import Timeline
from stratype.backends.vae import with_fallbacks
from stratype.core.backbone import Backbone
from stratype.core.layers import POOLED, Grid
from stratype.core.prompts import EMPTY_PROMPT, LayeredPrompt
from stratype.core.step import StepHook, progress_at
from stratype.errors import StratypeError

logger = logging.getLogger(__name__)

_TIMESTEP_TOLERANCE = 10  # Of 1,000. The pipelines round the timestep to the model's precision, twice.


@contextmanager
def steering(
    backbone: Backbone, pipe: Pipeline, batch: PromptBatch, hooks: Sequence[StepHook], *, sliced: bool = False
) -> Iterator["Steering"]:
    """With `sliced`, the VAE takes one picture at a time.

    A module hands its calls to `_compiled_call_impl` if it has one. That lies outside both compiled code, which would
    not notice a new hook, and `forward`, which offloading replaces again after each run.
    """
    transformer = pipe.transformer
    module = without_compiled_wrapper(transformer)
    with exclusive(module), with_fallbacks(pipe.vae, sliced=sliced), ExitStack() as stack:
        stock_call = vars(transformer).get("_compiled_call_impl") or transformer._call_impl
        run = Steering(backbone, pipe, Denoiser(module, stock_call), batch, hooks, stack)
        stack.enter_context(overridden(transformer, _compiled_call_impl=run.call))
        yield run


class Steering:
    """A call of the transformer is ours if its text comes from `inputs`. Any other passes untouched."""

    def __init__(
        self,
        backbone: Backbone,
        pipe: Pipeline,
        denoiser: Denoiser,
        batch: PromptBatch,
        hooks: Sequence[StepHook],
        stack: ExitStack,
    ) -> None:
        self._backbone = backbone
        self._pipe = pipe
        self._denoiser = denoiser
        self._timeline = Timeline(batch.prompts)
        self._hooks = HookRunner(hooks, PATCHES) if hooks else None
        self._stack = stack
        self._scheduler: object = None
        self._timesteps: Tensor | None = None
        self._edited_latents: Tensor | None = None
        self._is_marked = False
        self._latest_index = -1
        self._has_read_negative = False
        self._has_negative = any(prompt.negative and prompt.negative.source for prompt in batch.prompts)

        prompts = {"": [prompt.base for prompt in batch.prompts]}
        takes_negative = "negative_prompt_embeds" in inspect.signature(pipe.__call__).parameters
        if takes_negative and (self._has_negative or not backbone.spec.ignores_guidance):
            prompts["negative_"] = [prompt.negative or EMPTY_PROMPT for prompt in batch.prompts]
        all_prompts = list(prompts.get("negative_", ()))
        for prompt in batch.prompts:
            all_prompts += prompt.prompts
        self._encoded = backbone.encode_prompts(all_prompts, batch.vectors)

        self.inputs: dict[str, Tensor] = {}
        for prefix, of_pictures in prompts.items():
            self.inputs[f"{prefix}prompt_embeds"] = self._encoded.at(backbone.spec.layers.names[0], of_pictures)
            if self._encoded.pooled is not None:
                self.inputs[f"{prefix}pooled_prompt_embeds"] = self._encoded.at(POOLED, of_pictures)

    def marked_inputs(self) -> dict[str, Tensor]:
        """The inputs for a caller who may make calls of their own with the same prompts."""
        self._is_marked = True
        texts = self.inputs.keys() & {"prompt_embeds", "negative_prompt_embeds"}
        return self.inputs | {name: self.inputs[name].clone().as_subclass(SteeredEmbeddings) for name in texts}

    def call(self, *args: Any, **kwargs: Any) -> Any:
        if self._hooks and self._is_new_run:
            self._hooks.drop_step()
        side = self._side_of(kwargs.get("encoder_hidden_states"))
        if side is None:
            return self._denoiser.call(*args, **kwargs)
        check_lora_scale(self._pipe, kwargs, "joint_attention_kwargs")

        if side == "negative":
            self._has_read_negative = True
            step = self._step(kwargs, negative=True)
        else:
            step = self._step(kwargs, negative=False)
            self._edited_latents = self._hooks.before_denoiser(step) if self._hooks else None
        if self._edited_latents is not None:
            step = step.with_latents(self._edited_latents)
        output = step.packed_prediction()
        return Transformer2DModelOutput(output) if kwargs.get("return_dict", True) else (output,)

    def warn_if_negative_is_unread(self) -> None:
        if self._has_negative and self._timesteps is not None and not self._has_read_negative:
            logger.warning(
                "The negative prompt did nothing, since no call had classifier-free guidance. That takes a "
                "true_cfg_scale above 1 on FLUX.1, and a guidance_scale above 1 on klein's base models."
            )

    @property
    def _is_new_run(self) -> bool:
        return self._pipe.scheduler.timesteps is not self._timesteps  # Each call of a pipeline sets them anew.

    @property
    def _step_index(self) -> int:
        scheduler = self._pipe.scheduler
        return int((scheduler.begin_index or 0) if scheduler.step_index is None else scheduler.step_index)

    def _side_of(self, text: Tensor | None) -> Literal["positive", "negative"] | None:
        """Which of our texts a call has, if any. A negative takes the second call of a step."""
        if text is None or (self._is_marked and not isinstance(text, SteeredEmbeddings)):
            return None
        text = text.as_subclass(Tensor) if self._is_marked else text
        negative = self.inputs.get("negative_prompt_embeds")
        is_second_call = not self._is_new_run and self._step_index == self._latest_index
        if is_second_call and negative is not None and is_copies_of(text, negative.to(text)):
            return "negative"
        if is_copies_of(text, self.inputs["prompt_embeds"].to(text)):
            return "positive"
        if self._is_marked:
            raise StratypeError(CHANGED_INPUTS)
        return None

    def _step(self, kwargs: Kwargs, *, negative: bool) -> FluxStep:
        """The step that this call is part of. The first of a run begins it."""
        scheduler = self._pipe.scheduler
        self._latest_index = self._step_index
        timesteps = scheduler.timesteps[self._step_index :]
        if not len(timesteps) or abs(float(timesteps[0]) - 1000 * float(kwargs["timestep"][0])) > _TIMESTEP_TOLERANCE:
            raise StratypeError("These inputs work only with the scheduler of the pipeline that was given to steer.")
        progress = _off_the_edge(progress_at(self._backbone, timesteps[0]))
        is_new_run = self._is_new_run
        if is_new_run:
            schedule = [progress_at(self._backbone, timestep) for timestep in timesteps.tolist()]
            self._timeline.begin(list(map(_off_the_edge, schedule)), steps=len(set(scheduler.timesteps.tolist())))

        prompts = []
        batch = self._timeline.prompts_at(progress)
        for prompt in batch:
            read = _negative_side(prompt) if negative else prompt
            prompts += [read] * (len(kwargs["hidden_states"]) // len(batch))
        step = FluxStep(
            self._backbone,
            self._denoiser,
            timesteps[0],
            _without_text(kwargs),
            _latent_grid(kwargs["img_ids"]),
            self._encoded,
            prompts,
            progress,
        )
        if is_new_run:
            self._begin(step, schedule)
        return step

    def _begin(self, step: FluxStep, schedule: Sequence[float]) -> None:
        scheduler = self._pipe.scheduler
        if self._hooks:
            self._hooks.begin(step, schedule)
            if scheduler is not self._scheduler:
                self._stack.enter_context(self._hooks.attached(scheduler))
        self._scheduler = scheduler
        self._timesteps = scheduler.timesteps


def _negative_side(prompt: LayeredPrompt) -> LayeredPrompt:
    """It keeps the regions, since guidance would amplify the difference between an isolated view and a whole one."""
    negative = prompt.negative or EMPTY_PROMPT
    return LayeredPrompt(negative, regions=tuple(replace(route, prompt=negative) for route in prompt.regions))


def _off_the_edge(progress: float) -> float:
    """A sigma of 0.8 lies in the window that starts at 0.2, whichever way float32 has rounded it."""
    return round(progress, 6)


def _without_text(kwargs: Kwargs) -> Kwargs:
    return {
        name: value for name, value in kwargs.items() if name not in ("encoder_hidden_states", "pooled_projections")
    }


def _latent_grid(ids: Tensor) -> Grid:
    """A token's position is its picture's number, its row and its column. Reference pictures count from 1."""
    positions = (ids if ids.ndim == 2 else ids[0]).cpu()
    drawn = positions[positions[:, 0] == 0]
    columns = int((drawn[:, 1] == 0).sum())
    return 2 * len(drawn) // columns, 2 * columns
