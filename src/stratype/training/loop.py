"""From photos to a concept. The command line, Python, the studio and the studies all make these two calls:

    plan = TrainingPlan(photos, name, like, config, spec)
    concept = train(training_backbone_of(pipe), plan, on_progress=show)

The first checks all that it can without the model's weights. The second ties the run to those weights, so a
`checkpoint` from one front end resumes in any other. `training.files` has the rules for writing the concept's file.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import torch

from stratype.concepts.concept import Concept
from stratype.core.backbone import TrainingBackbone
from stratype.core.trainable import State
from stratype.distributed import broadcast, map_across, num_processes, on_each, on_main, process_index
from stratype.errors import StratypeError, option
from stratype.storage import prepare_file
from stratype.training.batches import Batch, Dataset
from stratype.training.checkpoints import CheckpointKeeper, TrainingCheckpoint, check_same_run, unchecked
from stratype.training.identity import RunIdentity, identify_run
from stratype.training.lora import TrainableLora
from stratype.training.objective import LossTerm, density_penalty, vocabulary_densities
from stratype.training.plan import TrainingPlan
from stratype.training.preservation import Preservation
from stratype.training.stopping import PROBE_SIZE, ProbeLosses, probe_due, reason_to_stop
from stratype.training.trainer import Trainer
from stratype.training.vectors import TrainableVectors

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    step: int
    steps: int
    """The most steps that the run will take. When it stops by itself, this comes down to `step`."""
    probe_loss: float
    """The latest validation loss, on a fixed batch. The loss of the step itself is mostly noise."""
    _make_concept: Callable[[], Concept] = field(repr=False)
    losses: Mapping[str, float] = field(default_factory=dict)
    """The step's loss by term: `reconstruction`, each added term, and `density`. It is empty before the first step."""
    stops_itself: bool = False
    """Whether the run's length is unknown until it ends, so that `steps` is only a limit."""
    stop_reason: str | None = None
    """In the last report of a run that stops itself, why it ended, as a clause."""

    @cached_property
    def concept(self) -> Concept:
        """What had been learned by this step. It is copied from the device only if it is asked for."""
        return self._make_concept()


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
    Stopping changes no step, so a run that stops itself gives the concept of one that is asked for as many steps.
    """
    backbone.check_trainable()
    saved = on_main(lambda: _open_checkpoint(checkpoint, resume))
    if saved:
        plan = plan.resuming(saved.identity.facts)
    trainer = make_trainer(backbone, plan, losses)

    is_compared = checkpoint is not None or num_processes() > 1
    identity = identify_run(plan, losses, backbone) if is_compared else RunIdentity({})
    start = TrainingCheckpoint(identity, trainer.state(), plan.steps)
    _check_processes_agree(start, plan)
    if checkpoint and saved:
        _check_resumable(trainer, checkpoint, saved, start)

    dataset = _dataset(backbone, plan)
    draw_batch = _batch_source(backbone, plan, dataset)
    probe = dataset.probe(PROBE_SIZE)
    probe_losses = dict(saved.probe_losses) if saved else {}
    if saved:
        if 0 not in probe_losses:
            probe_losses[0] = trainer.validation_loss(probe)
        trainer.restore(saved.state)
        start = replace(saved, identity=identity, goal=max(saved.goal, start.goal))

    def measure() -> float:
        """Only the regular probes are kept, so that it makes no difference where a run was broken."""
        if trainer.steps in probe_losses:
            return probe_losses[trainer.steps]
        loss = trainer.validation_loss(probe)
        if probe_due(trainer.steps, plan.batch_size):
            probe_losses[trainer.steps] = loss
        return loss

    def report(state: State, step_losses: Mapping[str, float]) -> None:
        steps = trainer.steps if stop_reason else plan.steps
        make_concept = partial(trainer.result_at, state)
        progress = Progress(trainer.steps, steps, probe_loss, make_concept, step_losses, plan.stops_itself, stop_reason)
        on_each(lambda: on_progress(progress))

    probe_loss = measure()
    stop_reason = _stop_reason(plan, trainer.steps, probe_losses)
    start = replace(start, probe_losses=dict(probe_losses))
    with (
        CheckpointKeeper(checkpoint if process_index() == 0 else None, start, resume=resume) as keeper,
        nullcontext() if losses else trainer.replaying(plan.batch_size),  # A graph would skip a caller's hooks.
    ):
        report(trainer.state(), {})
        while trainer.steps < plan.steps and not stop_reason:
            step_losses = trainer.step(draw_batch(trainer.steps))
            state = trainer.state()
            keeper.remember(state, probe_losses)
            if probe_due(trainer.steps, plan.batch_size) or trainer.steps == plan.steps:
                probe_loss = measure()
                keeper.remember(state, probe_losses)
                stop_reason = _stop_reason(plan, trainer.steps, probe_losses)
            if trainer.steps % plan.config.checkpoint_every == 0 or trainer.steps == plan.steps or stop_reason:
                keeper.write()
            report(state, step_losses)
    if stop_reason:
        logger.info(
            "Stopped after %d steps: %s. To choose the length, give %s.", trainer.steps, stop_reason, option("steps")
        )
    return trainer.result()


def _stop_reason(plan: TrainingPlan, step: int, probe_losses: ProbeLosses) -> str | None:
    if not plan.stops_itself:
        return None
    reason = reason_to_stop(probe_losses, plan.fewest_steps)
    if reason is None and step >= plan.steps:
        return "that is the most that a run takes unasked, and it may still have been improving"
    return reason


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


def _check_processes_agree(start: TrainingCheckpoint, plan: TrainingPlan) -> None:
    """Each machine of a launch has a copy of the photos and the model, and the copies must match."""
    if num_processes() == 1:
        return
    steps = f"at most {plan.steps}" if plan.stops_itself else plan.steps
    facts = {**start.identity.facts, "steps": steps, "dtype": start.identity.precision}
    identity = replace(start.identity, facts=facts)
    differences = identity.differences_from(broadcast(identity), "{0} {2} instead of {1}")
    for index, clauses in enumerate(map_across(lambda _: differences, range(num_processes()))):
        if clauses:
            raise StratypeError(
                f"Process {index} was given another run than the main process: {'; '.join(clauses)}. "
                "Give every machine the same command, photos and model."
            )


def _check_resumable(
    trainer: Trainer[Concept], path: Path, saved: TrainingCheckpoint, start: TrainingCheckpoint
) -> None:
    """Refuse `saved` unless it is a later point of the run that begins at `start`."""
    check_same_run(path, saved, start.identity)
    if not trainer.fits(saved.state):
        raise StratypeError(f"{path} belongs to another run: its vectors do not fit this model.")
    logger.info("Resuming after step %d.", saved.steps)

    unknown = unchecked(saved, start.identity)
    if unknown:
        logger.warning("%s is taken on trust for what it does not record: %s.", path, ", ".join(unknown))
    if saved.identity.precision not in (None, start.identity.precision):
        logger.warning(
            "The run was in %s and goes on in %s, so its vectors will differ a little from an unbroken run's.",
            saved.identity.precision,
            start.identity.precision,
        )
