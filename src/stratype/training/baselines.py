"""The methods that the studies compare XTI with, on the same trainer: DreamBooth, and a plain LoRA.

Neither learns any vectors. A subject is called up by fixed words, a rare token and then its `like`. Those words are
returned as a `Concept`, so that a prompt writes `<name>` for every method.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from torch import Tensor
from torch.optim import Optimizer

from stratype.concepts.concept import Concept
from stratype.concepts.embedding import concept_vectors
from stratype.core.backbone import TrainingBackbone
from stratype.core.conditioning import ConceptVectors
from stratype.core.trainable import State
from stratype.training.batches import Dataset
from stratype.training.loop import train
from stratype.training.plan import TrainingPlan
from stratype.training.trainer import Trainer, adam

DREAMBOOTH_LEARNING_RATE = 5e-6
DREAMBOOTH_STEPS = 400
DREAMBOOTH_BATCH_SIZE = 4
_RARE_TOKENS = ("sks", "zwx")


def train_lora(backbone: TrainingBackbone, plan: TrainingPlan) -> Concept:
    """What `plan`, which must tune, gives with the vectors held at the trigger words. So the samples are equal."""
    return train(backbone, plan.with_fixed_vectors(_trigger(backbone, plan, _RARE_TOKENS[0])))


@dataclass(frozen=True)
class DreamBooth:
    """Draw with `triggers` as the concepts, inside `backbone.with_denoiser_parameters(parameters)`."""

    parameters: dict[str, Tensor]
    triggers: tuple[Concept, ...]


def train_dreambooth(
    backbone: TrainingBackbone,
    plans: Sequence[TrainingPlan],
    *,
    steps: int = DREAMBOOTH_STEPS,
    learning_rate: float = DREAMBOOTH_LEARNING_RATE,
    batch_size: int = DREAMBOOTH_BATCH_SIZE,
) -> DreamBooth:
    """As P+ ran it: the whole denoiser, with no prior preservation. Two subjects take turns, for `steps` each.

    Of a plan it takes the photos, captions, size and seed.
    """
    backbone.check_trainable()
    tokens = _RARE_TOKENS[: len(plans)]
    triggers = tuple(_trigger(backbone, plan, token) for plan, token in zip(plans, tokens, strict=True))
    datasets = [Dataset(backbone, plan.files, plan.captions, plan.size, plan.config.seed) for plan in plans]
    trainable = TrainableDenoiser(backbone, triggers, learning_rate)
    trainer = Trainer(backbone, trainable, (), pass_size=backbone.samples_that_fit(plans[0].size), averaged=False)
    for step in range(steps):
        for dataset in datasets:
            trainer.step(dataset.random_batch(step, batch_size))
    return trainer.result()


class TrainableDenoiser:
    """A float32 copy of all the denoiser's parameters, so that the model itself never changes."""

    def __init__(self, backbone: TrainingBackbone, triggers: tuple[Concept, ...], learning_rate: float) -> None:
        originals = backbone.denoiser_parameters()
        self._names = list(originals)
        self._triggers = triggers
        self._learning_rate = learning_rate
        self.parameters = [original.detach().float().clone().requires_grad_() for original in originals.values()]

    def optimisers(self, *, averaged: bool) -> list[Optimizer]:
        return [adam(self.parameters, self._learning_rate, averaged=averaged)]

    @contextmanager
    def attached(self, backbone: TrainingBackbone, values: Sequence[Tensor]) -> Iterator[ConceptVectors]:
        with backbone.with_denoiser_parameters(self._named(values)):
            yield concept_vectors(backbone, self._triggers)

    def state(self) -> State:
        return self._named([parameter.detach().clone() for parameter in self.parameters])

    def restore(self, state: State) -> None:
        for name, parameter in self._named(self.parameters).items():
            parameter.detach().copy_(state[name])

    def result(self, values: Sequence[Tensor], steps: int) -> DreamBooth:
        return DreamBooth(self._named([tensor.detach().to("cpu", copy=True) for tensor in values]), self._triggers)

    def _named(self, values: Sequence[Tensor]) -> dict[str, Tensor]:
        return dict(zip(self._names, values, strict=True))


def _trigger(backbone: TrainingBackbone, plan: TrainingPlan, rare_token: str) -> Concept:
    vectors = tuple(rows[None].cpu() for rows in backbone.embed_words(f"{rare_token} {plan.like}"))
    return Concept(plan.name, vectors, family=backbone.spec.family.name, settings={"like": plan.like})
