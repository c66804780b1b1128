"""Several requests, drawn side by side on one labelled sheet."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

from PIL import Image

from stratype.backends.protocols import PipelineBackbone
from stratype.core.spec import ModelSpec
from stratype.core.step import StepHook
from stratype.generation.notices import Notice, report
from stratype.generation.pictures import Picture
from stratype.generation.prompts import PicturePrompt
from stratype.generation.request import Request
from stratype.generation.resolve import CheckedRequest, resolve
from stratype.generation.run import Generation
from stratype.generation.sheets import Cell, Row, draw_sheet


class Column(NamedTuple):
    """A request within a row. Each of its pictures gets the caption, or else its seed."""

    request: Request
    caption: str = ""


class RequestRow(NamedTuple):
    heading: str
    note: str
    columns: Sequence[Column]


class Comparison:
    """Checks every request, which needs no weights, and then draws them."""

    def __init__(self, title: str, rows: Sequence[RequestRow], spec: ModelSpec) -> None:
        self._title = title
        self._rows = rows
        self._checked: list[list[CheckedRequest]] = []
        notices: list[Notice] = []
        for row in rows:
            self._checked.append([resolve(column.request, spec) for column in row.columns])
            for checked in self._checked[-1]:
                notices += checked.notices
        report(notices)

    @property
    def prompts(self) -> list[PicturePrompt]:
        prompts: list[PicturePrompt] = []
        for checked in chain.from_iterable(self._checked):
            prompts += checked.prompts
        return prompts

    def draw(
        self, backbone: PipelineBackbone, on_picture: Callable[[Picture], object], hooks: Sequence[StepHook] = ()
    ) -> Image.Image:
        rows = []
        for row, checked_row in zip(self._rows, self._checked, strict=True):
            cells = []
            for column, checked in zip(row.columns, checked_row, strict=True):
                for picture in Generation(backbone, checked, hooks=hooks):
                    on_picture(picture)
                    cells.append(Cell(picture.image, column.caption or f"seed {picture.seed}"))
            rows.append(Row(row.heading, row.note, cells))
        return draw_sheet(self._title, rows)
