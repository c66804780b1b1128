"""`steer`: per-layer prompts, concepts and lettering around a call of any stock pipeline."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from stratype.concepts.concept import Concept, check_fits
from stratype.errors import StratypeError
from stratype.generation.conditioning import Conditioning
from stratype.generation.scripts import (
    AUTO,
    Layers,
    Prompts,
    Script,
    Text,
    report_foreign_syntax,
    report_passed_over,
    write_scripts,
)
from stratype.generation.settings import Sampling
from stratype.lettering.letterer import Letterer
from stratype.lettering.outlines import Box
from stratype.lettering.settings import Lettering
from stratype.model.editing import Editing, Step
from stratype.model.identity import warn_if_learned_elsewhere
from stratype.model.loading import identity_of
from stratype.model.model import Model, Pipeline
from stratype.model.noise import progress_at
from stratype.model.routing import Arguments, routing, with_contexts
from stratype.model.vae import guarded

logger = logging.getLogger(__name__)

_UNET_POSITIONALS = ("sample", "timestep", "encoder_hidden_states", "class_labels", "timestep_cond", "attention_mask")


@contextmanager
def steer(
    pipe: Pipeline,
    prompt: Prompts,
    *,
    layers: Layers = (),
    concepts: Sequence[Concept] = (),
    negative_prompt: Prompts | None = None,
    text: Text = None,
    lettering: Lettering | None = None,
    plain: bool = False,
    clip_skip: int = 1,
) -> Iterator[dict[str, Tensor]]:
    """Yield the arguments that stand in for `prompt` and `negative_prompt` in calls of `pipe` within the block.

        with stratype.steer(pipe, "a <teapot>", layers={"look": "a <mug>"}, concepts=[teapot, mug]) as inputs:
            image = pipe(**inputs, num_inference_steps=30).images[0]

    `text` is the words to letter, or `"auto"` for those that the prompt asks for. `plain` reads brackets and `BREAK`
    as ordinary text. `clip_skip` counts as in A1111, one more than in diffusers. Other threads that steer the same
    U-Net wait for the block to end, and calls that do not pass these inputs are left alone.
    """
    model, settings = Model(pipe), Sampling(plain=plain, clip_skip=clip_skip)
    if lettering and lettering.method == "edges":
        raise StratypeError("The edges method is a ControlNet pipeline of its own. Run it through stratype.generate.")
    scripts = write_scripts(
        prompt,
        layers=layers,
        negative=negative_prompt,
        text=text,
        concepts=[concept.name for concept in concepts],
        plain=settings.plain,
        tokens=pipe.tokenizer.get_added_vocab(),
    )
    check_concepts(model, concepts)
    report_foreign_syntax(scripts)
    if text == AUTO:
        report_passed_over(scripts)
    if lettering and not any(script.texts for script in scripts):
        logger.warning("There is no text to letter, so `lettering` does nothing. Give it with `text`.")
    if lettering and lettering.trace:
        logger.warning("steer has nowhere to put a trace. stratype.generate returns one with each picture.")
    needs_hooks = any(script.layers or script.texts for script in scripts) or any(
        concept.layers for concept in concepts
    )
    with steering(model, scripts, concepts, settings.clip_skip, lettering or Lettering()) as run:
        run.warn_if_unguided = bool(negative_prompt)
        try:
            yield dict(run.inputs)
        finally:
            if needs_hooks:
                run.inputs["prompt_embeds"].__class__ = _Expired


def check_concepts(model: Model, concepts: Sequence[Concept]) -> None:
    identity = identity_of(model.pipe)
    for concept in concepts:
        check_fits(concept, model.family, model.widths, model.layers.names)
        if identity:
            warn_if_learned_elsewhere(concept, identity.model)


class _Expired(Tensor):
    """What `steer`'s embeddings become when its block ends. Without the hooks, they would draw another picture."""

    @classmethod
    def __torch_function__(cls, *_args: Any, **_kwargs: Any) -> Any:
        raise StratypeError(
            "These inputs work only inside their `with stratype.steer(...)` block. Call the pipeline there."
        )

    def __repr__(self, *, tensor_contents: Any = None) -> Any:
        return "<the inputs of a steer block that has ended>"


@contextmanager
def steering(
    model: Model,
    scripts: Sequence[Script],
    concepts: Sequence[Concept],
    clip_skip: int,
    lettering: Lettering | None,
    region: Box | None = None,
    *,
    sliced: bool = False,
) -> Iterator["Steering"]:
    with routing(model), guarded(model.pipe.vae, sliced=sliced), ExitStack() as stack:
        conditioning, letterer = Conditioning(model, scripts, concepts, clip_skip), None
        if lettering and any(script.texts for script in scripts):
            letterer = Letterer(
                model,
                [script.texts for script in scripts],
                lettering,
                required=scripts[0].texts_required,
                tokens=conditioning.text_positions(),
                regions=region and [region] * len(scripts),
            )
        run = Steering(conditioning, letterer, stack)
        stack.enter_context(model.unet.register_forward_pre_hook(run.before_unet, with_kwargs=True))
        yield run


class Steering:
    """Meets each U-Net call, and if it was made with our inputs, routes its prompts and lets the letterer act."""

    def __init__(self, conditioning: Conditioning, letterer: Letterer | None, stack: ExitStack) -> None:
        self.inputs, self.letterer = conditioning.inputs(), letterer
        self._conditioning, self._pipe, self._stack = conditioning, conditioning.model.pipe, stack
        self._editing = letterer and Editing(letterer)
        self._scheduler: Any = None
        self._timesteps: Tensor | None = None
        self.warn_if_unguided = False

    def before_unet(self, _unet: Any, args: tuple[Any, ...], arguments: Arguments) -> tuple[Any, Arguments] | None:
        arguments = dict(zip(_UNET_POSITIONALS, args, strict=False)) | arguments
        context = arguments.get("encoder_hidden_states")
        if context is None or (guided := self._is_guided(context)) is None:
            return None
        inputs = arguments.pop("sample")
        timestep = _shared_timestep(arguments.pop("timestep"))
        scheduler = self._pipe.scheduler
        self._check_lora_scale(arguments)
        if self.warn_if_unguided and not guided:
            logger.warning("This call has no guidance, so the negative prompt does nothing.")
            self.warn_if_unguided = False
        pictures = len(context) // (1 + guided)
        copies = pictures // len(self.inputs["prompt_embeds"])
        contexts = self._conditioning.contexts(progress_at(scheduler, timestep), copies, guided)
        arguments = with_contexts(arguments, contexts)
        positive = tree_map_only(Tensor, lambda tensor: tensor[-pictures:], arguments)
        step = Step(self._conditioning.model, inputs[-pictures:], timestep, positive)
        if scheduler.timesteps is not self._timesteps:  # Each call of a pipeline sets them anew.
            self._begin(step, scheduler)
        return (self._editing.edit_inputs(step, inputs) if self._editing else inputs, timestep), arguments

    def _is_guided(self, context: Tensor) -> bool | None:
        """Whether a batch of our prompts has a negative half, or `None` for a batch of someone else's.

        Its size cannot tell, since two pictures without guidance look like one with it. Its contents nearly always
        can, and where they cannot, the pipeline is asked.
        """
        prompts = self.inputs["prompt_embeds"].to(context)
        fits = [
            guided
            for guided in (False, True)
            if (copies := len(context) // len(prompts) // (1 + guided)) * len(prompts) * (1 + guided) == len(context)
            and torch.equal(context[-copies * len(prompts) :], prompts.repeat_interleave(copies, dim=0))
        ]
        ours = bool(fits) or any(torch.equal(row, prompts[0]) for row in context)
        if ours and (not fits or getattr(self._pipe, "do_perturbed_attention_guidance", False)):
            raise StratypeError(
                f"{type(self._pipe).__name__} batches its prompts in a way of its own. Stratype steers plain and "
                "classifier-free guidance, and not PAG or the like."
            )
        if len(fits) < 2:
            return next(iter(fits), None)
        could_be_negative = torch.equal(prompts, self.inputs["negative_prompt_embeds"].to(context))
        return could_be_negative and bool(getattr(self._pipe, "do_classifier_free_guidance", False))

    def _check_lora_scale(self, arguments: Arguments) -> None:
        """A pipeline scales its text encoders' LoRAs while it encodes, and our prompts were encoded before the call."""
        if (arguments.get("cross_attention_kwargs") or {}).get("scale", 1) == 1:
            return
        if any(_has_active_lora(encoder) for _, encoder in self._conditioning.model.encoders):
            raise StratypeError(
                "The scale in cross_attention_kwargs comes too late for the text encoder's LoRA. Leave it out, and "
                "call pipe.set_adapters(names, adapter_weights=scale) before steer, which gives the same picture."
            )

    def _begin(self, step: Step, scheduler: Any) -> None:
        if getattr(self._pipe, "_clip_skip", None):
            raise StratypeError("A pipeline ignores clip_skip for encoded prompts. Pass it to steer, as A1111 counts.")
        schedule = [progress_at(scheduler, timestep) for timestep in scheduler.timesteps.tolist()]
        schedule = [progress for progress in schedule if progress >= step.progress]  # img2img starts part-way.
        self._conditioning.check_windows(schedule or [step.progress])
        if self._editing:
            self._editing.editor.begin(step, schedule)
            if scheduler is not self._scheduler:
                self._stack.enter_context(self._editing.attached(scheduler))
        self._scheduler, self._timesteps = scheduler, scheduler.timesteps


def _shared_timestep(timesteps: Tensor | float) -> Tensor:
    """A U-Net also takes a number, or a timestep for each row."""
    timesteps = torch.as_tensor(timesteps)
    if timesteps.ndim == 0:
        return timesteps
    if (timesteps != timesteps[0]).any():
        raise StratypeError("A steered U-Net call takes one timestep for its whole batch.")
    return timesteps[0]


def _has_active_lora(encoder: torch.nn.Module) -> bool:
    layers = (module for module in encoder.modules() if hasattr(module, "lora_A"))
    return any(not layer.merged and not layer.disable_adapters for layer in layers)
