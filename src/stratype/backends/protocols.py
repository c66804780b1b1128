"""What generation needs of a backend, beyond `Backbone`: to run the model's stock pipeline, steered."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from PIL import Image
from torch import Tensor, nn

from stratype.concepts.lora_fit import ContextUpdate
from stratype.core.backbone import Backbone, TrainingBackbone
from stratype.core.conditioning import ConceptVectors
from stratype.core.lora import ConceptWeights, TunedWeights
from stratype.core.prompts import LayeredPrompt, Prompt
from stratype.core.schedulers import SchedulerName, TimestepSpacing
from stratype.core.step import StepHook
from stratype.lettering.edges import EdgeControl

Pipeline = Any
"""A stock diffusers pipeline. diffusers builds its attributes at run time, so no type can describe them."""


@dataclass(frozen=True)
class PromptBatch:
    """The prompts of one pipeline call. They share their selectors."""

    prompts: Sequence[LayeredPrompt]
    vectors: ConceptVectors
    clip_skip: int = 1
    weights: ConceptWeights = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class SamplerOptions:
    """What all the pictures of a run share. `image` and `mask` are `width` by `height`."""

    steps: int
    guidance: float
    width: int
    height: int
    true_cfg: float | None = None
    scheduler: SchedulerName | None = None
    timestep_spacing: TimestepSpacing | None = None
    image: Image.Image | None = None
    mask: Image.Image | None = None
    strength: float | None = None
    controlnet: nn.Module | None = None


class SchedulerFacts(NamedTuple):
    """What other tools need to know, to name the sampler that ran."""

    class_name: str
    karras: bool
    stochastic: bool
    trailing: bool


class Sample(NamedTuple):
    image: Image.Image
    blanked: bool
    """Whether the model's safety checker replaced it with black."""


class Sampler(Protocol):
    @property
    def scheduler_facts(self) -> SchedulerFacts: ...

    def sample(
        self,
        batch: PromptBatch,
        seeds: Sequence[int],
        hooks: Sequence[StepHook],
        control: EdgeControl | None,
        on_progress: Callable[[float], object],
    ) -> list[Sample]:
        """One picture for each prompt. Without `control`, the ControlNet is left out."""


class PipelineBackbone(Backbone, Protocol):
    """A backbone around a stock pipeline, which stays the caller's and is left as it was."""

    @property
    def pipe(self) -> Pipeline: ...

    def padded_length(self, prompts: Sequence[Prompt], vectors: ConceptVectors) -> int:
        """How many tokens these prompts take when they are encoded together."""

    def token_text(self, token: int) -> str:
        """The word behind a row of the first text encoder's embedding table."""

    def steering(self, batch: PromptBatch, hooks: Sequence[StepHook]) -> AbstractContextManager[dict[str, Tensor]]:
        """Yield the arguments that stand in for the prompts. Calls of `pipe` with them are routed and hooked.

        One of them is always `prompt_embeds`. The hooks meet each step once, even if a negative takes a second call.
        """

    def sampler(self, options: SamplerOptions) -> Sampler: ...


class ExportingBackbone(PipelineBackbone, TrainingBackbone, Protocol):
    """A backbone whose concepts can be exported as a LoRA."""

    def lora_file(self, updates: Mapping[str, ContextUpdate], weights: TunedWeights) -> dict[str, Tensor]:
        """The tensors of a LoRA that holds tuned `weights`, and acts as if each layer's context had its update."""
