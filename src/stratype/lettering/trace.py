"""Draws what the lettering of one picture did: a column for each step, above a chart of each loss."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from stratype.core.layers import Grid
from stratype.glyphs import boxes
from stratype.glyphs.outlines import Outline
from stratype.lettering.alignment import Reading
from stratype.lettering.control_points import subdivide, vectorise

_TILE, _LABELS, _HEADER, _CHART, _GAP = 128, 96, 16, 64, 4
_MOST_COLUMNS = 12
_FITTED, _WANTED = "#ff5533", "#33bbff"


class Trace:
    """Collects tiles and losses by their row's name and their step's progress."""

    def __init__(self, grid: Grid) -> None:
        self._grid, self._size = grid, (_TILE, max(1, round(_TILE * grid[0] / grid[1])))
        self._tiles: dict[str, dict[float, Image.Image]] = defaultdict(dict)
        self._losses: dict[str, dict[float, float]] = defaultdict(dict)

    def add_picture(self, row: str, progress: float, pixels: Tensor) -> None:
        self._tiles[row][progress] = _to_image((pixels + 1) / 2).resize(self._size)

    def add_heat(self, row: str, progress: float, heat: Tensor) -> None:
        shades = (heat - heat.min()) / (heat.max() - heat.min()).clamp(min=1e-12)
        self._tiles[row][progress] = _to_image(shades.expand(3, -1, -1)).resize(self._size, Image.Resampling.NEAREST)

    def add_loss(self, name: str, progress: float, value: float) -> None:
        self._losses[f"{name} loss"][progress] = value

    def add_readings(self, progress: float, readings: Sequence[Reading]) -> None:
        """Each loss's mean, and its map under the glyph's outline, with the fitted curves where the loss used them."""
        for loss in dict.fromkeys(reading.goal.loss for reading in readings):
            own = [reading for reading in readings if reading.goal.loss == loss]
            self.add_loss(loss, progress, sum(float(reading.value) for reading in own) / len(own))
            tile = self._tiles[f"{loss} map"][progress] = Image.new("RGB", self._size)
            frames = [self._paste_map(tile, reading) for reading in own]
            for reading, (corner, extent) in zip(own, frames, strict=True):
                self._draw_outline(tile, reading.goal.outline)
                if loss == "points":
                    _draw_curves(tile, corner + extent * vectorise(reading.component).cpu(), _FITTED)

    def draw(self) -> Image.Image:
        steps = sorted(set[float]().union(*self._tiles.values(), *self._losses.values()))
        columns = sorted({*steps[:: 1 + len(steps) // _MOST_COLUMNS], *(min(row) for row in self._tiles.values())})
        pitch, top = self._size[1] + _GAP, _HEADER
        height = top + pitch * len(self._tiles) + (_CHART + _HEADER) * len(self._losses)
        sheet = Image.new("RGB", (_LABELS + (_TILE + _GAP) * len(columns), height), "white")
        pen = ImageDraw.Draw(sheet)
        lefts = {progress: _LABELS + i * (_TILE + _GAP) for i, progress in enumerate(columns)}
        for progress, left in lefts.items():
            pen.text((left, 2), f"at {progress:.2f}", "black")
        for name, tiles in self._tiles.items():
            pen.text((_GAP, top), name, "black")
            for progress in tiles.keys() & lefts.keys():
                sheet.paste(tiles[progress], (lefts[progress], top))
            top += pitch
        for name, values in self._losses.items():
            highest, run = max(*values.values(), 1e-9), (sheet.width - _LABELS) / len(steps)
            pen.text((_GAP, top), f"{name}\n0 to {highest:.3g}", "black")
            pen.rectangle((_LABELS, top, sheet.width - _GAP, top + _CHART), outline="grey")
            line = [
                (_LABELS + run * (steps.index(p) + 0.5), top + _CHART * (1 - v / highest)) for p, v in values.items()
            ]
            pen.line(line, _FITTED, width=2)
            for point in line:
                pen.circle(point, 3, _FITTED)
            top += _CHART + _HEADER
        return sheet

    def _paste_map(self, tile: Image.Image, reading: Reading) -> tuple[Tensor, Tensor]:
        """Returns the corner and the size of the map on the tile."""
        grid = reading.goal.layer.grid(self._grid)
        rows, columns = boxes.cells(reading.goal.box, *grid)
        scale = torch.tensor(self._size) / torch.tensor(grid[::-1])
        start, stop = (torch.tensor([[columns.start, rows.start], [columns.stop, rows.stop]]) * scale).round().long()
        image = _to_image(reading.component.expand(3, -1, -1))
        tile.paste(image.resize((stop - start).clamp(min=1).tolist(), Image.Resampling.NEAREST), start.tolist())
        return start, stop - start

    def _draw_outline(self, tile: Image.Image, outline: Outline) -> None:
        _draw_curves(tile, torch.from_numpy(outline.curves * self._size), _WANTED)


def _draw_curves(tile: Image.Image, curves: Tensor, colour: str) -> None:
    pen = ImageDraw.Draw(tile)
    for start, _, end in subdivide(curves, 3).tolist():
        pen.line([*start, *end], colour)


def _to_image(values: Tensor) -> Image.Image:
    return Image.fromarray((values.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).cpu().numpy())
