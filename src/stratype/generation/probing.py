"""Measures how much each layer changes a picture when that layer alone reads another prompt.

One picture is drawn from the first prompt. At a few of its steps, the denoiser then runs once more for each layer, from
the same latents, with that layer reading the other prompt. How far this moves the estimate of the finished latents
stands in for how far it would move the picture.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from stratype.backends.protocols import PipelineBackbone, PromptBatch, SamplerOptions
from stratype.concepts.concept import Concept
from stratype.concepts.embedding import concept_vectors, concept_weights
from stratype.concepts.provenance import warn_if_learned_elsewhere
from stratype.core.conditioning import Conditioning
from stratype.core.noise import NoiseLevel
from stratype.core.prompts import LayeredPrompt
from stratype.core.step import Step, StepHook
from stratype.generation.notices import report
from stratype.generation.request import Request
from stratype.generation.resolve import CheckedRequest, resolve
from stratype.generation.run import OnProgress
from stratype.generation.settings import SamplingConfig

logger = logging.getLogger(__name__)

_ALL = "all"
_MAX_PROBED_STEPS = 3
_STEPS_FOR_EACH_PROBED = 4  # So a model of four steps is probed at one.


@dataclass(frozen=True)
class LayerProbe:
    change: Mapping[str, float]
    """By the layer's name, in the model's order. 1 is as much as when every layer reads the other prompt.

    The values need not add up to 1, since layers back each other up and undo each other.
    """
    seed: int
    """That of the picture which was probed."""

    @property
    def ranking(self) -> list[str]:
        """The layers' names, from the one that changes the picture most."""
        return sorted(self.change, key=self.change.__getitem__, reverse=True)


def probe_request(
    prompt: str, other: str, sampling: SamplingConfig | None = None, concepts: Sequence[Concept] = ()
) -> Request:
    """What `probe_layers` checks. A front end can `resolve` it before any weights load."""
    sampling = sampling or SamplingConfig()
    return Request(prompts=[prompt], layers=[(_ALL, other)], concepts=concepts, text=None, sampling=sampling)


def probe_layers(
    backbone: PipelineBackbone,
    prompt: str,
    other: str,
    *,
    sampling: SamplingConfig | None = None,
    concepts: Sequence[Concept] = (),
    on_progress: OnProgress = lambda _: None,
) -> LayerProbe:
    """`on_progress` hears what share of the work is done, and may raise to abandon it."""
    checked = resolve(probe_request(prompt, other, sampling, concepts), backbone.spec)
    report(checked.notices)
    for concept in concepts:
        warn_if_learned_elsewhere(concept, backbone.spec.identity)
    seed = checked.request.sampling.seed_or_random()
    [both] = checked.prompts
    batch = PromptBatch(
        [replace(both, routes=())],
        concept_vectors(backbone, concepts),
        checked.request.sampling.clip_skip,
        concept_weights(backbone, concepts),
    )

    names = backbone.spec.layers.names
    fractions = _probed_fractions(checked.steps)
    total_calls = checked.steps + len(fractions) * (len(names) + 1)
    trajectory = _trajectory(
        backbone, checked, batch, seed, lambda done: on_progress(done * checked.steps / total_calls)
    )

    denoiser = _SwappingDenoiser(backbone, batch, both)
    distances = dict.fromkeys([*names, _ALL], 0.0)
    calls = checked.steps
    for fraction in fractions:
        point = trajectory[int(fraction * len(trajectory))]
        prompts = both.at_step(int(fraction * checked.steps), checked.steps)
        unchanged = denoiser.x0(point, prompts, swapped=())
        for selector in distances:
            changed = denoiser.x0(point, prompts, swapped=names if selector == _ALL else [selector])
            distances[selector] += float(torch.dist(changed, unchanged))
            calls += 1
            on_progress(calls / total_calls)

    whole = distances.pop(_ALL)
    if whole == 0:
        logger.warning("The model reads the two prompts alike, so no layer changes the picture.")
        return LayerProbe(dict.fromkeys(names, 0.0), seed)
    return LayerProbe({name: distance / whole for name, distance in distances.items()}, seed)


def _probed_fractions(steps: int) -> list[float]:
    """Evenly spaced through the run, since early steps settle the layout and late ones the detail."""
    count = min(max(steps // _STEPS_FOR_EACH_PROBED, 1), _MAX_PROBED_STEPS)
    return [(index + 1) / (count + 1) for index in range(count)]


class _Point(NamedTuple):
    """One step of the picture that the first prompt draws."""

    latents: Tensor
    timestep: Tensor
    noise_level: NoiseLevel


class _Recorder(StepHook):
    def __init__(self) -> None:
        self.points: list[_Point] = []

    def edit_latents(self, step: Step) -> None:
        timestep = step.timestep.to(step.backbone.device, copy=True)
        self.points.append(_Point(step.latents.clone(), timestep, step.noise_level))


def _trajectory(
    backbone: PipelineBackbone, checked: CheckedRequest, batch: PromptBatch, seed: int, on_progress: OnProgress
) -> list[_Point]:
    options = SamplerOptions(
        steps=checked.steps,
        guidance=checked.guidance,
        width=checked.layout.width,
        height=checked.layout.height,
        scheduler=checked.request.sampling.scheduler,
        timestep_spacing=checked.request.sampling.timestep_spacing,
    )
    recorder = _Recorder()
    backbone.sampler(options).sample(batch, [seed], [recorder], None, on_progress)
    return recorder.points


class _SwappingDenoiser:
    """Runs one picture at a time, so a probe fits wherever a picture does.

    It needs no guidance. The negative prompt's prediction is the same with and without a swap, so guidance would only
    multiply every distance by the same number.
    """

    @torch.no_grad()
    def __init__(self, backbone: PipelineBackbone, batch: PromptBatch, both: LayeredPrompt) -> None:
        self._backbone = backbone
        self._weights = batch.weights
        self._encoded = backbone.encode_prompts(both.prompts, batch.vectors, batch.clip_skip)

    @torch.no_grad()
    def x0(self, point: _Point, prompts: LayeredPrompt, swapped: Sequence[str]) -> Tensor:
        """The estimate of the finished latents, with the `swapped` layers reading the other prompt."""
        [other] = prompts.routes
        by_layer = {name: [prompts.base] for name in self._backbone.spec.layers.names}
        by_layer |= {name: [other.prompt] for name in swapped}
        conditioning = Conditioning(self._encoded, by_layer, weights=self._weights)
        prediction = self._backbone.predict(point.latents, point.timestep, conditioning)
        return point.noise_level.x0(point.latents, prediction)
