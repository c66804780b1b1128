"""From photos to a concept: sets the trainer up, runs it, and keeps its work safe on the way."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stratype.concepts.concept import Concept
from stratype.errors import StratypeError
from stratype.inversion.batches import Dataset
from stratype.inversion.checkpoints import Checkpoint
from stratype.inversion.lesson import Lesson
from stratype.inversion.memory import check_resident, samples_that_fit
from stratype.inversion.objective import LossTerm, density_penalty, vocabulary_densities
from stratype.inversion.settings import Learning
from stratype.inversion.trainer import Trainer
from stratype.model.crew import Crew
from stratype.model.model import Model, Pipeline
from stratype.prompts.encoding import word_vectors
from stratype.prompts.tokens import token_ids
from stratype.storage import prepare_file

_PROBE_SIZE, _SAMPLES_A_PROBE = 8, 80

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    step: int
    steps: int
    probe_loss: float
    """The latest loss on a fixed batch. The loss of the step itself is mostly noise."""
    concept: Concept
    """What has been learned so far."""


def learn(
    pipe: Pipeline,
    photos: str | Path | Sequence[str | Path],
    *,
    name: str,
    like: str,
    losses: Sequence[LossTerm] = (),
    checkpoint: str | Path | None = None,
    on_progress: Callable[[Progress], object] = lambda _: None,
    **settings: Any,
) -> Concept:
    """Learn the concept `<name>` from a folder of photos or a list of them, starting from the word `like`.

    `settings` are the fields of `Learning`. `losses` are added to the paper's objective. `checkpoint` names a file to
    keep the run in, and to resume from if it exists. `on_progress` is called before the first step and after each.
    """
    model = Model(pipe)
    paths = [Path(photos)] if isinstance(photos, str | Path) else [Path(photo) for photo in photos]
    lesson = Lesson(paths, name, like, Learning(**settings), model.profile, model.size)
    kept = lesson.checkpoint(Path(checkpoint), f"{model.family.title} {model.widths}") if checkpoint else None
    return train(model, lesson, losses, kept, on_progress)


def train(
    model: Model,
    lesson: Lesson,
    losses: Sequence[LossTerm],
    checkpoint: Checkpoint | None,
    on_progress: Callable[[Progress], object],
) -> Concept:
    settings, trainer = lesson.settings, make_trainer(model, lesson, losses)
    dataset = Dataset(model, lesson.files, lesson.captions, lesson.size, settings.seed)
    probe, crew = dataset.probe(_PROBE_SIZE), Crew(trainer, make_trainer, model, lesson, losses)
    draw = dataset.random_batch if lesson.as_in_paper else dataset.balanced_batch
    if checkpoint and checkpoint.path.exists():
        trainer.restore(checkpoint.load())
        logger.info("Resuming after step %d.", trainer.steps)
    loss, good = trainer.measure(probe), trainer.state()
    if checkpoint and not trainer.steps:
        prepare_file(checkpoint.path, overwrite=True)
        checkpoint.save(good)
    try:
        on_progress(Progress(trainer.steps, lesson.steps, loss, _concept(trainer, lesson)))
        while trainer.steps < lesson.steps:
            trainer.step(draw(trainer.steps, lesson.batch_size), crew)
            if trainer.steps % math.ceil(_SAMPLES_A_PROBE / lesson.batch_size) == 0 or trainer.steps == lesson.steps:
                loss = trainer.measure(probe)
            good = trainer.state()
            if checkpoint and trainer.steps % settings.checkpoint_every == 0:
                checkpoint.save(good)
            on_progress(Progress(trainer.steps, lesson.steps, loss, _concept(trainer, lesson)))
    finally:
        if checkpoint:  # Not the trainer's own state: an interruption can land in the middle of an update.
            checkpoint.save(good)
    return _concept(trainer, lesson)


def make_trainer(model: Model, lesson: Lesson, losses: Sequence[LossTerm] = ()) -> Trainer:
    settings = lesson.settings
    check_resident(hasattr(model.unet, "_hf_hook"))
    if model.unet.config.in_channels != model.unet.config.out_channels:
        raise StratypeError("This is an inpainting model. Learn on its base model; the concept will work on both.")
    if (pieces := len(token_ids(model.encoders[0][0], lesson.like))) not in (1, settings.vectors):
        logger.warning("This model reads %r as %d tokens, so learning starts from their mean.", lesson.like, pieces)
    rows = len(model.layers.names) if settings.method == "xti" else 1
    start = [words.expand(rows, -1, -1) for words in word_vectors(model, lesson.like, settings.vectors)]
    if lesson.density_weight:
        losses = [*losses, density_penalty(vocabulary_densities(model), lesson.density_weight)]
    pass_size = settings.pass_size or samples_that_fit(model, lesson.size)
    return Trainer(model, lesson.name, start, lesson.rate, losses, pass_size=pass_size, averaged=not lesson.as_in_paper)


def _concept(trainer: Trainer, lesson: Lesson) -> Concept:
    return Concept(
        name=lesson.name,
        vectors=tuple(vectors.to("cpu", copy=True) for vectors in trainer.learned),
        layers=trainer.model.layers.names if lesson.settings.method == "xti" else (),
        family=trainer.model.family.name,
        settings=lesson.record | {"steps": trainer.steps},
    )
