"""The stages in their order, and the plans that size them. A run's whole state is in one folder."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch

import stratype
from mini.autoencoder import train_autoencoder
from mini.denoiser import train_denoiser
from mini.export import export, find_shape_layers, write_profile, write_showcase
from mini.judges import Matcher, Tagger, save_judge
from mini.targets import Figure, measure_judge, measure_mixing, measure_prompts, measure_subjects
from mini.training import Machine, Schedule, train
from mini.world.fonts import require_fonts
from stratype.errors import StratypeError
from stratype.generation.sheets import draw_sheet
from stratype.storage import prepare_folder


@dataclass(frozen=True)
class Plan:
    autoencoder: Schedule
    tagger: Schedule
    matcher: Schedule
    denoiser: Schedule
    channels: tuple[int, ...] = (32, 64, 128, 128)
    split_pairs: int = 32
    """Pairs of prompts on which each candidate for the `shape` group is tried."""


_CPU = Plan(
    autoencoder=Schedule(5000, 6, 4e-3),
    tagger=Schedule(1800, 32, 4e-3),
    matcher=Schedule(300, 48, 2e-3),
    denoiser=Schedule(4400, 32, 3e-3, shares=2),
)
PLANS = {"cpu": _CPU, "gpu": replace(_CPU, denoiser=Schedule(6000, 192, 3e-3))}


def make(plan: Plan, run: Path, machine: Machine, until: int | None = None) -> Path:
    """Train whatever is unfinished, and export the model. With `until`, pause the denoiser there and export a draft."""
    require_fonts()
    prepare_folder(run)
    vae = train_autoencoder(plan.autoencoder, run, machine)
    make_judges(plan, run, machine)
    model = run / "model"
    export(train_denoiser(vae, plan.channels, plan.denoiser, run, machine, until), model)
    pipe = _load(model, machine.device)
    write_showcase(pipe, run / "showcase.png")
    write_profile(model, groups={"shape": find_shape_layers(pipe, Tagger(model / "text_judge"), plan.split_pairs)})
    return model


def make_judges(plan: Plan, run: Path, machine: Machine) -> None:
    torch.manual_seed(plan.tagger.seed)
    train(tagger := Tagger(), Tagger.plan, plan.tagger, run / "text_judge.pt", machine)
    train(matcher := Matcher(tagger), Matcher.plan, plan.matcher, run / "subject_judge.pt", machine)
    save_judge(tagger, run / "model/text_judge")
    save_judge(matcher, run / "model/subject_judge")


def measure(model: Path, device: str, count: int, sheet: Path | None = None) -> Iterator[Figure]:
    """Yield each figure as it is known, and save the pictures behind them to `sheet`, if it is given."""
    if not (model / "text_judge").is_dir():
        raise StratypeError(f"There is no judge in {model}. Name the folder that `python -m mini train` printed.")
    require_fonts()
    judge, pipe, rows = Tagger(model / "text_judge"), _load(model, device), []
    yield from measure_judge(judge, 10 * count)
    parts = measure_prompts, measure_mixing, partial(measure_subjects, photos=model / "subjects")
    for result in chain(*(part(pipe, judge, count) for part in parts)):
        if isinstance(result, Figure):
            yield result
        else:
            rows.append(result)
    if sheet:
        draw_sheet("mini against its targets", rows).save(sheet)


def _load(model: Path, device: str) -> Any:
    """The exported model, as a user gets it."""
    pipe = stratype.load_pipeline(model, device=device, dtype="float32")
    pipe.set_progress_bar_config(disable=True)
    return pipe
