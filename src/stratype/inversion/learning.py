"""From photos to a concept: sets the trainer up, runs it, and keeps its work safe on the way."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from stratype.concepts.concept import Concept
from stratype.errors import StratypeError
from stratype.inversion.batches import Dataset
from stratype.inversion.checkpoints import Checkpoint, read_to_resume, unchecked
from stratype.inversion.lesson import Lesson
from stratype.inversion.memory import check_resident, samples_that_fit
from stratype.inversion.objective import LossTerm, density_penalty, vocabulary_densities
from stratype.inversion.runs import Run, loaded_run
from stratype.inversion.settings import Learning
from stratype.inversion.trainer import Trainer
from stratype.model.crew import Crew
from stratype.model.devices import choose_device
from stratype.model.identity import Identity
from stratype.model.loading import identity_of
from stratype.model.model import Model, Pipeline
from stratype.model.settings import Loading
from stratype.prompts.encoding import word_vectors
from stratype.prompts.tokens import token_ids
from stratype.storage import prepare_file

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
    sources = [photos] if isinstance(photos, str | Path) or not isinstance(photos, Iterable) else list(photos)
    if not all(isinstance(source, str | os.PathLike) for source in sources):
        raise StratypeError("Give the photos as a folder or a list of files. Save pictures that are in memory first.")
    paths = [Path(source) for source in sources]
    lesson = Lesson(paths, name, like, Learning(**settings), model.profile, model.size)
    return train(model, lesson, losses, Path(checkpoint) if checkpoint else None, on_progress)


def for_learning(loading: Loading) -> Loading:
    """How to load a model only to learn. bfloat16 needs no loss scaling, so it is the default where the GPU has it."""
    device = choose_device(loading.device)
    native = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return replace(loading, dtype="bfloat16") if native and not loading.dtype else loading


def train(
    model: Model,
    lesson: Lesson,
    losses: Sequence[LossTerm],
    path: Path | None,
    on_progress: Callable[[Progress], object],
    *,
    resume: bool = True,
) -> Concept:
    """Keep the run in the checkpoint at `path`. Without `resume`, one that is there gives way to the first new one."""
    settings = lesson.settings
    identity = identity_of(model.pipe)
    trainer = make_trainer(model, lesson, losses)
    run = loaded_run(lesson, losses, identity, model) if path else Run({})
    last_good = Checkpoint(run, trainer.state(), lesson.steps)
    if path:
        prepare_file(path, overwrite=True)
    if path and resume and path.exists():
        last_good = _resume(trainer, path, last_good)
    holds_other_run = bool(path and not resume and path.exists())

    dataset = Dataset(model, lesson.files, lesson.captions, lesson.size, settings.seed)
    draw = dataset.random_batch if lesson.as_in_paper else dataset.balanced_batch
    probe = dataset.probe(_PROBE_SIZE)
    probe_every = math.ceil(_SAMPLES_A_PROBE / lesson.batch_size)
    crew = Crew(trainer, make_trainer, model, lesson, losses)
    loss = trainer.measure(probe)
    if path and not path.exists():
        last_good.write(path)
    saved_steps = trainer.steps
    try:
        on_progress(Progress(trainer.steps, lesson.steps, loss, _concept(trainer, lesson, identity)))
        while trainer.steps < lesson.steps:
            trainer.step(draw(trainer.steps, lesson.batch_size), crew)
            last_good = replace(last_good, state=trainer.state())
            finished = trainer.steps == lesson.steps
            if path and (trainer.steps % settings.checkpoint_every == 0 or finished):
                holds_other_run = False
                last_good.write(path)
                saved_steps = trainer.steps
            if trainer.steps % probe_every == 0 or finished:
                loss = trainer.measure(probe)
            on_progress(Progress(trainer.steps, lesson.steps, loss, _concept(trainer, lesson, identity)))
    finally:
        # Not the trainer's own state: an interruption can land in the middle of an update.
        if path and not holds_other_run and last_good.steps > saved_steps:
            last_good.write(path)
    return _concept(trainer, lesson, identity)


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


def make_trainer(model: Model, lesson: Lesson, losses: Sequence[LossTerm] = ()) -> Trainer:
    settings = lesson.settings
    check_resident(hasattr(model.unet, "_hf_hook"))
    if model.unet.config.in_channels != model.unet.config.out_channels:
        raise StratypeError("This is an inpainting model. Learn on its base model; the concept will work on both.")
    if model.unet.encoder_hid_proj is not None:
        raise StratypeError("Learning cannot use a pipeline with an IP-Adapter. Call pipe.unload_ip_adapter() first.")
    if (pieces := len(token_ids(model.encoders[0][0], lesson.like))) not in (1, settings.vectors):
        logger.warning("This model reads %r as %d tokens, so learning starts from their mean.", lesson.like, pieces)
    rows = len(model.layers.names) if settings.method == "xti" else 1
    start = [words.expand(rows, -1, -1) for words in word_vectors(model, lesson.like, settings.vectors)]
    if lesson.density_weight:
        losses = [*losses, density_penalty(vocabulary_densities(model), lesson.density_weight)]
    pass_size = settings.pass_size or samples_that_fit(model, lesson.size)
    return Trainer(model, lesson.name, start, lesson.rate, losses, pass_size=pass_size, averaged=not lesson.as_in_paper)


def _concept(trainer: Trainer, lesson: Lesson, identity: Identity | None) -> Concept:
    settings = lesson.record | {"steps": trainer.steps}
    if identity:
        settings |= {"model": identity.model.name, "model_hash": identity.model.hash}
    return Concept(
        name=lesson.name,
        vectors=tuple(vectors.to("cpu", copy=True) for vectors in trainer.learned),
        layers=trainer.model.layers.names if lesson.settings.method == "xti" else (),
        family=trainer.model.family.name,
        settings=settings,
    )
