"""The stages in their order, and the plans that size them. A run's whole state is in one folder."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import torch
from diffusers import AutoencoderKL

import stratype
from mini.autoencoder import train_autoencoder
from mini.controlnet import save_controlnet, train_controlnet
from mini.denoiser import train_denoiser
from mini.export import export, find_shape_layers, write_profile, write_showcase
from mini.flux_denoiser import train_flux
from mini.flux_export import export_flux
from mini.judges import SegmenterLoss, Tagger, save_judge
from mini.measures import Measurement, measure_judge, measure_mixing, measure_prompts, measure_subjects
from mini.training import Machine, Schedule, train
from mini.world.fonts import require_fonts
from stratype.backends.protocols import Pipeline
from stratype.errors import StratypeError
from stratype.generation.sheets import draw_sheet
from stratype.loading.identity import identify
from stratype.loading.settings import LoadConfig
from stratype.storage import prepare_folder


@dataclass(frozen=True)
class Plan:
    autoencoder: Schedule
    tagger: Schedule
    segmenter: Schedule
    denoiser: Schedule
    channels: tuple[int, ...] = (32, 64, 128, 128)
    split_pairs: int = 32
    """Pairs of prompts on which each candidate for the `shape` group is tried."""


_CPU = Plan(
    autoencoder=Schedule(5000, 6, 4e-3),
    tagger=Schedule(1800, 32, 4e-3),
    segmenter=Schedule(1200, 12, 6e-3),
    denoiser=Schedule(4400, 32, 3e-3, shares=2),
)
PLANS = {"cpu": _CPU, "gpu": replace(_CPU, denoiser=Schedule(6000, 192, 3e-3))}
CONTROLNET = Schedule(2800, 12, 1.5e-3)
FLUX = Schedule(4400, 24, 3e-3, shares=2)
FLUX_BLOCKS = (3, 8)


def make(plan: Plan, run: Path, machine: Machine, until: int | None = None) -> Path:
    """Train whatever is unfinished, and export the model. With `until`, pause the denoiser there and export a draft."""
    require_fonts()
    prepare_folder(run)
    vae = train_autoencoder(plan.autoencoder, run, machine)
    make_judge(plan.tagger, run, machine)
    make_segmenter(plan.segmenter, run, machine)
    model = run / "model"
    trained = train_denoiser(vae, plan.channels, plan.denoiser, run, machine, until)
    export(trained, model)
    pipe = _load(model, machine.device)
    write_showcase(pipe, run / "showcase.png")
    shape_layers = find_shape_layers(pipe, Tagger(model / "text_judge"), plan.split_pairs)
    write_profile(model, groups={"shape": shape_layers})
    return model


def make_controlnet(schedule: Schedule, run: Path, machine: Machine, until: int | None = None) -> Path:
    """Train a Canny ControlNet for the run's exported model, and add it to that folder."""
    model = _exported_model(run)
    require_fonts()
    weights = identify(LoadConfig(model=str(model))).model.hash
    checkpoint = run / f"controlnet-{weights}.pt"  # A checkpoint is of no use to other weights.
    save_controlnet(train_controlnet(_load(model, machine.device), schedule, checkpoint, machine, until), model)
    return model


def make_flux(
    schedule: Schedule, blocks: tuple[int, int], run: Path, machine: Machine, until: int | None = None
) -> Path:
    """Train the Flux miniature on the autoencoder of the run's exported model, and export it beside that."""
    model = _exported_model(run)
    require_fonts()
    vae = AutoencoderKL.from_pretrained(model / "vae", dtype=torch.float32)
    export_flux(train_flux(vae, blocks, schedule, run, machine, until), run / "flux", model / "text_judge")
    return run / "flux"


def make_judge(schedule: Schedule, run: Path, machine: Machine) -> None:
    torch.manual_seed(schedule.seed)
    tagger = Tagger()
    train(tagger, Tagger.draw_batch, schedule, run / "text_judge.pt", machine)
    save_judge(tagger, run / "model/text_judge")


def make_segmenter(schedule: Schedule, run: Path, machine: Machine) -> None:
    torch.manual_seed(schedule.seed)
    segmenter = SegmenterLoss()
    train(segmenter, SegmenterLoss.draw_batch, schedule, run / "segmenter.pt", machine)
    segmenter.save(run / "model")


def measure(model: Path, device: str, count: int, sheet: Path | None = None) -> Iterator[Measurement]:
    """Yield each figure as it is known, and save the pictures behind them to `sheet`, if it is given."""
    if not (model / "text_judge").is_dir():
        raise StratypeError(f"There is no judge in {model}. Name the folder that `python -m mini train` printed.")
    require_fonts()
    judge = Tagger(model / "text_judge")
    pipe = _load(model, device)
    yield from measure_judge(judge, 10 * count)
    results = chain(
        measure_prompts(pipe, judge, count),
        measure_mixing(pipe, judge, count),
        measure_subjects(pipe, judge, count, model / "subjects"),
    )
    rows = []
    for result in results:
        if isinstance(result, Measurement):
            yield result
        else:
            rows.append(result)
    if sheet:
        draw_sheet("The pictures behind mini's figures", rows).save(sheet)


def _exported_model(run: Path) -> Path:
    model = run / "model"
    if not (model / "unet").is_dir():
        raise StratypeError(f"There is no model in {model}. Make one with `python -m mini train`, or copy mini there.")
    return model


def _load(model: Path, device: str) -> Pipeline:
    """The exported model, as a user gets it."""
    pipe = stratype.load_pipeline(model, device=device, dtype="float32")
    pipe.set_progress_bar_config(disable=True)
    return pipe
