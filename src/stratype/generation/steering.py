"""Steers pipeline calls that the caller makes, where `run` steers calls of our own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from stratype.backends.protocols import PipelineBackbone, PromptBatch
from stratype.concepts.embedding import concept_vectors, concept_weights
from stratype.concepts.provenance import warn_if_learned_elsewhere
from stratype.core.step import Step, StepHook
from stratype.errors import StratypeError
from stratype.generation.checks import check_routes_and_concepts, check_sampling, read_prompts_for
from stratype.generation.notices import about_prompts, about_regions, report, warning
from stratype.generation.prompts import PicturePrompt
from stratype.generation.request import Prompts, Request
from stratype.generation.resolve import check_region_sizes, keep_letterable
from stratype.generation.run import glyph_guidance
from stratype.lettering.drafts import reads_drafts
from stratype.lettering.layout import Layout
from stratype.lettering.settings import Lettering


@contextmanager
def steered_inputs(
    backbone: PipelineBackbone, request: Request, negatives: Prompts | None, hooks: Sequence[StepHook]
) -> Iterator[dict[str, Tensor]]:
    """Yield the arguments that stand in for the prompts, in calls of the pipeline within the block."""
    if request.lettering.method == "edges":
        raise StratypeError("The edges method is a ControlNet pipeline of its own. Run it through stratype.generate.")
    check_sampling(request.sampling, backbone.spec)
    prompts = read_prompts_for(backbone.spec, request, negatives)
    check_routes_and_concepts(prompts, request.concepts, backbone.spec)
    report([*about_prompts(request, prompts), *about_regions(prompts, backbone.spec)])
    if request.lettering.trace:
        report([warning("steer has nowhere to put a trace. stratype.generate returns one with each picture.")])
    for concept in request.concepts:
        warn_if_learned_elsewhere(concept, backbone.spec.identity)

    vectors = concept_vectors(backbone, request.concepts)
    batch = PromptBatch(prompts, vectors, request.sampling.clip_skip, concept_weights(backbone, request.concepts))
    if any(prompt.texts for prompt in prompts):
        hooks = [_LetteringAtAnySize(backbone, prompts, batch, request.lettering), *hooks]
    if request.regions:
        hooks = [_RegionSizeCheck(prompts), *hooks]
    is_routed = bool(request.route_prompts) or any(prompt.switches for prompt in prompts)
    needs_hooks = bool(hooks) or is_routed or any(concept.layers or concept.weights for concept in request.concepts)
    with backbone.steering(batch, hooks) as inputs:
        embeddings = inputs["prompt_embeds"]
        try:
            yield inputs
        finally:
            embeddings.__class__ = _Expired if needs_hooks else Tensor


class _RegionSizeCheck(StepHook):
    """The caller chooses the picture's size at each call."""

    def __init__(self, prompts: Sequence[PicturePrompt]) -> None:
        self._prompts = prompts

    def begin(self, step: Step, schedule: Sequence[float]) -> None:
        check_region_sizes(self._prompts, step.grid, step.backbone.spec)


class _LetteringAtAnySize(StepHook):
    """The caller chooses the picture's size at each call, so whether the texts fit is known only as a run begins."""

    def __init__(
        self, backbone: PipelineBackbone, prompts: Sequence[PicturePrompt], batch: PromptBatch, lettering: Lettering
    ) -> None:
        self._backbone = backbone
        self._prompts = prompts
        self._vectors = batch.vectors
        self._lettering = lettering
        self._guidance = StepHook()

    def begin(self, step: Step, schedule: Sequence[float]) -> None:
        spec = self._backbone.spec
        rows, columns = step.grid
        layout = Layout(columns * spec.vae_scale_factor, rows * spec.vae_scale_factor, self._lettering.font)
        prompts, notices = keep_letterable(self._prompts, self._lettering, layout, spec)
        report(notices)
        left_alone = [None if reads_drafts(spec, self._lettering) else ()] * len(prompts)
        self._guidance = glyph_guidance(
            self._backbone, prompts, self._vectors, self._lettering, layout, left_alone=left_alone
        )
        self._guidance.begin(step, schedule)

    def edit_latents(self, step: Step) -> Tensor | None:
        return self._guidance.edit_latents(step)

    def edit_x0(self, step: Step, x0: Tensor) -> Tensor | None:
        return self._guidance.edit_x0(step, x0)


class _Expired(Tensor):
    """What the embeddings become when their block ends. Without the hooks, they would draw another picture."""

    @classmethod
    def __torch_function__(cls, *_args: Any, **_kwargs: Any) -> Any:
        raise StratypeError(
            "These inputs work only inside their `with stratype.steer(...)` block. Call the pipeline there."
        )

    def __repr__(self) -> str:  # type: ignore[override]
        return "<the inputs of a steer block that has ended>"
