"""From photos to a concept. The command line, Python, the studio and the studies all make these two calls:

    plan = TrainingPlan(photos, name, like, config, spec)
    concept = train(training_backbone_of(pipe), plan, on_progress=show)

The first checks all that it can without the model's weights. The second ties the run to those weights, so a
`checkpoint` from one front end resumes in any other. `training.files` has the rules for writing the concept's file.
"""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch

from stratype.concepts.concept import Concept
from stratype.core.backbone import TrainingBackbone
from stratype.distributed import broadcast, map_across, num_processes, on_each, on_main, process_index
from stratype.errors import StratypeError
from stratype.storage import prepare_file
from stratype.training.batches import Batch, Dataset
from stratype.training.checkpoints import CheckpointKeeper, TrainingCheckpoint, check_same_run, unchecked
from stratype.training.identity import RunIdentity, identify_run
from stratype.training.lora import TrainableLora
from stratype.training.objective import LossTerm, density_penalty, vocabulary_densities
from stratype.training.plan import TrainingPlan
from stratype.training.preservation import Preservation
from stratype.training.trainer import Trainer
from stratype.training.vectors import TrainableVectors

_PROBE_SIZE = 8
_SAMPLES_BETWEEN_PROBES = 80

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    step: int
    steps: int
    probe_loss: float
    """The latest validation loss, on a fixed batch. The loss of the step itself is mostly noise."""
    concept: Concept
    """What has been learned so far."""
    losses: Mapping[str, float] = field(default_factory=dict)
    """The step's loss by term: `reconstruction`, each added term, and `density`. It is empty before the first step."""


@torch.inference_mode(False)
def train(
    backbone: TrainingBackbone,
    plan: TrainingPlan,
    losses: Sequence[LossTerm] = (),
    checkpoint: Path | None = None,
    on_progress: Callable[[Progress], object] = lambda _: None,
    *,
    resume: bool = True,
) -> Concept:
    """Learn a concept, and keep the run in the file `checkpoint`. Without `resume`, a run that is there is replaced.

    `on_progress` is called before the first step and after each. In a launch, every process calls it, each alone.
    """
    backbone.check_trainable()
    saved = on_main(lambda: _open_checkpoint(checkpoint, resume))
    if saved:
        plan = plan.resuming(saved.identity.facts)
    trainer = make_trainer(backbone, plan, losses)

    is_compared = checkpoint is not None or num_processes() > 1
    identity = identify_run(plan, losses, backbone) if is_compared else RunIdentity({})
    start = TrainingCheckpoint(identity, trainer.state(), plan.steps)
    _check_processes_agree(start)
    if checkpoint and saved:
        start = _resume(trainer, checkpoint, saved, start)

    dataset = _dataset(backbone, plan)
    draw_batch = _batch_source(backbone, plan, dataset)
    probe = dataset.probe(_PROBE_SIZE)
    probe_every = math.ceil(_SAMPLES_BETWEEN_PROBES / plan.batch_size)
    probe_loss = trainer.validation_loss(probe)

    def report(step_losses: Mapping[str, float]) -> None:
        progress = Progress(trainer.steps, plan.steps, probe_loss, trainer.result(), step_losses)
        on_each(lambda: on_progress(progress))

    with CheckpointKeeper(checkpoint if process_index() == 0 else None, start, resume=resume) as keeper:
        report({})
        while trainer.steps < plan.steps:
            step_losses = trainer.step(draw_batch(trainer.steps))
            keeper.remember(trainer.state())
            is_last = trainer.steps == plan.steps
            if trainer.steps % plan.config.checkpoint_every == 0 or is_last:
                keeper.write()
            if trainer.steps % probe_every == 0 or is_last:
                probe_loss = trainer.validation_loss(probe)
            report(step_losses)
    return trainer.result()


def make_trainer(backbone: TrainingBackbone, plan: TrainingPlan, losses: Sequence[LossTerm] = ()) -> Trainer[Concept]:
    trainable = TrainableLora(backbone, plan, plan.tuning) if plan.tuning else TrainableVectors(backbone, plan)
    if plan.density_weight:
        losses = [*losses, density_penalty(vocabulary_densities(backbone), plan.density_weight)]
    pass_size = plan.config.pass_size or backbone.samples_that_fit(plan.size)
    return Trainer(backbone, trainable, losses, pass_size=pass_size, averaged=not plan.as_in_paper)


def _dataset(backbone: TrainingBackbone, plan: TrainingPlan) -> Dataset:
    noise_range = plan.tuning.noise_range if plan.tuning else None
    align = plan.tuning is not None and plan.tuning.align_photos and plan.config.kind == "subject"
    seed = plan.config.seed
    return Dataset(backbone, plan.files, plan.captions, plan.size, seed, noise_range=noise_range, align=align)


def _batch_source(backbone: TrainingBackbone, plan: TrainingPlan, dataset: Dataset) -> Callable[[int], Batch]:
    """A function from a step to its batch."""
    of_photos = partial(dataset.random_batch if plan.as_in_paper else dataset.balanced_batch, size=plan.batch_size)
    if not (plan.tuning and plan.tuning.preserved_prompts):
        return of_photos
    preservation = Preservation(backbone, plan.tuning, dataset.means.shape[1:], plan.config.seed)
    return lambda step: preservation.added_to(of_photos(step), step)


def _open_checkpoint(path: Path | None, resume: bool) -> TrainingCheckpoint | None:
    """Prove that `path` can be written, and return the run to resume, if there is one."""
    if path is None:
        return None
    prepare_file(path, overwrite=True)
    return TrainingCheckpoint.read(path) if resume and path.exists() else None


def _check_processes_agree(start: TrainingCheckpoint) -> None:
    """Each machine of a launch has a copy of the photos and the model, and the copies must match."""
    if num_processes() == 1:
        return
    facts = {**start.identity.facts, "steps": start.goal, "dtype": start.identity.precision}
    identity = replace(start.identity, facts=facts)
    differences = identity.differences_from(broadcast(identity), "{0} {2} instead of {1}")
    for index, clauses in enumerate(map_across(lambda _: differences, range(num_processes()))):
        if clauses:
            raise StratypeError(
                f"Process {index} was given another run than the main process: {'; '.join(clauses)}. "
                "Give every machine the same command, photos and model."
            )


def _resume(
    trainer: Trainer[Concept], path: Path, saved: TrainingCheckpoint, start: TrainingCheckpoint
) -> TrainingCheckpoint:
    """Restore the trainer from `saved`, if that is a later point of the run that begins at `start`."""
    check_same_run(path, saved, start.identity)
    if not trainer.fits(saved.state):
        raise StratypeError(f"{path} belongs to another run: its vectors do not fit this model.")
    trainer.restore(saved.state)
    logger.info("Resuming after step %d.", trainer.steps)

    unknown = unchecked(saved, start.identity)
    if unknown:
        logger.warning("%s is taken on trust for what it does not record: %s.", path, ", ".join(unknown))
    if saved.identity.precision not in (None, start.identity.precision):
        logger.warning(
            "The run was in %s and goes on in %s, so its vectors will differ a little from an unbroken run's.",
            saved.identity.precision,
            start.identity.precision,
        )
    return replace(saved, identity=start.identity, goal=max(saved.goal, start.goal))
