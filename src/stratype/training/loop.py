"""From photos to a concept: sets the trainer up, runs it, and keeps its work safe on the way."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stratype.concepts.concept import Concept
from stratype.concepts.embedding import word_vectors
from stratype.core.backbone import TrainingBackbone
from stratype.core.identity import Identity
from stratype.crew import Crew
from stratype.errors import StratypeError
from stratype.storage import prepare_file
from stratype.training.batches import Dataset
from stratype.training.checkpoints import Checkpoint, read_to_resume, unchecked
from stratype.training.identity import Run, loaded_run
from stratype.training.objective import LossTerm, density_penalty, vocabulary_densities
from stratype.training.plan import TrainingPlan
from stratype.training.trainer import Trainer

_PROBE_SIZE = 8
_SAMPLES_A_PROBE = 80

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    step: int
    steps: int
    probe_loss: float
    """The latest loss on a fixed batch. The loss of the step itself is mostly noise."""
    concept: Concept
    """What has been learned so far."""


def train(
    model: TrainingBackbone,
    plan: TrainingPlan,
    losses: Sequence[LossTerm],
    path: Path | None,
    on_progress: Callable[[Progress], object],
    *,
    resume: bool = True,
) -> Concept:
    """Keep the run in the checkpoint at `path`. Without `resume`, one that is there gives way to the first new one."""
    settings = plan.settings
    identity = model.spec.identity
    trainer = make_trainer(model, plan, losses)
    run = loaded_run(plan, losses, identity, model) if path else Run({})
    last_good = Checkpoint(run, trainer.state(), plan.steps)
    if path:
        prepare_file(path, overwrite=True)
    if path and resume and path.exists():
        last_good = _resume(trainer, path, last_good)
    holds_other_run = bool(path and not resume and path.exists())

    dataset = Dataset(model, plan.files, plan.captions, plan.size, settings.seed)
    draw = dataset.random_batch if plan.as_in_paper else dataset.balanced_batch
    probe = dataset.probe(_PROBE_SIZE)
    probe_every = math.ceil(_SAMPLES_A_PROBE / plan.batch_size)
    crew = Crew(trainer, make_trainer, model, plan, losses)
    loss = trainer.measure(probe)
    if path and not path.exists():
        last_good.write(path)
    saved_steps = trainer.steps
    try:
        on_progress(Progress(trainer.steps, plan.steps, loss, _concept(trainer, plan, identity)))
        while trainer.steps < plan.steps:
            trainer.step(draw(trainer.steps, plan.batch_size), crew)
            last_good = replace(last_good, state=trainer.state())
            finished = trainer.steps == plan.steps
            if path and (trainer.steps % settings.checkpoint_every == 0 or finished):
                holds_other_run = False
                last_good.write(path)
                saved_steps = trainer.steps
            if trainer.steps % probe_every == 0 or finished:
                loss = trainer.measure(probe)
            on_progress(Progress(trainer.steps, plan.steps, loss, _concept(trainer, plan, identity)))
    finally:
        # Not the trainer's own state: an interruption can land in the middle of an update.
        if path and not holds_other_run and last_good.steps > saved_steps:
            last_good.write(path)
    return _concept(trainer, plan, identity)


def _resume(trainer: Trainer, path: Path, start: Checkpoint) -> Checkpoint:
    """Restore the trainer from `path`, if that holds the run that begins at `start`."""
    saved = read_to_resume(path, start.run)
    for key, tensor in start.state.items():
        if key.startswith(("vectors.", "learned.")) and (
            key not in saved.state or saved.state[key].shape != tensor.shape
        ):
            raise StratypeError(f"{path} belongs to another run: its vectors do not fit this model.")
    trainer.restore(saved.state)
    logger.info("Resuming after step %d.", trainer.steps)

    unknown = unchecked(saved, start.run)
    if unknown:
        logger.warning("%s is taken on trust for what it does not record: %s.", path, ", ".join(unknown))
    if saved.run.precision not in (None, start.run.precision):
        logger.warning(
            "The run was in %s and goes on in %s, so its vectors will differ a little from an unbroken run's.",
            saved.run.precision,
            start.run.precision,
        )
    return replace(saved, run=start.run, goal=max(saved.goal, start.goal))


def make_trainer(model: TrainingBackbone, plan: TrainingPlan, losses: Sequence[LossTerm] = ()) -> Trainer:
    settings = plan.settings
    model.check_trainable()
    if (pieces := len(model.embed_words(plan.like)[0])) not in (1, settings.vectors):
        logger.warning("This model reads %r as %d tokens, so learning starts from their mean.", plan.like, pieces)
    rows = len(model.spec.layers.names) if settings.method == "xti" else 1
    start = [words.expand(rows, -1, -1) for words in word_vectors(model, plan.like, settings.vectors)]
    if plan.density_weight:
        losses = [*losses, density_penalty(vocabulary_densities(model), plan.density_weight)]
    pass_size = settings.pass_size or model.samples_that_fit(plan.size)
    return Trainer(model, plan.name, start, plan.rate, losses, pass_size=pass_size, averaged=not plan.as_in_paper)


def _concept(trainer: Trainer, plan: TrainingPlan, identity: Identity | None) -> Concept:
    settings = plan.record | {"steps": trainer.steps}
    if identity:
        settings |= {"model": identity.model.name, "model_hash": identity.model.hash}
    return Concept(
        name=plan.name,
        vectors=tuple(vectors.to("cpu", copy=True) for vectors in trainer.learned),
        layers=trainer.model.spec.layers.names if plan.settings.method == "xti" else (),
        family=trainer.model.spec.family.name,
        settings=settings,
    )
