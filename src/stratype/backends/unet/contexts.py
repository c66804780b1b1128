"""The context of each layer at each point of sampling, laid out as a stock pipeline batches its pictures."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from stratype.backends.protocols import PromptBatch
from stratype.backends.timeline import Timeline, is_isolated
from stratype.backends.unet.tuning import Gates, layer_gate
from stratype.core.backbone import Backbone
from stratype.core.conditioning import Conditioning
from stratype.core.layers import POOLED, Grid
from stratype.core.prompts import EMPTY_PROMPT, LayeredPrompt
from stratype.core.regions import Region

_PIPELINE_INPUTS = {"MID": "prompt_embeds", POOLED: "pooled_prompt_embeds"}
_MASK_ALIGNMENT = 8  # xFormers takes a mask only if its rows are a multiple of this long.


class StepContexts(NamedTuple):
    by_layer: dict[str, Tensor]
    regions: dict[str, list[Region]]
    """For each layer that has any, the regions whose prompts follow the layer's own in its context."""
    isolated: list[Region]
    gates: Gates


class LayerContexts:
    """With `zero_empty_negative`, no negative prompt means zeros, as in SDXL's pipelines."""

    @torch.no_grad()
    def __init__(self, backbone: Backbone, batch: PromptBatch, zero_empty_negative: bool) -> None:
        self._spec = backbone.spec
        self._layers = backbone.spec.layers
        self._prompts = batch.prompts
        self._tuned_concepts = list(batch.weights)
        self.timeline = Timeline(batch.prompts)
        self._base_prompts = [prompt.base for prompt in batch.prompts]
        self._negative_is_zero = zero_empty_negative and batch.prompts[0].negative is None

        all_prompts = []
        for prompt in batch.prompts:
            all_prompts += prompt.prompts
        if not self._negative_is_zero:
            all_prompts += [prompt.negative or EMPTY_PROMPT for prompt in batch.prompts]
        self._encoded = backbone.encode_prompts(all_prompts, batch.vectors, batch.clip_skip)
        self._cache: dict[tuple[object, ...], StepContexts] = {}

    def pipeline_inputs(self) -> dict[str, Tensor]:
        """The stock pipeline's arguments. They hold the base prompt, which is also what a ControlNet reads."""
        inputs = {}
        for layer, name in _PIPELINE_INPUTS.items():
            if layer in self._layers.names:
                inputs[name] = self._encoded.at(layer, self._base_prompts)
                inputs[f"negative_{name}"] = self._negative(layer, self._prompts)
        return inputs

    def at(self, progress: float, copies: int, guided: bool, grid: Grid) -> StepContexts:
        """The contexts of a batch of `copies` pictures for each prompt, after their negatives if `guided`."""
        prompts = self.timeline.prompts_at(progress)
        key = (copies, guided, grid, *prompts, *(progress in window for window in self.timeline.windows))
        if key not in self._cache:
            contexts = self._build(prompts, progress, copies, guided)
            gates = self._gates(prompts, progress, copies, guided, grid, contexts)
            self._cache = {key: contexts._replace(isolated=self._isolated(progress, grid), gates=gates)}
        return self._cache[key]

    def _build(self, prompts: Sequence[LayeredPrompt], progress: float, copies: int, guided: bool) -> StepContexts:
        conditioning = Conditioning.routed(self._encoded, prompts, self._layers, progress)
        regions_of_pictures = [prompt.regions_by_layer(self._layers, progress) for prompt in prompts]

        def batched(layer: str, context: Tensor) -> Tensor:
            halves = [self._negative(layer, prompts), context] if guided else [context]
            return torch.cat(halves).repeat_interleave(copies, dim=0)

        contexts = StepContexts({}, {}, [], {})
        for layer, context in conditioning.embeddings().items():
            parts = [batched(layer, context)]
            for routes in zip(*(regions.get(layer, ()) for regions in regions_of_pictures), strict=True):
                parts.append(batched(layer, self._encoded.at(layer, [route.prompt for route in routes])))
                contexts.regions.setdefault(layer, []).append(routes[0].region)
            contexts.by_layer[layer] = _end_to_end(parts) if layer in contexts.regions else parts[0]
        return contexts

    def _isolated(self, progress: float, grid: Grid) -> list[Region]:
        isolated = []
        for route in self._prompts[0].regions:
            if is_isolated(route, grid, self._spec) and progress in route.selector.window:
                isolated.append(route.region)
        return isolated

    def _gates(
        self,
        prompts: Sequence[LayeredPrompt],
        progress: float,
        copies: int,
        guided: bool,
        grid: Grid,
        contexts: StepContexts,
    ) -> Gates:
        """A picture's negative half has the same weights as its positive half, as with any LoRA.

        Guidance would otherwise multiply what the weights add.
        """
        by_layer = [prompt.by_layer(self._layers, progress) for prompt in prompts]
        by_region = [prompt.regions_by_layer(self._layers, progress) for prompt in prompts]
        prompt_length = self._encoded.embeddings.shape[1]
        gates = {}
        for concept, layer in product(self._tuned_concepts, self._layers.blocks):
            positive = []
            negative = []
            for prompt, layers, regions in zip(prompts, by_layer, by_region, strict=True):
                read = [layers[layer.name], *(route.prompt for route in regions[layer.name])]
                is_in_negative = concept in (prompt.negative or EMPTY_PROMPT).mentions
                positive.append([concept in each.mentions for each in read])
                negative.append([is_read or is_in_negative for is_read in positive[-1]])
            rows = negative + positive if guided else positive
            if any(map(any, rows)):
                context = contexts.by_layer[layer.name]
                mentions = context.new_tensor(rows).repeat_interleave(copies, dim=0)
                layer_regions = contexts.regions.get(layer.name, [])
                gate = layer_gate(mentions, layer_regions, layer.grid(grid), prompt_length, context.shape[1])
                gates[concept, layer.name] = gate
        return gates

    def _negative(self, layer: str, prompts: Sequence[LayeredPrompt]) -> Tensor:
        if self._negative_is_zero:
            return torch.zeros_like(self._encoded.at(layer, self._base_prompts))
        return self._encoded.at(layer, [prompt.negative or EMPTY_PROMPT for prompt in prompts])


def _end_to_end(contexts: list[Tensor]) -> Tensor:
    joined = torch.cat(contexts, dim=1)
    return pad(joined, (0, 0, 0, -joined.shape[1] % _MASK_ALIGNMENT))
