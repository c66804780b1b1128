"""Approximates an XTI concept by one embedding, the trigger, and a low-rank linear map of the context in each layer.

A layer's map takes the context of a prompt with the trigger to the context that XTI gives that layer, and leaves the
contexts of other prompts alone. It is a ridge regression, and folds into the key and value projections as a LoRA.
The trigger is optimised first, so that a linear map can tell it from ordinary words. Only the text encoders run.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from stratype.concepts.concept import Concept
from stratype.concepts.lora_prompts import PromptSet, random_prompts
from stratype.core.backbone import Backbone
from stratype.core.layers import POOLED
from stratype.core.prompts import EMPTY_PROMPT, Prompt

_RANK = 16
_FITTED_PROMPTS = (6, 64)
_HELD_OUT_PROMPTS = (2, 4)
_TRIGGER_STEPS = 36
_TRIGGER_LEARNING_RATE = 0.12
"""As a share of the spread of the layers' vectors. A deep encoder is far from linear over longer moves."""
_LEAK_WEIGHT = 2.0
"""The cost of changing a prompt without the concept, where that of an error in a prompt with it is 1."""
_RIDGE = 0.01
"""As a share of the contexts' mean square. It guards the directions that the fitted words did not reach."""

Vectors = tuple[Tensor, ...]


class ContextUpdate(NamedTuple):
    """Adds `context @ down.T @ up.T` to a context."""

    down: Tensor
    """`[rank, width]`"""
    up: Tensor
    """`[width, rank]`"""

    def change(self, context: Tensor) -> Tensor:
        return context @ self.down.T @ self.up.T


@dataclass(frozen=True)
class LoraFit:
    """`kept` and `leak` are measured on prompts that were not fitted.

    Both are shares of the squared difference between XTI's contexts and those of the mean of its layers' vectors.
    """

    trigger: Concept
    updates: Mapping[str, ContextUpdate]
    """By layer name."""
    kept: float
    """How much of that difference the trigger and the updates restore."""
    leak: float
    """How much the updates change prompts without the concept."""


@torch.inference_mode(False)
@torch.no_grad()
def fit_lora(backbone: Backbone, concept: Concept, words: Sequence[str]) -> LoraFit:
    """Fit an XTI concept on prompts made of `words`."""
    like = str(concept.settings.get("like") or "thing")
    prompts = random_prompts(concept.name, like, words, _FITTED_PROMPTS, seed=0)
    held_out = random_prompts(concept.name, like, words, _HELD_OUT_PROMPTS, seed=1)
    encoder = _Encoder(backbone, concept)

    targets = [encoder.layer_contexts(prompt) for prompt in prompts.with_concept]
    penalty = _leak_penalty(encoder, prompts.without_concept)
    trigger = _optimise_trigger(encoder, prompts.with_concept, targets, penalty)
    contexts = encoder.contexts(prompts.with_concept, trigger)
    updates = _regress(contexts, torch.cat(targets, dim=1) - contexts, penalty)
    kept, leak = _evaluate(encoder, held_out, trigger, updates)
    return LoraFit(
        trigger=replace(concept, vectors=trigger, layers=()),
        updates=dict(zip(encoder.layers, updates, strict=True)),
        kept=kept,
        leak=leak,
    )


class _Encoder:
    """Encodes one prompt at a time, which bounds the memory. Contexts are in float64 on the CPU, for the solvers."""

    def __init__(self, backbone: Backbone, concept: Concept) -> None:
        self._backbone = backbone
        self._name = concept.name
        self._xti = tuple(vectors.detach().to(backbone.device, torch.float32) for vectors in concept.vectors)
        self.layers = [layer.name for layer in backbone.spec.layers.blocks]
        self.mean = tuple(vectors.mean(0, keepdim=True) for vectors in self._xti)
        self.spread = float((self._xti[0] - self.mean[0]).std())
        # No LoRA of cross-attention reaches the pooled vector. It comes from the last encoder alone, so it is exact
        # if the trigger keeps that encoder's pooled row.
        self.start = self.mean
        if POOLED in concept.layers:
            pooled_row = self._xti[-1][concept.layers.index(POOLED)]
            self.start = (*self.mean[:-1], pooled_row[None])

    def layer_contexts(self, prompt: Prompt) -> Tensor:
        """`[layers, tokens, width]`: what XTI gives each layer."""
        encoded = self._backbone.encode_prompts([prompt], {self._name: self._xti})
        return torch.cat([encoded.at(layer, [prompt]) for layer in self.layers]).cpu().double()

    def contexts(self, prompts: Sequence[Prompt], trigger: Vectors) -> Tensor:
        """`[tokens, width]`: the prompts end to end, with `trigger` in the concept's place."""
        contexts = []
        for prompt in prompts:
            encoded = self._backbone.encode_prompts([prompt], {self._name: trigger})
            contexts.append(encoded.embeddings[0].cpu().double())
        return torch.cat(contexts)


def _leak_penalty(encoder: _Encoder, prompts: Sequence[Prompt]) -> Tensor:
    """The `[width, width]` matrix P for which a map A costs tr(AᵀPA).

    The empty prompt counts as much as all the others, since guidance magnifies any change to it in every picture.
    """
    ordinary = _second_moment(encoder.contexts(prompts, encoder.start))
    empty = _second_moment(encoder.contexts([EMPTY_PROMPT], encoder.start))
    ridge = _RIDGE * ordinary.diagonal().mean() * torch.eye(len(ordinary))
    return _LEAK_WEIGHT * (ordinary + empty) + ridge


def _second_moment(contexts: Tensor) -> Tensor:
    return contexts.T @ contexts / len(contexts)


def _optimise_trigger(
    encoder: _Encoder, prompts: Sequence[Prompt], targets: Sequence[Tensor], penalty: Tensor
) -> Vectors:
    """Move the first encoder's vectors to where the regression leaves the least, one prompt a step."""
    first, *others = encoder.start
    first = first.clone().requires_grad_()
    trigger = (first, *others)
    inverse_penalty = penalty.inverse()
    learning_rate = _TRIGGER_LEARNING_RATE * encoder.spread
    optimiser = torch.optim.Adam([first], lr=learning_rate, betas=(0.5, 0.95))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, _TRIGGER_STEPS)
    for step in range(_TRIGGER_STEPS):
        index = step % len(prompts)
        with torch.enable_grad():
            contexts = encoder.contexts([prompts[index]], trigger)
            loss = _regression_cost(contexts, targets[index] - contexts, inverse_penalty)
        [first.grad] = torch.autograd.grad(loss, [first])
        optimiser.step()
        schedule.step()
    return (first.detach(), *others)


def _regression_cost(contexts: Tensor, differences: Tensor, inverse_penalty: Tensor) -> Tensor:
    """The error and the penalty of the best full-rank maps, from the dual form of ridge regression."""
    tokens = len(contexts)
    kernel = contexts @ inverse_penalty @ contexts.T / tokens
    residuals = (kernel + torch.eye(tokens)).inverse() @ differences
    return (differences * residuals).sum() / tokens / len(differences)


def _regress(contexts: Tensor, differences: Tensor, penalty: Tensor) -> list[ContextUpdate]:
    """Reduced-rank ridge regression of each layer's differences on the contexts: an SVD in whitened space."""
    cholesky = torch.linalg.cholesky(_second_moment(contexts) + penalty)
    whitened = torch.linalg.solve_triangular(cholesky, contexts.T, upper=False)
    updates = []
    for difference in differences:
        covariance = whitened @ difference / len(contexts)
        left, singular_values, right = torch.linalg.svd(covariance, full_matrices=False)
        truncated = left[:, :_RANK] * singular_values[:_RANK]
        down = torch.linalg.solve_triangular(cholesky.T, truncated, upper=True)
        updates.append(ContextUpdate(down=down.T, up=right[:_RANK].T))
    return updates


def _evaluate(
    encoder: _Encoder, prompts: PromptSet, trigger: Vectors, updates: Sequence[ContextUpdate]
) -> tuple[float, float]:
    """`LoraFit.kept` and `LoraFit.leak`."""

    def changes(contexts: Tensor) -> Tensor:
        return torch.stack([update.change(contexts) for update in updates])

    targets = torch.cat([encoder.layer_contexts(prompt) for prompt in prompts.with_concept], dim=1)
    difference = (targets - encoder.contexts(prompts.with_concept, encoder.mean)).square().mean()
    contexts = encoder.contexts(prompts.with_concept, trigger)
    error = (contexts + changes(contexts) - targets).square().mean()
    leak = changes(encoder.contexts(prompts.without_concept, trigger)).square().mean()
    return float(1 - error / difference), float(leak / difference)
