"""The files of a run that ends in a concept file, and what may replace them. Only the main process touches them."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from stratype.distributed import is_main_process, on_main
from stratype.errors import StratypeError, option
from stratype.signals import uninterrupted
from stratype.storage import claimed, prepare_file, prepare_folder
from stratype.training.checkpoints import TrainingCheckpoint, check_no_unfinished_run, check_same_run
from stratype.training.identity import RunIdentity
from stratype.training.plan import TrainingPlan

if TYPE_CHECKING:
    from stratype.concepts.concept import Concept

logger = logging.getLogger(__name__)


class RunFiles:
    """`NAME.safetensors`, with `NAME.checkpoint` and `NAME.previews/` beside it.

    A `checkpoint` that is named here takes the place of `NAME.checkpoint`, and is kept once the run is finished.
    """

    def __init__(
        self, out: Path, *, resume: bool, overwrite: bool, previews: bool, checkpoint: Path | None = None
    ) -> None:
        on_main(lambda: prepare_file(out, overwrite=True))
        if out.suffix != ".safetensors":
            raise StratypeError(
                f"A concept is a .safetensors file, not {out}. `stratype convert` writes other formats."
            )
        if checkpoint and checkpoint.resolve() == out.resolve():
            raise StratypeError(f"{option('checkpoint')} and {option('out')} must be two files, and both are {out}.")
        self.out = out
        self.checkpoint = checkpoint or out.with_suffix(".checkpoint")
        self.previews = out.with_suffix(".previews") if previews else None
        self.resume = resume
        self._overwrite = overwrite
        self._keeps_checkpoint = checkpoint is not None

    @contextmanager
    def claimed(self, plan: TrainingPlan, identify: Callable[[TrainingPlan], RunIdentity]) -> Iterator[None]:
        """Check that the run will lose nothing, and keep other runs away. It needs no weights, so do it first."""
        with ExitStack() as claims:
            on_main(lambda: claims.enter_context(claimed(self.out)))
            on_main(lambda: self._prepare(plan, identify))
            yield

    @contextmanager
    def saying_how_to_resume(self) -> Iterator[None]:
        """If the block stops early, say what the checkpoint holds."""
        earlier = self._checkpoint_bytes()
        try:
            yield
        except BaseException:
            latest = self._checkpoint_bytes()
            if latest is None:
                raise
            if latest != earlier:
                logger.info(
                    "The run so far is in %s. To continue, repeat the run with %s.", self.checkpoint, option("resume")
                )
            else:
                held = "run" if self.resume else "earlier run"
                logger.info("%s is unchanged, and still holds the %s.", self.checkpoint, held)
            raise

    def resumed_run(self) -> RunIdentity | None:
        """The run that this one goes on from, if there is one."""

        def read() -> RunIdentity | None:
            is_resumed = self.resume and self.checkpoint.exists()
            return TrainingCheckpoint.read(self.checkpoint).identity if is_resumed else None

        return on_main(read)

    def save(self, concept: Concept, plan: TrainingPlan) -> None:
        """Write the concept. The checkpoint goes only once the run has all the steps that it was ever asked for."""
        on_main(lambda: self._save(concept, plan))

    def _prepare(self, plan: TrainingPlan, identify: Callable[[TrainingPlan], RunIdentity]) -> None:
        prepare_file(self.checkpoint, overwrite=True)
        if self.resume and self.checkpoint.exists():
            saved = TrainingCheckpoint.read(self.checkpoint)
            check_same_run(self.checkpoint, saved, identify(plan.resuming(saved.identity.facts)))
            existing = self._existing_concept()
            if existing and existing.digest in saved.snapshots:  # This very run wrote it.
                self._overwrite = True
        elif self.resume:
            self._check_nothing_better(plan)
        elif not self._overwrite:
            check_no_unfinished_run(self.checkpoint)

        prepare_file(self.out, overwrite=self._overwrite)
        if self.previews:
            prepare_folder(self.previews)
        if self.resume and not self.checkpoint.exists() and not self._keeps_checkpoint:
            logger.warning("There is no checkpoint at %s, so this run starts from the beginning.", self.checkpoint)

    def _check_nothing_better(self, plan: TrainingPlan) -> None:
        """Resuming for one step asks to keep what is learned. It must not put one step in place of a finished run."""
        existing = self._existing_concept()
        steps = existing.settings.get("steps") if existing else None
        if isinstance(steps, int) and steps > plan.steps:
            raise StratypeError(
                f"There is no checkpoint to resume, and {self.out} already holds {steps} steps. "
                f"To learn it again, pass {option('overwrite')} without {option('resume')}."
            )

    def _save(self, concept: Concept, plan: TrainingPlan) -> None:
        from stratype.concepts.files import save_concept

        with uninterrupted():
            saved = TrainingCheckpoint.read(self.checkpoint)
            is_finished = plan.steps >= saved.goal
            if is_finished and not self._keeps_checkpoint:
                save_concept(concept, self.out, overwrite=self._overwrite)
                self.checkpoint.unlink()
            else:
                saved.with_snapshot(concept.digest).write(self.checkpoint)
                save_concept(concept, self.out, overwrite=self._overwrite)
        if not is_finished:
            logger.info(
                "Kept the concept as of step %d. To go on from %s, use %s with more steps.",
                saved.steps,
                self.checkpoint,
                option("resume"),
            )

    def _existing_concept(self) -> Concept | None:
        from stratype.concepts.files import load_concept

        try:
            return load_concept(self.out) if self.out.is_file() else None
        except StratypeError:
            return None

    def _checkpoint_bytes(self) -> bytes | None:
        return self.checkpoint.read_bytes() if is_main_process() and self.checkpoint.is_file() else None
