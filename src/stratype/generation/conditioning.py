"""Which encoded prompt each layer reads at each noise level, for a batch of scripts."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from stratype.concepts.concept import Concept
from stratype.errors import StratypeError
from stratype.generation.scripts import Script
from stratype.model.layers import POOLED
from stratype.model.model import Model
from stratype.model.selectors import ALWAYS, Selector
from stratype.prompts.encoding import encode, tokenise, vectors_of
from stratype.prompts.locating import positions_of
from stratype.prompts.syntax import Prompt, parse

_EMPTY = parse("")


class Conditioning:
    """The scripts of one batch share their selectors, and differ in their prompts."""

    @torch.no_grad()
    def __init__(self, model: Model, scripts: Sequence[Script], concepts: Sequence[Concept], clip_skip: int) -> None:
        self.model, self.scripts = model, scripts
        self._selectors = [Selector.parse(selector) for selector, _ in scripts[0].layers]
        self._claims = [model.layers.resolve(selector) for selector in self._selectors]
        zeroed = scripts[0].negative is None and model.pipe.config.get("force_zeros_for_empty_prompt")  # As SDXL does.
        self._negatives = [] if zeroed else [script.negative or _EMPTY for script in scripts]
        self._vectors = {concept.name: vectors_of(model, concept) for concept in concepts}
        self._prompts = [prompt for script in scripts for prompt in script.prompts] + self._negatives
        self._encoded = encode(model, self._prompts, self._vectors, clip_skip)
        self._cache: dict[tuple[tuple[bool, ...], int, bool], dict[str, Tensor]] = {}

    def inputs(self) -> dict[str, Tensor]:
        """The stock pipeline's arguments. They hold the base prompt, which is also what a ControlNet reads."""
        keys = {"MID": "prompt_embeds", POOLED: "pooled_prompt_embeds"}
        inputs = {}
        for layer in keys.keys() & self.model.layers.names:
            inputs[keys[layer]] = self._encoded.at(layer, [script.prompt for script in self.scripts])
            inputs[f"negative_{keys[layer]}"] = self._negative(layer)
        return inputs

    def contexts(self, progress: float, copies: int, guided: bool) -> dict[str, Tensor]:
        """By layer, the context of a U-Net batch of `copies` pictures a script, after their negatives if `guided`."""
        active = tuple(progress in selector.window for selector in self._selectors)
        if (key := (active, copies, guided)) not in self._cache:
            contexts = {}
            for layer in self.model.layers.names:
                halves = [self._negative(layer)] * guided + [self._encoded.at(layer, self._prompts_at(layer, active))]
                contexts[layer] = torch.cat(halves).repeat_interleave(copies, dim=0)
            self._cache = {key: contexts}
        return self._cache[key]

    def check_windows(self, schedule: Iterable[float]) -> None:
        schedule = list(schedule)
        for selector in self._selectors:
            if selector.window != ALWAYS and not any(progress in selector.window for progress in schedule):
                raise StratypeError(
                    f"The window {selector.window} holds none of this run's {len(schedule)} steps, which lie from "
                    f"{schedule[0]:.2f} to {schedule[-1]:.2f}. Widen it, or take more steps."
                )

    def text_positions(self) -> list[list[list[int]]]:
        """For each text of each script, the positions of its tokens in the base prompt's context."""
        tokenizer, tokens = self.model.encoders[0][0], tokenise(self.model, self._prompts, self._vectors)
        return [
            [positions_of(*script.mention_of(text), tokens[script.prompt][0], tokenizer) for text in script.texts]
            for script in self.scripts
        ]

    def _prompts_at(self, layer: str, active: Sequence[bool]) -> list[Prompt]:
        claims = [index for index, layers in enumerate(self._claims) if active[index] and layer in layers]
        return [script.layers[claims[-1]][1] if claims else script.prompt for script in self.scripts]

    def _negative(self, layer: str) -> Tensor:
        if self._negatives:
            return self._encoded.at(layer, self._negatives)
        return torch.zeros_like(self._encoded.at(layer, [script.prompt for script in self.scripts]))
