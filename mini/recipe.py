"""The stages in their order, and the plans that size them. A run's whole state is in one folder."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import stratype
from mini.autoencoder import train_autoencoder
from mini.denoiser import train_denoiser
from mini.export import export, find_shape_layers, write_profile, write_showcase
from mini.judge import load_judge, train_judge
from mini.targets import Figure, measure_judge, measure_mixing, measure_prompts, measure_subjects
from mini.training import Machine, Schedule
from mini.world.fonts import require_fonts
from stratype.generation.sheets import draw_sheet
from stratype.storage import prepare_folder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    autoencoder: Schedule
    judge: Schedule
    denoiser: Schedule
    channels: tuple[int, ...] = (32, 64, 128, 128)
    split_pairs: int = 32
    """Pairs of prompts on which each candidate for the `shape` group is tried."""


_CPU = Plan(autoencoder=Schedule(5000, 6, 4e-3), judge=Schedule(1500, 32, 4e-3), denoiser=Schedule(12_000, 32, 3e-3))
PLANS = {"cpu": _CPU, "gpu": replace(_CPU, denoiser=Schedule(6000, 192, 3e-3))}


def make(plan: Plan, run: Path, machine: Machine, until: int | None = None) -> Path:
    """Train whatever is unfinished, and export the model. With `until`, pause the denoiser there and export a draft."""
    require_fonts()
    prepare_folder(run)
    vae = train_autoencoder(plan.autoencoder, run, machine)
    judge = train_judge(plan.judge, run, machine)
    export(train_denoiser(vae, plan.channels, plan.denoiser, run, machine, until), run / "model")
    pipe = _load(run, machine.device)
    write_showcase(pipe, run / "showcase.png")
    write_profile(run / "model", groups={"shape": find_shape_layers(pipe, judge, plan.split_pairs)})
    return run / "model"


def measure(run: Path, device: str, count: int) -> Iterator[Figure]:
    """Yield each figure as it is known, and leave a sheet of the pictures behind them."""
    require_fonts()
    judge, pipe, rows = load_judge(run), _load(run, device), []
    yield from measure_judge(judge, 10 * count)
    for result in chain(*(part(pipe, judge, count) for part in (measure_prompts, measure_mixing, measure_subjects))):
        if isinstance(result, Figure):
            yield result
        else:
            rows.append(result)
    draw_sheet("mini against its targets", rows).save(run / "targets.png")
    log.info("Wrote %s.", run / "targets.png")


def _load(run: Path, device: str) -> Any:
    """The exported model, as a user gets it."""
    pipe = stratype.load_pipeline(run / "model", device=device, dtype="float32")
    pipe.set_progress_bar_config(disable=True)
    return pipe
