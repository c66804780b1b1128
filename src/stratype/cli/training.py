"""A training run as the command line shows it: its messages and its progress bar."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer
from tqdm import tqdm

from stratype.generation.arguments import read_concept
from stratype.loading.describing import describe_for_learning
from stratype.loading.identity import identify
from stratype.loading.settings import LoadConfig
from stratype.training.files import RunFiles
from stratype.training.identity import RunIdentity, identify_plan
from stratype.training.memory import check_not_offloaded
from stratype.training.plan import TrainingPlan
from stratype.training.settings import TrainingConfig

if TYPE_CHECKING:
    from stratype.training.loop import Progress

logger = logging.getLogger(__name__)


def run_training(
    photos: Sequence[Path],
    name: str,
    like: str | None,
    start: str | None,
    out: Path | None,
    config: TrainingConfig,
    loading: LoadConfig,
    *,
    resume: bool,
    overwrite: bool,
    previews: bool,
) -> None:
    def identify_before_loading(plan: TrainingPlan) -> RunIdentity:
        return identify_plan(plan, (), identify(loading), loading.prediction)

    check_not_offloaded(loading.offload)
    start_concept = None if start is None else read_concept(start)
    plan = TrainingPlan(photos, name, like, config, describe_for_learning(loading), start_concept)
    files = RunFiles(out or Path(f"{plan.name}.safetensors"), resume=resume, overwrite=overwrite, previews=previews)
    with files.claimed(plan, identify_before_loading):
        # These import torch, which the checks above do without.
        from stratype.api.learning import train_to_files
        from stratype.loading.pipelines import continuing, for_learning, load_pipeline

        if config.method == "xti" and not config.tune:
            logger.info("A1111 and ComfyUI will need convert --to lora, which comes close. --method ti exports whole.")
        resumed_run = files.resumed_run()
        if resumed_run:
            loading = continuing(loading, resumed_run.precision)
        pipe = load_pipeline(for_learning(loading))
        pipe.set_progress_bar_config(disable=True)
        display = _Display(plan)
        with display.bar:
            train_to_files(pipe, plan, files, on_progress=display.show, on_preview=_print_path)
    if display.first_loss != display.last_loss:
        logger.info("The probe loss went from %.4f to %.4f.", display.first_loss, display.last_loss)
    typer.echo(files.out)


class _Display:
    """A run that stops itself has no known length, so it shows a count of steps, and no time left."""

    def __init__(self, plan: TrainingPlan) -> None:
        self.bar = tqdm(desc=f"Learning <{plan.name}>", total=None if plan.stops_itself else plan.steps, unit=" steps")
        self._limit = f", {plan.steps} steps at most" if plan.stops_itself else ""
        self.first_loss: float | None = None
        self.last_loss: float | None = None

    def show(self, progress: Progress) -> None:
        self.bar.set_postfix_str(f"probe loss {progress.probe_loss:.4f}{self._limit}", refresh=False)
        self.last_loss = progress.probe_loss
        if self.first_loss is None:  # Setting up, and the steps of an earlier run, do not count towards the speed.
            self.first_loss = progress.probe_loss
            self.bar.reset(None if progress.stops_itself else max(progress.step, progress.steps))
            self.bar.n = self.bar.last_print_n = self.bar.initial = progress.step
        else:
            self.bar.update()
        if progress.step >= progress.steps:
            self.bar.close()


def _print_path(path: Path) -> None:
    with tqdm.external_write_mode():
        typer.echo(path)
