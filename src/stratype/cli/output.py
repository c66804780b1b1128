"""What the drawing commands share: loading the model, and writing its pictures."""

from collections.abc import Iterable
from pathlib import Path

import typer
from PIL import Image

from stratype.backends.protocols import PipelineBackbone
from stratype.backends.selection import backbone_of
from stratype.distributed import is_main_process, on_main
from stratype.errors import StratypeError
from stratype.generation.comparison import Comparison
from stratype.generation.output_folder import OutputFolder, write_numbered_image
from stratype.generation.pictures import Picture
from stratype.generation.sheets import Cell, Row, draw_sheet, thumbnail
from stratype.loading.pipelines import load_pipeline
from stratype.loading.settings import LoadConfig
from stratype.storage import prepare_folder

_SHEET_COLUMNS = 6
_SHEET_PICTURES = 60


def load_for(loading: LoadConfig, out: Path) -> PipelineBackbone:
    """Load the model, once the folder is known to take its pictures."""
    on_main(lambda: prepare_folder(out))
    return backbone_of(load_pipeline(loading))


class Output:
    """Writes pictures into a folder, and prints the path of each file. Under a launcher, only the main process does."""

    def __init__(self, folder: Path) -> None:
        self._folder = OutputFolder(folder)
        self._blanked_seeds: list[int] = []

    def write(self, picture: Picture) -> Path | None:
        """A picture that the safety checker blanked is not written."""
        if picture.blanked:
            self._blanked_seeds.append(picture.seed)
        if picture.blanked or not is_main_process():
            return None
        paths = self._folder.add(picture)
        for path in paths:
            typer.echo(path)
        return paths[0]

    def write_all(self, pictures: Iterable[Picture]) -> None:
        """Write each picture as it comes, and contact sheets if there are several."""
        cells: list[Cell] = []
        for picture in pictures:
            path = self.write(picture)
            if path is None:
                continue
            number = path.name.partition("-")[0]
            cells.append(Cell(thumbnail(picture.image), f"{number}, seed {picture.seed}\n{picture.prompt}"))
            if len(cells) == _SHEET_PICTURES:
                self._write_contact_sheet(cells)
                cells = []
        if len(cells) > 1:
            self._write_contact_sheet(cells)
        self.check_none_blanked()

    def write_comparison(self, name: str, comparison: Comparison, backbone: PipelineBackbone) -> None:
        self.write_sheet(name, comparison.draw(backbone, self.write))
        self.check_none_blanked()

    def write_sheet(self, name: str, sheet: Image.Image) -> None:
        if is_main_process():
            typer.echo(self._folder.add_sheet(name, sheet))

    def check_none_blanked(self) -> None:
        if self._blanked_seeds:
            seeds = ", ".join(map(str, dict.fromkeys(self._blanked_seeds)))
            raise StratypeError(f"The model's safety checker left no picture to write for seed {seeds}. Try another.")

    def _write_contact_sheet(self, cells: list[Cell]) -> None:
        starts = range(0, len(cells), _SHEET_COLUMNS)
        rows = [Row("", "", cells[start : start + _SHEET_COLUMNS]) for start in starts]
        self.write_sheet("contact", draw_sheet("", rows))


def write_image(folder: Path, name: str, image: Image.Image) -> None:
    if is_main_process():
        typer.echo(write_numbered_image(folder, name, image))
