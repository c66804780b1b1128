"""Draws what the lettering of one picture did: a grid with a column for each step, above a chart of each loss."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from stratype.core.layers import Grid
from stratype.glyphs import boxes
from stratype.lettering.alignment import LossResult
from stratype.lettering.control_points import subdivide, vectorise

# In pixels.
_TILE_WIDTH = 128
_LABEL_WIDTH = 96
_TEXT_HEIGHT = 16
_CHART_HEIGHT = 64
_GAP = 4

_MAX_COLUMNS = 12
_ORANGE = "#ff5533"  # The fitted curves, and the charts.
_BLUE = "#33bbff"  # The glyph's outline.


class Trace:
    """Collects tiles and losses by their row's name and their step's progress."""

    def __init__(self, grid: Grid) -> None:
        rows, columns = grid
        self._tile_height = max(1, round(_TILE_WIDTH * rows / columns))
        self._tile_size = (_TILE_WIDTH, self._tile_height)
        self._tiles: dict[str, dict[float, Image.Image]] = defaultdict(dict)
        self._losses: dict[str, dict[float, float]] = defaultdict(dict)

    def add_picture(self, name: str, progress: float, pixels: Tensor) -> None:
        self._tiles[name][progress] = _to_image((pixels + 1) / 2).resize(self._tile_size)

    def add_heatmap(self, name: str, progress: float, heatmap: Tensor) -> None:
        normalised = (heatmap - heatmap.min()) / (heatmap.max() - heatmap.min()).clamp(min=1e-12)
        self._tiles[name][progress] = _to_image(normalised).resize(self._tile_size, Image.Resampling.NEAREST)

    def add_loss(self, name: str, progress: float, value: float) -> None:
        self._losses[f"{name} loss"][progress] = value

    def add_loss_results(self, progress: float, results: Sequence[LossResult]) -> None:
        """For each loss, its mean over the characters and layers, and a tile of their maps."""
        results_by_loss = defaultdict(list)
        for result in results:
            results_by_loss[result.target.loss].append(result)
        for loss, loss_results in results_by_loss.items():
            total = sum(float(result.value) for result in loss_results)
            self.add_loss(loss, progress, total / len(loss_results))
            self._tiles[f"{loss} map"][progress] = self._map_tile(loss_results)

    def draw(self) -> Image.Image:
        steps = sorted(set[float]().union(*self._tiles.values(), *self._losses.values()))
        column_lefts = {}
        for index, progress in enumerate(self._steps_to_show(steps)):
            column_lefts[progress] = _LABEL_WIDTH + index * (_TILE_WIDTH + _GAP)

        tile_row_height = self._tile_height + _GAP
        chart_row_height = _CHART_HEIGHT + _TEXT_HEIGHT
        width = _LABEL_WIDTH + (_TILE_WIDTH + _GAP) * len(column_lefts)
        height = _TEXT_HEIGHT + tile_row_height * len(self._tiles) + chart_row_height * len(self._losses)
        sheet = Image.new("RGB", (width, height), "white")
        pen = ImageDraw.Draw(sheet)
        for progress, left in column_lefts.items():
            pen.text((left, 2), f"at {progress:.2f}", "black")

        top = _TEXT_HEIGHT
        for name, tiles in self._tiles.items():
            pen.text((_GAP, top), name, "black")
            for progress, left in column_lefts.items():
                if progress in tiles:
                    sheet.paste(tiles[progress], (left, top))
            top += tile_row_height
        for name, values in self._losses.items():
            _draw_chart(sheet, top, name, values, steps)
            top += chart_row_height
        return sheet

    def _steps_to_show(self, steps: list[float]) -> list[float]:
        """Evenly spaced steps, and the first step of each row, since some rows have only one tile."""
        stride = 1 + len(steps) // _MAX_COLUMNS
        first_steps = [min(tiles) for tiles in self._tiles.values()]
        return sorted({*steps[::stride], *first_steps})

    def _map_tile(self, results: Sequence[LossResult]) -> Image.Image:
        """Each map under the glyphs' outline, with the map's own outline for the control-point loss."""
        last_by_box = {result.target.box: result for result in results}  # Of several layers, the last is shown.
        results = list(last_by_box.values())
        tile = Image.new("RGB", self._tile_size)
        for result in results:
            corner, size = self._place_on_tile(result)
            image = _to_image(result.ink_probability).resize(size.clamp(min=1).tolist(), Image.Resampling.NEAREST)
            left, top = corner.tolist()
            tile.paste(image, (left, top))
        for result in results:  # The maps overlap, so the curves are drawn over all of them.
            _draw_curves(tile, torch.from_numpy(result.target.outline.curves * self._tile_size), _BLUE)
            if result.target.loss == "points":
                corner, size = self._place_on_tile(result)
                _draw_curves(tile, corner + size * vectorise(result.ink_probability).cpu(), _ORANGE)
        return tile

    def _place_on_tile(self, result: LossResult) -> tuple[Tensor, Tensor]:
        """The top left corner and the size of a character's map, as (x, y) in the tile's pixels."""
        map_height, map_width = result.grid
        rows, columns = boxes.slices(result.target.box, map_height, map_width)
        scale = torch.tensor(self._tile_size) / torch.tensor([map_width, map_height])
        corners = torch.tensor([[columns.start, rows.start], [columns.stop, rows.stop]])
        top_left, bottom_right = (corners * scale).round().long()
        return top_left, bottom_right - top_left


def _draw_chart(sheet: Image.Image, top: int, name: str, values: dict[float, float], steps: list[float]) -> None:
    """A line chart of a loss by step, across the sheet."""
    highest = max(*values.values(), 1e-9)
    step_width = (sheet.width - _LABEL_WIDTH) / len(steps)
    points = []
    for progress, value in values.items():
        x = _LABEL_WIDTH + step_width * (steps.index(progress) + 0.5)
        y = top + _CHART_HEIGHT * (1 - value / highest)
        points.append((x, y))

    pen = ImageDraw.Draw(sheet)
    pen.text((_GAP, top), f"{name}\n0 to {highest:.3g}", "black")
    pen.rectangle((_LABEL_WIDTH, top, sheet.width - _GAP, top + _CHART_HEIGHT), outline="grey")
    pen.line(points, _ORANGE, width=2)
    for point in points:
        pen.circle(point, 3, _ORANGE)


def _draw_curves(tile: Image.Image, curves: Tensor, colour: str) -> None:
    pen = ImageDraw.Draw(tile)
    for start, _, end in subdivide(curves, length=3).tolist():
        pen.line([*start, *end], colour)


def _to_image(values: Tensor) -> Image.Image:
    """From `[3, height, width]` colours or `[height, width]` greys, in [0, 1]."""
    colours = values.expand(3, -1, -1).permute(1, 2, 0)
    return Image.fromarray((colours.clamp(0, 1) * 255).round().byte().cpu().numpy())
