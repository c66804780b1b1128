"""A concept's vectors as a `Trainable`: one set for each layer in XTI, or one for all layers in plain TI."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from torch import Tensor
from torch.optim import Optimizer

from stratype.concepts.concept import Concept
from stratype.concepts.embedding import concept_vectors, word_vectors
from stratype.concepts.provenance import warn_if_learned_elsewhere
from stratype.core.backbone import TrainingBackbone
from stratype.core.conditioning import ConceptVectors
from stratype.core.trainable import State
from stratype.training.plan import TrainingPlan
from stratype.training.trainer import adam

logger = logging.getLogger(__name__)


class TrainableVectors:
    """`parameters` has `[layers, vectors per layer, width]` for each text encoder."""

    def __init__(self, backbone: TrainingBackbone, plan: TrainingPlan) -> None:
        self._plan = plan
        self._spec = backbone.spec
        self._layers = backbone.spec.layers.names if plan.config.method == "xti" else ()
        rows = len(self._layers) or 1
        starts = _starting_vectors(backbone, plan)
        self.parameters = tuple(start.detach().expand(rows, -1, -1).clone().requires_grad_() for start in starts)

    def optimisers(self, *, averaged: bool) -> list[Optimizer]:
        return [adam(self.parameters, self._plan.learning_rate, averaged=averaged)]

    def attached(self, backbone: TrainingBackbone, values: Sequence[Tensor]) -> AbstractContextManager[ConceptVectors]:
        """Vectors travel with the captions, so the backbone needs no change."""
        return nullcontext({self._plan.name: values})

    def state(self) -> State:
        return {f"vectors.{index}": vectors.detach().clone() for index, vectors in enumerate(self.parameters)}

    def restore(self, state: State) -> None:
        for index, vectors in enumerate(self.parameters):
            vectors.detach().copy_(state[f"vectors.{index}"])

    def result(self, values: Sequence[Tensor], steps: int) -> Concept:
        settings = self._plan.record | {"steps": steps}
        identity = self._spec.identity
        if identity:
            settings |= {"model": identity.model.name, "model_hash": identity.model.hash}
        return Concept(
            name=self._plan.name,
            vectors=tuple(vectors.detach().to("cpu", copy=True) for vectors in values),
            layers=self._layers,
            family=self._spec.family.name,
            settings=settings,
        )


def _starting_vectors(backbone: TrainingBackbone, plan: TrainingPlan) -> Sequence[Tensor]:
    """For each text encoder, the vectors of every layer, or one set that all layers start from."""
    if plan.start:
        warn_if_learned_elsewhere(plan.start, backbone.spec.identity)
        return concept_vectors(backbone, [plan.start])[plan.start.name]

    token_count = len(backbone.embed_words(plan.like)[0])
    if token_count not in (1, plan.vector_count):
        logger.warning("This model reads %r as %d tokens, so learning starts from their mean.", plan.like, token_count)
    return word_vectors(backbone, plan.like, plan.vector_count)
