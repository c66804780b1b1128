"""Meets each U-Net call of a stock pipeline, to route its prompts and to run the step hooks."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from stratype.backends.borrowing import exclusive
from stratype.backends.pipelines import CHANGED_INPUTS, SteeredEmbeddings, check_lora_scale, is_copies_of
from stratype.backends.protocols import Pipeline, PromptBatch
from stratype.backends.step_hooks import HookRunner
from stratype.backends.unet.contexts import LayerContexts
from stratype.backends.unet.isolation import isolate, isolation
from stratype.backends.unet.routing import Kwargs, has_contexts, routing, with_contexts, with_regions
from stratype.backends.unet.step import UNetStep, with_latent_channels
from stratype.backends.unet.tuning import Gatekeeper, gated
from stratype.backends.vae import with_fallbacks
from stratype.core.backbone import Backbone
from stratype.core.step import StepHook, progress_at
from stratype.errors import StratypeError

logger = logging.getLogger(__name__)

_UNET_POSITIONALS = ("sample", "timestep", "encoder_hidden_states", "class_labels", "timestep_cond", "attention_mask")


@contextmanager
def steering(
    backbone: Backbone, pipe: Pipeline, batch: PromptBatch, hooks: Sequence[StepHook], *, sliced: bool = False
) -> Iterator["Steering"]:
    """With `sliced`, the VAE takes one picture at a time."""
    with (
        exclusive(pipe.unet),
        routing(pipe.unet, backbone.spec.layers),
        gated(pipe.unet, backbone.spec.layers, batch.weights) as keeper,
        with_fallbacks(pipe.vae, sliced=sliced),
        ExitStack() as stack,
    ):
        contexts = LayerContexts(backbone, batch, bool(pipe.config.get("force_zeros_for_empty_prompt")))
        if any(route.isolated or backbone.spec.profile.isolate_regions for route in batch.prompts[0].regions):
            stack.enter_context(isolation(pipe.unet))
        run = Steering(backbone, pipe, contexts, keeper, hooks, stack)
        stack.enter_context(pipe.unet.register_forward_pre_hook(run.before_unet, with_kwargs=True))
        yield run


class Steering:
    """A call of the U-Net is ours if its context comes from `inputs`. Any other passes untouched."""

    def __init__(
        self,
        backbone: Backbone,
        pipe: Pipeline,
        contexts: LayerContexts,
        keeper: Gatekeeper,
        hooks: Sequence[StepHook],
        stack: ExitStack,
    ) -> None:
        self.inputs = contexts.pipeline_inputs()
        self.warn_if_unguided = False
        self._is_marked = False
        self._backbone = backbone
        self._pipe = pipe
        self._contexts = contexts
        self._keeper = keeper
        self._hooks = HookRunner(hooks) if hooks else None
        self._stack = stack
        self._scheduler: object = None
        self._timesteps: Tensor | None = None

    def marked_inputs(self) -> dict[str, Tensor]:
        """The inputs for a caller who may make calls of their own with the same prompts."""
        self._is_marked = True
        return {**self.inputs, "prompt_embeds": self.inputs["prompt_embeds"].as_subclass(SteeredEmbeddings)}

    def before_unet(self, unet: nn.Module, args: tuple[Any, ...], kwargs: Kwargs) -> tuple[Any, Kwargs] | None:
        kwargs = dict(zip(_UNET_POSITIONALS, args, strict=False)) | kwargs
        is_new_run = self._pipe.scheduler.timesteps is not self._timesteps  # Each call of a pipeline sets them anew.
        if self._hooks and is_new_run:
            self._hooks.drop_step()
        if not self._is_ours(kwargs):
            isolate(())
            self._keeper.gates = {}
            return None
        kwargs = tree_map_only(SteeredEmbeddings, lambda tensor: tensor.as_subclass(Tensor), kwargs)
        guided = self._is_guided(kwargs["encoder_hidden_states"])
        self._check_call(kwargs, guided)

        sample = kwargs.pop("sample")
        timestep = _shared_timestep(kwargs.pop("timestep"))
        pictures = len(sample) // 2 if guided else len(sample)
        copies = pictures // len(self.inputs["prompt_embeds"])
        progress = progress_at(self._backbone, timestep)
        if is_new_run:
            full_schedule = [progress_at(self._backbone, each) for each in self._pipe.scheduler.timesteps.tolist()]
            schedule = [each for each in full_schedule if each >= progress] or [progress]  # img2img starts part-way.
            self._contexts.timeline.begin(schedule, steps=len(set(full_schedule)))
        contexts = self._contexts.at(progress, copies, guided, (sample.shape[2], sample.shape[3]))
        routed = with_regions(with_contexts(kwargs, contexts.by_layer), contexts.regions)

        step = UNetStep(
            self._backbone, unet, sample, timestep, routed, kwargs, contexts.isolated, contexts.gates, self._keeper
        )
        step = step.select(slice(-pictures, None))
        if is_new_run:
            self._begin(step, schedule)
        latents = self._hooks.before_denoiser(step) if self._hooks else None
        if latents is not None:
            sample = with_latent_channels(sample, torch.cat([latents, latents]) if guided else latents)
        isolate(contexts.isolated)
        self._keeper.gates = contexts.gates
        return (sample, timestep), routed

    def _is_ours(self, kwargs: Kwargs) -> bool:
        context = kwargs.get("encoder_hidden_states")
        if context is None or has_contexts(kwargs):  # A hook's own call is routed already.
            return False
        if self._is_marked and not isinstance(context, SteeredEmbeddings):
            return False
        first_prompt = self.inputs["prompt_embeds"][0].to(context.device, context.dtype)
        has_our_prompt = any(torch.equal(row, first_prompt) for row in context)
        if self._is_marked and not has_our_prompt:
            raise StratypeError(CHANGED_INPUTS)
        return has_our_prompt

    def _is_guided(self, context: Tensor) -> bool:
        """Whether the batch has a negative half.

        Its size cannot tell, since two pictures without guidance look like one with it. Its contents nearly always
        can, and where they cannot, the pipeline is asked.
        """
        positive = self.inputs["prompt_embeds"].to(context)
        fits_unguided = is_copies_of(context, positive)
        fits_guided = len(context) % 2 == 0 and is_copies_of(context[len(context) // 2 :], positive)
        if not (fits_unguided or fits_guided) or getattr(self._pipe, "do_perturbed_attention_guidance", False):
            raise StratypeError(
                f"{type(self._pipe).__name__} batches its prompts in a way of its own. Stratype steers plain and "
                "classifier-free guidance, and not PAG or the like."
            )
        if fits_guided != fits_unguided:
            return fits_guided
        negative_is_the_same = torch.equal(positive, self.inputs["negative_prompt_embeds"].to(context))
        return negative_is_the_same and bool(getattr(self._pipe, "do_classifier_free_guidance", False))

    def _check_call(self, kwargs: Kwargs, guided: bool) -> None:
        """The prompts were encoded before the call, so some of its arguments come too late to act."""
        if getattr(self._pipe, "_clip_skip", None):
            raise StratypeError("A pipeline ignores clip_skip for encoded prompts. Pass it to steer, as A1111 counts.")
        check_lora_scale(self._pipe, kwargs, "cross_attention_kwargs")
        if self.warn_if_unguided and not guided:
            logger.warning("This call has no guidance, so the negative prompt does nothing.")
            self.warn_if_unguided = False

    def _begin(self, step: UNetStep, schedule: Sequence[float]) -> None:
        scheduler = self._pipe.scheduler
        if self._hooks:
            self._hooks.begin(step, schedule)
            if scheduler is not self._scheduler:
                self._stack.enter_context(self._hooks.attached(scheduler))
        self._scheduler = scheduler
        self._timesteps = scheduler.timesteps


def _shared_timestep(timesteps: Tensor | float) -> Tensor:
    """A U-Net also takes a number, or a timestep for each row."""
    timesteps = torch.as_tensor(timesteps)
    if timesteps.ndim == 0:
        return timesteps
    if (timesteps != timesteps[0]).any():
        raise StratypeError("A steered U-Net call takes one timestep for its whole batch.")
    return timesteps[0]
