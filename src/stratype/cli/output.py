"""What the drawing commands share: checking a request before the weights load, and writing what it gives."""

from collections.abc import Iterable
from pathlib import Path

import typer
from PIL import Image

from stratype.concepts.concept import check_fits
from stratype.errors import StratypeError
from stratype.generation.album import Album
from stratype.generation.canvas import Canvas
from stratype.generation.pictures import Picture, png_bytes
from stratype.generation.request import Request
from stratype.generation.schedulers import check_lcm_steps
from stratype.generation.sheets import Cell, Row, draw_sheet, thumbnail
from stratype.lettering.glyphs import shape_text
from stratype.lettering.letterer import check_options
from stratype.lettering.reading import require_reader
from stratype.model.loading import describe, load_pipeline
from stratype.model.model import Model
from stratype.model.selectors import Selector
from stratype.model.settings import Loading
from stratype.storage import next_number, prepare_folder, write_numbered

_SHEET_COLUMNS, _SHEET_PICTURES = 6, 60


def load_for(request: Request, loading: Loading, out: Path) -> Model:
    """Load the model, once all that can be found wrong without its weights has been ruled out."""
    script, *_ = scripts = request.scripts()
    for texts in {own.texts for own in scripts}:
        check_options(texts, request.lettering)
    for text in script.texts if script.texts_required else ():
        shape_text(text, request.lettering.font)
    if request.verify:
        require_reader()
    check_fits_model(request, loading)
    prepare_folder(out)
    return Model(load_pipeline(loading))


def check_fits_model(request: Request, loading: Loading) -> None:
    blueprint = describe(loading)
    Canvas.of(request, blueprint.size, blueprint.cell)
    for selector, _ in request.layers:
        blueprint.layers.resolve(Selector.parse(selector))
    for concept in request.concepts:
        check_fits(concept, blueprint.family, blueprint.widths, blueprint.layers.names)
    sampling = request.sampling
    steps = sampling.steps or blueprint.profile.steps or blueprint.family.steps
    if sampling.scheduler == "lcm":
        check_lcm_steps(steps)


class Output(Album):
    """Prints the path of each file that it writes."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._blanked_seeds: list[int] = []

    def picture(self, picture: Picture) -> Path | None:
        """A picture that the safety checker blanked is not written."""
        if picture.blanked:
            self._blanked_seeds.append(picture.seed)
            return None
        paths = self.add(picture)
        for path in paths:
            typer.echo(path)
        return paths[0]

    def pictures(self, pictures: Iterable[Picture]) -> None:
        """Write each picture as it comes, and contact sheets if there are several."""
        cells: list[Cell] = []
        for picture in pictures:
            if not (path := self.picture(picture)):
                continue
            number = path.name.partition("-")[0]
            cells.append(Cell(thumbnail(picture.image), f"{number}, seed {picture.seed}\n{picture.prompt}"))
            if len(cells) == _SHEET_PICTURES:
                self._contact_sheet(cells)
                cells = []
        if len(cells) > 1:
            self._contact_sheet(cells)
        self.check_none_blanked()

    def check_none_blanked(self) -> None:
        if self._blanked_seeds:
            seeds = ", ".join(map(str, dict.fromkeys(self._blanked_seeds)))
            raise StratypeError(f"The model's safety checker left no picture to write for seed {seeds}. Try another.")

    def _contact_sheet(self, cells: list[Cell]) -> None:
        rows = [Row("", "", cells[at : at + _SHEET_COLUMNS]) for at in range(0, len(cells), _SHEET_COLUMNS)]
        write_image(self.folder / "sheets", "contact.png", draw_sheet("", rows))


def write_image(folder: Path, name: str, image: Image.Image) -> None:
    prepare_folder(folder)
    typer.echo(write_numbered(folder, name, png_bytes(image), next_number(folder)))
