"""A training run as the command line shows it: its files, its progress bar and its previews."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer
from tqdm import tqdm

from stratype.backends.unet.backbone import UNetBackbone
from stratype.cli.output import write_image
from stratype.concepts.concept import Concept
from stratype.concepts.files import load_concept, save_concept
from stratype.errors import StratypeError
from stratype.generation.previews import draw_previews, preview_due
from stratype.generation.sheets import Cell, Row, draw_sheet
from stratype.loading.identity import identify
from stratype.loading.pipelines import describe, for_learning, load_pipeline
from stratype.loading.settings import LoadConfig
from stratype.signals import uninterrupted
from stratype.storage import claimed, prepare_file, prepare_folder
from stratype.training.checkpoints import Checkpoint, read_to_resume
from stratype.training.identity import planned_run
from stratype.training.loop import Progress, train
from stratype.training.memory import check_resident, optional_preview
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig

logger = logging.getLogger(__name__)


def run_training(
    photos: Sequence[Path],
    name: str,
    like: str,
    out: Path | None,
    learning: TrainingConfig,
    loading: LoadConfig,
    *,
    resume: bool,
    overwrite: bool,
    previews: bool,
) -> None:
    check_resident(loading.offload)
    spec = describe(loading)
    plan = TrainingPlan(photos, name, like, learning, spec.profile, spec.size)
    out = out or Path(f"{plan.name}.safetensors")
    prepare_file(out, overwrite=True)
    if out.suffix != ".safetensors":
        raise StratypeError(f"A concept is a .safetensors file, not {out}. `stratype convert` writes other formats.")
    checkpoint = out.with_suffix(".checkpoint")
    preview_folder = out.with_suffix(".previews") if previews else None

    with claimed(out):
        if resume and checkpoint.exists():
            saved = read_to_resume(checkpoint, planned_run(plan, (), identify(loading), loading.prediction))
            existing = _concept_at(out)
            overwrite = overwrite or (existing is not None and existing.digest in saved.snapshots)
        elif resume:
            _check_nothing_better(out, plan)
        elif checkpoint.exists() and not overwrite:
            raise StratypeError(f"{checkpoint} holds an unfinished run. Pass --resume, or --overwrite to drop it.")
        prepare_file(out, overwrite=overwrite)
        if preview_folder:
            prepare_folder(preview_folder)
        if resume and not checkpoint.exists():
            logger.warning("There is no checkpoint at %s, so this run starts from the beginning.", checkpoint)
        if learning.method == "xti":
            logger.info("A1111 and ComfyUI cannot load XTI's layers. For them, --method ti exports whole.")

        model = UNetBackbone(load_pipeline(for_learning(loading)))
        model.pipe.set_progress_bar_config(disable=True)
        display = _Display(model, plan, preview_folder)
        with _pointing_to(checkpoint, resume):
            with display.bar:
                concept = train(model, plan, (), checkpoint, display.show, resume=resume)
            _save(concept, out, checkpoint, plan, overwrite)
    if display.first_loss != display.last_loss:
        logger.info("The probe loss went from %.4f to %.4f.", display.first_loss, display.last_loss)
    typer.echo(out)


def _concept_at(path: Path) -> Concept | None:
    try:
        return load_concept(path) if path.is_file() else None
    except StratypeError:
        return None


def _check_nothing_better(out: Path, plan: TrainingPlan) -> None:
    """`--resume --steps 1` asks to keep what is learned, and must not put one step in the place of a finished run."""
    existing = _concept_at(out)
    steps = existing.settings.get("steps") if existing else None
    if isinstance(steps, int) and steps > plan.steps:
        raise StratypeError(
            f"There is no checkpoint to resume, and {out} already holds {steps} steps. "
            "To learn it again, pass --overwrite without --resume."
        )


def _save(concept: Concept, out: Path, checkpoint: Path, plan: TrainingPlan, overwrite: bool) -> None:
    """Write the concept. The checkpoint goes only once the run has all the steps that it was ever asked for."""
    with uninterrupted():
        saved = Checkpoint.read(checkpoint)
        if plan.steps >= saved.goal:
            save_concept(concept, out, overwrite=overwrite)
            checkpoint.unlink()
            return
        saved.with_snapshot(concept.digest).write(checkpoint)
        save_concept(concept, out, overwrite=overwrite)
    logger.info(
        "Kept the concept as of step %d. To go on from %s, use --resume with more steps.", saved.steps, checkpoint
    )


class _Display:
    def __init__(self, model: UNetBackbone, plan: TrainingPlan, previews: Path | None) -> None:
        self.model = model
        self.plan = plan
        self.previews = previews
        self.bar = tqdm(desc=f"Learning <{plan.name}>", total=plan.steps, unit="step")
        self.first_loss: float | None = None
        self.last_loss: float | None = None

    def show(self, progress: Progress) -> None:
        self.bar.set_postfix_str(f"probe loss {progress.probe_loss:.4f}", refresh=False)
        self.last_loss = progress.probe_loss
        if self.first_loss is None:  # Setting up, and the steps of an earlier run, do not count towards the rate.
            self.first_loss = progress.probe_loss
            self.bar.reset(max(progress.step, progress.steps))
            self.bar.n = self.bar.last_print_n = self.bar.initial = progress.step
            return
        self.bar.update()
        if self.previews and preview_due(progress.step, progress.steps):
            with optional_preview(progress.step):
                self._preview(self.previews, progress)

    def _preview(self, folder: Path, progress: Progress) -> None:
        pictures = draw_previews(self.model, progress.concept, self.plan.captions[0][0].source, self.plan.size)
        row = Row(
            f"Step {progress.step}",
            f"{pictures[0].prompt}\nprobe loss {progress.probe_loss:.4f}",
            [Cell(picture.image) for picture in pictures],
        )
        with tqdm.external_write_mode():
            write_image(folder, f"step-{progress.step}.png", draw_sheet("", [row]))


@contextmanager
def _pointing_to(checkpoint: Path, resume: bool) -> Iterator[None]:
    """If the run stops, say how to go on."""
    earlier = checkpoint.read_bytes() if checkpoint.exists() else None
    try:
        yield
    except BaseException:
        if not checkpoint.exists():
            raise
        if checkpoint.read_bytes() != earlier:
            logger.info("The run so far is in %s. Repeat the command with --resume to continue.", checkpoint)
        else:
            logger.info("%s is unchanged, and still holds the %s.", checkpoint, "run" if resume else "earlier run")
        raise
