"""`learn`."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from stratype.backends.protocols import Pipeline
from stratype.backends.selection import training_backbone_of
from stratype.concepts.concept import Concept
from stratype.errors import StratypeError
from stratype.training.loop import Progress, train
from stratype.training.objective import LossTerm
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig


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

    `settings` are the command's options. `losses` are added to the paper's objective. `checkpoint` names a file to
    keep the run in, and to resume from if it exists. `on_progress` is called before the first step and after each.
    """
    model = training_backbone_of(pipe)
    sources = [photos] if isinstance(photos, str | Path) or not isinstance(photos, Iterable) else list(photos)
    if not all(isinstance(source, str | os.PathLike) for source in sources):
        raise StratypeError("Give the photos as a folder or a list of files. Save pictures that are in memory first.")
    paths = [Path(source) for source in sources]
    plan = TrainingPlan(paths, name, like, TrainingConfig(**settings), model.spec.profile, model.spec.size)
    return train(model, plan, losses, Path(checkpoint) if checkpoint else None, on_progress)
