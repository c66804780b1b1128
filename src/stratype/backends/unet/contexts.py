"""The context of each layer at each point of sampling, laid out as a stock pipeline batches its pictures."""

from collections.abc import Sequence

import torch
from torch import Tensor

from stratype.backends.protocols import PromptBatch
from stratype.core.backbone import Backbone
from stratype.core.conditioning import Conditioning
from stratype.core.layers import POOLED
from stratype.core.prompts import EMPTY_PROMPT
from stratype.core.selectors import ALWAYS
from stratype.errors import StratypeError

_PIPELINE_INPUTS = {"MID": "prompt_embeds", POOLED: "pooled_prompt_embeds"}


class LayerContexts:
    """With `zero_empty_negative`, no negative prompt means zeros, as in SDXL's pipelines."""

    @torch.no_grad()
    def __init__(self, backbone: Backbone, batch: PromptBatch, zero_empty_negative: bool) -> None:
        self._layers = backbone.spec.layers
        self._prompts = batch.prompts
        self._windows = [route.selector.window for route in batch.prompts[0].routes]
        self._base_prompts = [prompt.base for prompt in batch.prompts]
        self._negatives = [prompt.negative or EMPTY_PROMPT for prompt in batch.prompts]
        if zero_empty_negative and batch.prompts[0].negative is None:
            self._negatives = []

        all_prompts = []
        for prompt in batch.prompts:
            all_prompts += prompt.prompts
        self._encoded = backbone.encode_prompts(all_prompts + self._negatives, batch.vectors, batch.clip_skip)
        self._cache: dict[tuple[object, ...], dict[str, Tensor]] = {}

    def pipeline_inputs(self) -> dict[str, Tensor]:
        """The stock pipeline's arguments. They hold the base prompt, which is also what a ControlNet reads."""
        inputs = {}
        for layer, name in _PIPELINE_INPUTS.items():
            if layer in self._layers.names:
                inputs[name] = self._encoded.at(layer, self._base_prompts)
                inputs[f"negative_{name}"] = self._negative(layer)
        return inputs

    def at(self, progress: float, copies: int, guided: bool) -> dict[str, Tensor]:
        """By layer, the context of a batch of `copies` pictures for each prompt, after their negatives if `guided`."""
        key = (copies, guided, *(progress in window for window in self._windows))
        if key not in self._cache:
            conditioning = Conditioning.routed(self._encoded, self._prompts, self._layers, progress)
            contexts = {}
            for layer, context in conditioning.embeddings().items():
                halves = [self._negative(layer), context] if guided else [context]
                contexts[layer] = torch.cat(halves).repeat_interleave(copies, dim=0)
            self._cache = {key: contexts}
        return self._cache[key]

    def check_windows(self, schedule: Sequence[float]) -> None:
        for window in self._windows:
            if window != ALWAYS and not any(progress in window for progress in schedule):
                raise StratypeError(
                    f"The window {window} holds none of this run's {len(schedule)} steps, which lie from "
                    f"{schedule[0]:.2f} to {schedule[-1]:.2f}. Widen it, or take more steps."
                )

    def _negative(self, layer: str) -> Tensor:
        if self._negatives:
            return self._encoded.at(layer, self._negatives)
        return torch.zeros_like(self._encoded.at(layer, self._base_prompts))
