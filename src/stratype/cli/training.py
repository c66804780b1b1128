"""A training run as the command line shows it: its files, its progress bar and its previews."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
import typer
from tqdm import tqdm

from stratype.cli.output import write_image
from stratype.concepts.files import save_concept
from stratype.errors import StratypeError
from stratype.generation.previews import draw_previews, preview_due
from stratype.generation.sheets import Cell, Row, draw_sheet
from stratype.inversion.learning import Progress, train
from stratype.inversion.lesson import Lesson
from stratype.inversion.memory import check_resident
from stratype.inversion.settings import Learning
from stratype.model.devices import choose_device
from stratype.model.loading import describe, identify, load_pipeline
from stratype.model.model import Model
from stratype.model.settings import Loading
from stratype.storage import claimed, prepare_file, prepare_folder

logger = logging.getLogger(__name__)


def run_training(
    photos: Sequence[Path],
    name: str,
    like: str,
    out: Path | None,
    learning: Learning,
    loading: Loading,
    *,
    resume: bool,
    overwrite: bool,
    previews: bool,
) -> None:
    check_resident(loading.offload)
    blueprint = describe(loading)
    lesson = Lesson(photos, name, like, learning, blueprint.profile, blueprint.size)
    out = out or Path(f"{name}.safetensors")
    prepare_file(out, overwrite=overwrite)
    if out.suffix != ".safetensors":
        raise StratypeError(f"A concept is a .safetensors file, not {out}. `stratype convert` writes other formats.")
    if previews:
        prepare_folder(out.with_suffix(".previews"))
    weights = identify(loading)
    parts = [weights.model, weights.vae, *(lora for lora, _ in weights.loras)]
    checkpoint = lesson.checkpoint(out.with_suffix(".checkpoint"), "+".join(part.hash for part in parts if part))

    with claimed(out):
        if not checkpoint.path.exists():
            if resume:
                logger.warning("There is no checkpoint at %s, so this run starts from the beginning.", checkpoint.path)
        elif resume:
            checkpoint.load()
        elif not overwrite:
            raise StratypeError(f"{checkpoint.path} holds an unfinished run. Pass --resume, or --overwrite to drop it.")
        if learning.method == "xti":
            logger.info("A1111 and ComfyUI cannot load XTI's layers. For them, --method ti exports whole.")
        model = Model(load_pipeline(_for_training(loading)))
        model.pipe.set_progress_bar_config(disable=True)
        if not resume:
            checkpoint.path.unlink(missing_ok=True)
        display = _Display(model, lesson, out.with_suffix(".previews") if previews else None)
        with _pointing_to(checkpoint.path), display.bar:
            concept = train(model, lesson, (), checkpoint, display.show)
            save_concept(
                replace(concept, settings={**concept.settings, "model": weights.model.name}), out, overwrite=overwrite
            )
        checkpoint.path.unlink()
    logger.info("The probe loss went from %.4f to %.4f.", display.losses[0], display.losses[-1])
    typer.echo(out)


class _Display:
    def __init__(self, model: Model, lesson: Lesson, previews: Path | None) -> None:
        self.model, self.lesson, self.previews = model, lesson, previews
        self.bar = tqdm(desc=f"Learning <{lesson.name}>", total=lesson.steps, unit="step")
        self.losses: list[float] = []

    def show(self, progress: Progress) -> None:
        self.bar.set_postfix_str(f"probe loss {progress.probe_loss:.4f}", refresh=False)
        if self.losses:
            self.bar.update()
            if self.previews and preview_due(progress):
                self._preview(self.previews, progress)
        else:  # Setting up, and the steps of an earlier run, do not count towards the rate.
            self.bar.reset()
            self.bar.n = self.bar.last_print_n = self.bar.initial = progress.step
        self.losses = [*self.losses[:1], progress.probe_loss]

    def _preview(self, folder: Path, progress: Progress) -> None:
        pictures = draw_previews(self.model, self.lesson, progress)
        row = Row(
            f"Step {progress.step}",
            f"{pictures[0].prompt}\nprobe loss {progress.probe_loss:.4f}",
            [Cell(own.image) for own in pictures],
        )
        with tqdm.external_write_mode():
            write_image(folder, f"step-{progress.step}.png", draw_sheet("", [row]))


def _for_training(loading: Loading) -> Loading:
    """bfloat16 needs no loss scaling and cannot overflow, so it is the default where the GPU has it."""
    device = choose_device(loading.device)
    native = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    return replace(loading, dtype="bfloat16") if native and not loading.dtype else loading


@contextmanager
def _pointing_to(checkpoint: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        if checkpoint.exists():
            logger.info("The run so far is in %s. Repeat the command with --resume to continue.", checkpoint)
        raise
