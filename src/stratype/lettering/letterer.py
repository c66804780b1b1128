"""Letters the pictures of a sampling run: decides when each method acts, and on which pictures."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import torch
from PIL import Image
from torch import Tensor

from stratype.errors import StratypeError
from stratype.lettering.alignment import Goal, Loss, align, goals_for
from stratype.lettering.boxes import WHOLE, area, clipped
from stratype.lettering.glyphs import check_font
from stratype.lettering.layout import Page, fixed_boxes
from stratype.lettering.outlines import Box
from stratype.lettering.placement import Site, draft_pictures, find_sites
from stratype.lettering.prior import PUBLISHED_WINDOW, corrected, editable_cells, hold_for
from stratype.lettering.settings import Lettering, Method, parse_box
from stratype.lettering.trace import Trace
from stratype.model.editing import Step
from stratype.model.model import Model
from stratype.model.selectors import Window

logger = logging.getLogger(__name__)

_SMALLEST_CELLS = 3  # Latent cells to the em.
_FEWEST_STEPS = 3
_BATCH_CELLS = 64 * 64  # Our own passes take small pictures together, and those of 512 pixels one at a time.
_FIRST_HALF = Window(0, 0.5)  # Attend-and-Excite's.


@dataclass(frozen=True)
class _Plan:
    """What a method does. Windows are in shares of the run, so one that starts part-way has them all."""

    prior: bool = False
    single: tuple[Loss, ...] = ()
    """The losses for a character that stands alone."""
    word: tuple[Loss, ...] = ()
    """The losses for each character of a longer text."""
    guided: Window = _FIRST_HALF


_PLANS: dict[Method, _Plan] = {
    "prior": _Plan(prior=True),
    # The prior would overwrite the updates, so it lets go early, and attention takes over.
    "prior+attention": _Plan(True, ("attention",), ("attention",), Window(PUBLISHED_WINDOW.end, 0.6)),
    "textit": _Plan(single=("attention", "points"), word=("attention",)),
    "attention": _Plan(single=("attention",), word=("attention",)),
    "points": _Plan(single=("points",), word=("points",)),
}


@dataclass(frozen=True)
class Lettered:
    """The texts that were lettered in one picture, and where, as fractions of its sides."""

    texts: tuple[str, ...] = ()
    boxes: tuple[Box, ...] = ()
    trace: Image.Image | None = None


def check_options(texts: Sequence[str], settings: Lettering, region: Box | None = None) -> None:
    """Refuses a font or boxes that cannot serve. These are the user's mistakes even where the text is only inferred."""
    if not texts:
        return
    if settings.font:
        check_font(settings.font)
    if settings.boxes and len(settings.boxes) != len(texts):
        listed = ", ".join(map(repr, texts))
        raise StratypeError(f"Give one box for each text: the boxes number {len(settings.boxes)}, for {listed}.")
    for text in settings.boxes if region else ():
        if area(clipped(box := parse_box(text), region or WHOLE)) < 0.9 * area(box):
            raise StratypeError(f"The box {text} reaches outside the mask, where nothing is redrawn.")


def check_fit(
    model: Model, texts: Sequence[str], settings: Lettering, width: int, height: int, region: Box | None = None
) -> None:
    """Refuses texts that the font cannot set, or that would be too small to draw even with all the room there is."""
    page, least = Page(width, height, settings.font), _SMALLEST_CELLS * model.cell
    for text, box in zip(texts, fixed_boxes(texts, settings, region or WHOLE) if texts else (), strict=True):
        if (size := page.em(text, box)) < least:
            room = "box" if settings.boxes else "mask" if region else "picture"
            raise StratypeError(
                f"The text {text!r} is too small for this model to draw: its type would be {math.floor(size)} pixels "
                f"high, and needs {least}. Use a shorter text or a larger {room}."
            )


@dataclass
class _Picture:
    """One picture's lettering in the making. All but the first three fields are filled in when it is placed."""

    prompt: int
    page: Page
    trace: Trace | None
    hold: float | None = None
    sites: list[Site] = field(default_factory=list)
    goals: list[Goal] = field(default_factory=list)
    mask: Tensor = field(init=False)
    prior: Tensor = field(init=False)
    noise: Tensor = field(init=False)


class Letterer:
    """An `Editor` that letters `texts[p]` in the pictures of prompt `p`, and leaves a prompt with none untouched.

    `tokens[p][k]` are the positions of text `k` in the prompt's context, and `regions[p]` confines its placement.
    A text that cannot be drawn is an error if it is `required`, and otherwise a warning.
    """

    def __init__(
        self,
        model: Model,
        texts: Sequence[Sequence[str]],
        settings: Lettering,
        *,
        required: bool,
        tokens: Sequence[Sequence[Sequence[int]]],
        regions: Sequence[Box] | None = None,
    ) -> None:
        if settings.method not in _PLANS:
            raise StratypeError(f"The {settings.method} method needs a ControlNet pipeline of its own.")
        self._model, self._settings, self._plan = model, settings, _PLANS[settings.method]
        self._texts, self._tokens, self._regions, self._required = texts, tokens, regions, required
        self._count, self._start, self._schedule = 0, 0.0, set[float]()
        self._pictures: dict[int, _Picture] = {}

    @property
    def results(self) -> list[Lettered]:
        """For each picture of the latest run."""
        return [self._result(self._pictures.get(row)) for row in range(self._count)]

    def begin(self, step: Step, schedule: list[float]) -> None:
        self._count, self._start, self._pictures, self._schedule = len(step.inputs), step.progress, {}, set(schedule)
        height, width = (side * self._model.cell for side in step.grid)
        copies = self._count // len(self._texts)
        for prompt, texts in enumerate(self._texts):
            region = self._regions[prompt] if self._regions else None
            check_options(texts, self._settings, region)
            try:
                check_fit(self._model, texts, self._settings, width, height, region)
            except StratypeError as error:
                if self._required:
                    raise
                logger.warning("%s The picture is left without lettering.", error)
                continue
            page = Page(width, height, self._settings.font, region or WHOLE)
            for row in range(prompt * copies, (prompt + 1) * copies) if texts else ():
                self._pictures[row] = _Picture(prompt, page, Trace(step.grid) if self._settings.trace else None)
        if self._pictures and not any(map(self._acts, schedule)):
            self._warn_if_brief()

    @torch.no_grad()
    def edit_latents(self, step: Step) -> Tensor | None:
        if not self._acts(step.progress):
            return None
        if not any(picture.sites for picture in self._pictures.values()):
            for rows, pictures in self._batches(step):
                self._place(step.rows(rows), pictures)
            self._warn_if_brief()  # Only now is it known how long each text is held.
        latents = step.latents.clone()
        for rows, pictures in self._batches(step):
            for row, picture in zip(rows, pictures, strict=True):
                if self._holds(step.progress, picture):
                    latents[row] = latents[row].lerp(step.level.noised(picture.prior, picture.noise)[0], picture.mask)
            if self._guides(step.progress):
                goals, masks = [own.goals for own in pictures], torch.stack([own.mask for own in pictures])
                latents[rows], readings = align(step.with_latents(latents).rows(rows), goals, masks)
                for picture, own in zip(pictures, readings, strict=True):
                    if picture.trace:
                        picture.trace.add_readings(step.progress, own)
        return latents

    @torch.no_grad()
    def edit_estimate(self, step: Step, clean: Tensor) -> Tensor | None:
        if not self._acts(step.progress):
            return None
        wanted = clean.clone()
        for row, picture in self._pictures.items():
            if picture.trace:
                picture.trace.add_picture("estimate", step.progress, self._model.decode(clean[row, None])[0])
            if self._holds(step.progress, picture):
                wanted[row] = clean[row].lerp(picture.prior, picture.mask)
                if picture.trace:
                    picture.trace.add_loss("prior", step.progress, float((wanted[row] - clean[row]).square().mean()))
        return wanted if self._plan.prior else None

    def _warn_if_brief(self) -> None:
        if (acting := sum(map(self._acts, self._schedule))) < _FEWEST_STEPS:
            logger.warning(
                "Too few steps for lettering: it acts on %d of this run's %d, and needs %d to be reliable. "
                "Use more steps.",
                *(acting, len(self._schedule), _FEWEST_STEPS),
            )

    def _acts(self, progress: float) -> bool:
        return any(self._guides(progress) or self._holds(progress, own) for own in self._pictures.values())

    def _guides(self, progress: float) -> bool:
        return bool(self._plan.single) and self._share(progress) in self._plan.guided

    def _holds(self, progress: float, picture: _Picture) -> bool:
        end = self._settings.hold or picture.hold or PUBLISHED_WINDOW.end
        return self._plan.prior and self._share(progress) in Window(PUBLISHED_WINDOW.start, end)

    def _share(self, progress: float) -> float:
        """How much of this run is done. Rounding keeps a step that falls on a window's edge on the same side of it."""
        return round((progress - self._start) / max(1 - self._start, 1e-6), 2)

    def _batches(self, step: Step) -> Iterator[tuple[list[int], list[_Picture]]]:
        rows, size = list(self._pictures), max(1, _BATCH_CELLS // math.prod(step.grid))
        for batch in (rows[first : first + size] for first in range(0, len(rows), size)):
            yield batch, [self._pictures[row] for row in batch]

    def _place(self, step: Step, pictures: Sequence[_Picture]) -> None:
        given = [parse_box(box) for box in self._settings.boxes]
        for picture, draft in zip(pictures, draft_pictures(step), strict=True):
            texts, tokens = self._texts[picture.prompt], self._tokens[picture.prompt]
            picture.sites = find_sites(draft, picture.page, texts, tokens, given, self._model.cell)
            picture.mask = editable_cells(picture.sites, step.grid)[None].to(step.inputs.device)
            picture.goals = goals_for(step, picture.sites, self._plan.single, self._plan.word)
            if picture.trace:
                picture.trace.add_picture("draft", step.progress, draft.pixels)
                picture.trace.add_heat("attention to\nthe text", step.progress, draft.heat([*chain(*tokens)]))
            if self._plan.prior:
                picture.hold = None if picture.goals else hold_for(picture.sites, step.grid)
                pixels = corrected(draft.pixels, picture.sites, picture.page)
                picture.prior, picture.noise = self._model.encode(pixels[None])[0][0], draft.noise
                if picture.trace:
                    picture.trace.add_picture("prior", step.progress, pixels)

    def _result(self, picture: _Picture | None) -> Lettered:
        if picture is None or not picture.sites:
            return Lettered()
        bounds = {index: glyphs.outline.bounds for site in picture.sites for index, glyphs in site.texts.items()}
        texts = tuple(self._texts[picture.prompt])
        trace = picture.trace.draw() if picture.trace else None
        return Lettered(texts, tuple(bounds[index] for index in range(len(texts))), trace)
