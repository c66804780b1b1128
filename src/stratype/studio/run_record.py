"""A learning run's folder: what was asked for, its checkpoint, its losses and its previews."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from PIL import Image
from pydantic import TypeAdapter

from stratype.generation.pictures import png_bytes
from stratype.generation.sheets import thumbnail
from stratype.storage import next_number, save_files
from stratype.training.checkpoints import TrainingCheckpoint
from stratype.training.settings import TrainingConfig


@dataclass(frozen=True)
class RunRequest:
    name: str
    like: str
    photos: str
    """The name of their folder in `inputs`."""
    settings: dict[str, Any]
    """The fields of `TrainingConfig`."""
    exports_lora: bool
    model_hash: str

    @property
    def config(self) -> TrainingConfig:
        return TrainingConfig(**self.settings)


class Losses(NamedTuple):
    """The losses after one step. Before the first step there is only the probe loss."""

    batch: float | None
    probe: float


class RunRecord:
    """The model's thread writes it. The pages' threads copy `losses` and `previews` before they loop over them."""

    def __init__(self, folder: Path, request: RunRequest) -> None:
        self.folder = folder
        self.request = request
        self.checkpoint = folder / "run.checkpoint"
        self.step = 0
        self.losses: dict[int, Losses] = {}
        self.previews: dict[int, list[Path]] = {}

    @classmethod
    def create(cls, runs_folder: Path, request: RunRequest) -> Self:
        folder = runs_folder / f"{next_number(runs_folder):05d}-{request.name}"
        save_files({folder / "run.json": TypeAdapter(RunRequest).dump_json(request, indent=2)})
        return cls(folder, request)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The run as of its checkpoint. A studio that was killed has recorded later steps, which will be repeated."""
        record = cls(folder, TypeAdapter(RunRequest).validate_json((folder / "run.json").read_bytes()))
        record.step = TrainingCheckpoint.read(record.checkpoint).steps
        record.losses = {step: losses for step, losses in record._read_losses().items() if step <= record.step}
        previews = defaultdict(list)
        for path in sorted(folder.glob("previews/[0-9]*-*.png")):
            step = int(path.name.partition("-")[0])
            if step <= record.step:
                previews[step].append(path)
        record.previews = dict(previews)
        return record

    def add_step(self, step: int, losses: Losses) -> None:
        """A resumed run first reports the step that it resumes from, which is already recorded."""
        self.step = step
        if step not in self.losses:
            self.losses[step] = losses
            with (self.folder / "losses.csv").open("a", newline="") as file:
                csv.writer(file).writerow([step, *losses])

    def add_previews(self, step: int, images: list[Image.Image]) -> None:
        files = {}
        for index, image in enumerate(images):
            files[self.folder / "previews" / f"{step:07d}-{index}.png"] = png_bytes(thumbnail(image))
        save_files(files, overwrite=True)
        self.previews[step] = list(files)

    def _read_losses(self) -> dict[int, Losses]:
        path = self.folder / "losses.csv"
        losses = {}
        for row in csv.reader(path.read_text().splitlines() if path.exists() else ()):
            try:
                step, batch_loss, probe_loss = row
                losses[int(step)] = Losses(float(batch_loss) if batch_loss else None, float(probe_loss))
            except ValueError:  # A power cut tore this line.
                continue
        return losses
