"""`Trainable`: what a training run changes, as the trainer sees it. `training.vectors` has the plainest."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from torch import Tensor
from torch.optim import Optimizer

from stratype.core.backbone import TrainingBackbone
from stratype.core.conditioning import ConceptVectors

State = Mapping[str, Tensor]
"""Tensors by the names that a checkpoint stores them under."""

Result = TypeVar("Result", covariant=True)


class Trainable(Protocol[Result]):
    """Wherever a method takes `values`, these are the `parameters` or their running average, in the same order."""

    @property
    def parameters(self) -> Sequence[Tensor]:
        """The float32 tensors that the optimiser updates."""

    def optimisers(self, *, averaged: bool) -> Sequence[Optimizer]:
        """New optimisers that share out the parameters. `averaged` says whether the result is a running average."""

    def attached(self, backbone: TrainingBackbone, values: Sequence[Tensor]) -> AbstractContextManager[ConceptVectors]:
        """Within the block the backbone computes with `values`. It yields the vectors to encode captions with."""

    def state(self) -> State:
        """A copy of the parameters. The trainer keeps `steps`, `learned.*`, `adam.*` and `scaler.*` for itself."""

    def restore(self, state: State) -> None: ...

    def result(self, values: Sequence[Tensor], steps: int) -> Result:
        """What has been learned after `steps` steps, as a value that later steps leave alone."""
