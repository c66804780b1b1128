"""Learning runs. They belong to the server, so every page sees the same ones, and none ends with a page."""

import logging
import threading
from dataclasses import replace

from stratype.backends.selection import training_backbone_of
from stratype.concepts.concept import Concept
from stratype.errors import Spelling, StratypeError
from stratype.generation.previews import draw_previews, preview_due
from stratype.storage import claimed
from stratype.studio.concept_store import UNFINISHED, Version
from stratype.studio.exports import start_export
from stratype.studio.jobs import Job, Owner
from stratype.studio.run_record import Losses, RunRecord, RunRequest
from stratype.studio.state import AppState
from stratype.training.loop import Progress, train
from stratype.training.memory import optional_preview
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig

_OWNER = Owner(None, "run")

logger = logging.getLogger(__name__)


class Runs:
    """One learns at a time. Between its steps, the model does whatever else the pages have asked for."""

    def __init__(self, state: AppState, spelling: Spelling) -> None:
        self._state = state
        self._spelling = spelling
        self._folder = state.out / "runs"
        self._lock = threading.Lock()
        self._records = self._read_unfinished()
        self.latest: RunRecord | None = self._records[-1] if self._records else None
        """The run that is learning, or else the last that was."""
        self.job: Job | None = None
        """The job of `latest`, unless that is from before a restart."""
        self.command: str | None = None
        """The command that learns what `job` has kept."""

    @property
    def is_learning(self) -> bool:
        return self.job is not None and self.job.stage is not None

    @property
    def unfinished(self) -> list[RunRecord]:
        """The runs that can go on, newest first."""
        learning = self.latest if self.is_learning else None
        return [record for record in reversed(self._records) if record is not learning and record.checkpoint.exists()]

    def start(self, request: RunRequest) -> None:
        plan = self._plan(request)
        with self._lock:
            self.check_idle()
            record = RunRecord.create(self._folder, request)
            self._records.append(record)
            self._launch(record, plan)

    def resume(self, folder_name: str) -> None:
        record = self._find(folder_name)
        plan = self._plan(record.request)
        with self._lock:
            self.check_idle()
            self._launch(record, plan)

    def stop(self) -> None:
        self._state.jobs.stop(_OWNER)

    def discard(self, folder_name: str) -> None:
        """Delete a run's checkpoint. What it left in the library stays."""
        with self._lock:
            record = self._find(folder_name)
            with claimed(record.checkpoint):
                record.checkpoint.unlink()
            if record is self.latest:
                self.latest = self.job = self.command = None

    def check_idle(self) -> None:
        if self.latest and self.is_learning:
            raise StratypeError(
                f"Nothing new was started, because <{self.latest.request.name}> was still learning. "
                "One run goes at a time, and “Stop and keep” ends it."
            )

    def _read_unfinished(self) -> list[RunRecord]:
        records = []
        for checkpoint in sorted(self._folder.glob("*/run.checkpoint")):
            try:
                record = RunRecord.read(checkpoint.parent)
            except (OSError, ValueError) as error:
                logger.warning("Leaving out the run in %s, which cannot be read. %s", checkpoint.parent, error)
                continue
            if record.request.model_hash == self._state.model_hash:
                records.append(record)
        return records

    def _find(self, folder_name: str) -> RunRecord:
        for record in self.unfinished:
            if record.folder.name == folder_name:
                return record
        raise StratypeError("That run is no longer waiting. It has been continued or discarded.")

    def _plan(self, request: RunRequest) -> TrainingPlan:
        photos = self._state.out / "inputs" / request.photos
        return TrainingPlan([photos], request.name, request.like, request.config, self._state.backbone.spec)

    def _launch(self, record: RunRecord, plan: TrainingPlan) -> None:
        self.latest = record
        self.command = None
        self.job = Job(self._spelling)
        self._state.jobs.start_long(_OWNER, self.job, lambda job: self._learn(job, record, plan))

    def _learn(self, job: Job, record: RunRecord, plan: TrainingPlan) -> None:
        state = self._state
        latest: Progress | None = None

        def after_step(progress: Progress) -> None:
            nonlocal latest
            latest = progress
            record.add_step(progress.step, Losses(progress.losses.get("reconstruction"), progress.probe_loss))
            job.stage = f"<{plan.name}>: {_stage(progress)}"
            if preview_due(progress.step, progress.steps) and progress.step not in record.previews:
                with optional_preview(progress.step):
                    pictures = draw_previews(state.backbone, progress.concept, plan.captions[0][0].source, plan.size)
                    record.add_previews(progress.step, [picture.image for picture in pictures])
            state.jobs.run_waiting()
            if progress.step < progress.steps:
                job.advance(progress.step / progress.steps)

        job.begin(f"<{plan.name}>: reading the photos")
        with claimed(record.checkpoint):
            try:
                backbone = training_backbone_of(state.backbone.pipe)
                concept = train(backbone, plan, checkpoint=record.checkpoint, on_progress=after_step)
            except Exception:
                if latest and latest.step > 0:  # A run that is stopped, or fails, keeps its last good step.
                    unfinished = replace(latest.concept, settings={**latest.concept.settings, UNFINISHED: True})
                    self._keep(record, replace(plan.config, steps=latest.step), unfinished)
                elif record.step == 0:
                    record.checkpoint.unlink(missing_ok=True)
                raise
            version = self._keep(record, plan.config, concept)
            record.checkpoint.unlink()
        if record.request.exports_lora:
            start_export(state, None, version, "lora")

    def _keep(self, record: RunRecord, config: TrainingConfig, concept: Concept) -> Version:
        """Put the concept in the library. `config` is what learns it as far as this."""
        state = self._state
        rival = state.concepts.chosen.get(concept.name)
        takes_name = rival is None or displaces(concept, rival, is_full_length=config.steps is None)
        version = state.concepts.add(concept, choose=takes_name)

        if version.is_finished:
            logger.info("Learned <%s> in %d steps.", version.name, record.step)
        else:
            logger.info("Kept <%s> as it is after %d steps, marked as unfinished.", version.name, record.step)
        if rival and state.concepts.chosen[version.name].digest != version.digest:
            logger.warning(
                "This run was %s, so it did not take the name <%s>. Write <%s>, or choose it in the library.",
                "a short one" if version.is_finished else "not finished",
                version.name,
                version.full_name,
            )
        dtype = str(state.backbone.dtype).removeprefix("torch.")
        photos = state.out / "inputs" / record.request.photos
        self.command = state.commands.learn(photos, concept.name, record.request.like, config, dtype)
        return version


def _stage(progress: Progress) -> str:
    if progress.stops_itself:
        return f"step {progress.step}. It ends when it stops improving, or at step {progress.steps}."
    return f"step {progress.step} of {progress.steps}"


def displaces(concept: Concept, rival: Version, *, is_full_length: bool) -> bool:
    """Whether a concept that was just learned takes its name from the version that has it."""
    if is_full_length:
        return True
    if rival.is_finished and concept.settings.get(UNFINISHED):
        return False
    return rival.steps is not None and concept.settings["steps"] >= rival.steps
