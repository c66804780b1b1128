"""A tuned concept as a `Trainable`: its vectors and a LoRA, learned together as in ED-LoRA (Gu et al. 2023)."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor
from torch.optim import Optimizer

from stratype.concepts.concept import Concept
from stratype.concepts.embedding import concept_weights
from stratype.core.backbone import TrainingBackbone
from stratype.core.conditioning import ConceptVectors
from stratype.core.lora import LowRank, TunedWeights
from stratype.core.profile import TuningProfile
from stratype.core.trainable import State
from stratype.training.muon import Muon
from stratype.training.plan import TrainingPlan
from stratype.training.trainer import adam, copied
from stratype.training.vectors import TrainableVectors


class TrainableLora:
    """`parameters` has the vectors, and then each module's two factors."""

    def __init__(self, backbone: TrainingBackbone, plan: TrainingPlan, tuning: TuningProfile) -> None:
        self._tuning = tuning
        self._vectors = TrainableVectors(backbone, plan)
        earlier = concept_weights(backbone, [plan.start]).get(plan.start.name) if plan.start else None
        weights = earlier or _new_weights(backbone, tuning, plan.config.seed)
        self._paths = list(weights)
        self._factors: list[Tensor] = []
        for update in weights.values():
            self._factors += [factor.detach().clone().requires_grad_() for factor in update]
        self.parameters = (*self._vectors.parameters, *self._factors)

    def optimisers(self, *, averaged: bool) -> list[Optimizer]:
        learning_rate = self._tuning.learning_rate
        if self._tuning.optimiser == "muon":
            for_weights: Optimizer = Muon(self._factors, learning_rate)
        else:
            for_weights = adam(self._factors, learning_rate, averaged=averaged)
        return [*self._vectors.optimisers(averaged=averaged), for_weights]

    @contextmanager
    def attached(self, backbone: TrainingBackbone, values: Sequence[Tensor]) -> Iterator[ConceptVectors]:
        vector_values, weights = self._split(values)
        with backbone.tuned(weights), self._vectors.attached(backbone, vector_values) as vectors:
            yield vectors

    def state(self) -> State:
        factors = copied({f"lora.{index}": factor for index, factor in enumerate(self._factors)})
        return {**self._vectors.state(), **factors}

    def restore(self, state: State) -> None:
        self._vectors.restore(state)
        for index, factor in enumerate(self._factors):
            factor.detach().copy_(state[f"lora.{index}"])

    def result(self, values: Sequence[Tensor], steps: int) -> Concept:
        vector_values, weights = self._split([tensor.detach().to("cpu", copy=True) for tensor in values])
        return replace(self._vectors.result(vector_values, steps), weights=weights)

    def _split(self, values: Sequence[Tensor]) -> tuple[Sequence[Tensor], TunedWeights]:
        count = len(self._vectors.parameters)
        updates = map(LowRank, values[count::2], values[count + 1 :: 2])
        return values[:count], dict(zip(self._paths, updates, strict=True))


def _new_weights(backbone: TrainingBackbone, tuning: TuningProfile, seed: int) -> TunedWeights:
    """`down` is random, with rows of about unit length, and `up` is zero, so that nothing changes at first."""
    generator = torch.Generator().manual_seed(seed)
    weights = {}
    for path, (outputs, *inputs) in backbone.tunable_shapes(backbone.spec.layers.blocks, tuning.modules).items():
        down = torch.randn(tuning.rank, *inputs, generator=generator) / math.sqrt(math.prod(inputs))
        weights[path] = LowRank(down.to(backbone.device), torch.zeros(outputs, tuning.rank, device=backbone.device))
    return weights
