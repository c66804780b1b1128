"""Letters the pictures of a sampling run: decides when each method acts, and on which pictures."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import torch
from PIL import Image
from torch import Tensor

from stratype.core.selectors import Window
from stratype.core.step import Step, StepHook
from stratype.glyphs.outlines import Box
from stratype.lettering.alignment import Goal, Loss, align, goals_for
from stratype.lettering.layout import Layout
from stratype.lettering.placement import Site, draft_pictures, find_sites
from stratype.lettering.prior import PUBLISHED_WINDOW, corrected, editable_cells, hold_for
from stratype.lettering.settings import Lettering, Method, parse_box
from stratype.lettering.trace import Trace

logger = logging.getLogger(__name__)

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


@dataclass
class _Picture:
    """One picture's lettering in the making. All but the first three fields are filled in when it is placed."""

    prompt: int
    layout: Layout
    trace: Trace | None
    hold: float | None = None
    sites: list[Site] = field(default_factory=list)
    goals: list[Goal] = field(default_factory=list)
    mask: Tensor = field(init=False)
    prior: Tensor = field(init=False)
    noise: Tensor = field(init=False)


class GlyphGuidance(StepHook):
    """Letters `texts[p]` in the pictures of prompt `p`, and leaves a prompt with none untouched.

    `tokens[p][k]` are the positions of text `k` among the prompt's tokens. The texts must have passed `checks`.
    """

    def __init__(
        self,
        texts: Sequence[Sequence[str]],
        tokens: Sequence[Sequence[Sequence[int]]],
        settings: Lettering,
        layout: Layout,
    ) -> None:
        self._settings, self._plan, self._layout = settings, _PLANS[settings.method], layout
        self._texts, self._tokens = texts, tokens
        self._count, self._start, self._schedule = 0, 0.0, set[float]()
        self._pictures: dict[int, _Picture] = {}

    @property
    def results(self) -> list[Lettered]:
        """For each picture of the latest run."""
        return [self._result(self._pictures.get(row)) for row in range(self._count)]

    def begin(self, step: Step, schedule: Sequence[float]) -> None:
        self._count, self._start, self._pictures, self._schedule = len(step.latents), step.progress, {}, set(schedule)
        copies = self._count // len(self._texts)
        for prompt, texts in enumerate(self._texts):
            for row in range(prompt * copies, (prompt + 1) * copies) if texts else ():
                self._pictures[row] = _Picture(prompt, self._layout, Trace(step.grid) if self._settings.trace else None)
        if self._pictures and not any(map(self._acts, schedule)):
            self._warn_if_brief()

    @torch.no_grad()
    def edit_latents(self, step: Step) -> Tensor | None:
        if not self._acts(step.progress):
            return None
        if not any(picture.sites for picture in self._pictures.values()):
            for rows, pictures in self._batches(step):
                self._place(step.select(rows), pictures)
            self._warn_if_brief()  # Only now is it known how long each text is held.
        latents = step.latents.clone()
        for rows, pictures in self._batches(step):
            for row, picture in zip(rows, pictures, strict=True):
                if self._holds(step.progress, picture):
                    latents[row] = latents[row].lerp(
                        step.noise_level.add_noise(picture.prior, picture.noise)[0], picture.mask
                    )
            if self._guides(step.progress):
                goals, masks = [own.goals for own in pictures], torch.stack([own.mask for own in pictures])
                latents[rows], readings = align(step.with_latents(latents).select(rows), goals, masks)
                for picture, own in zip(pictures, readings, strict=True):
                    if picture.trace:
                        picture.trace.add_readings(step.progress, own)
        return latents

    @torch.no_grad()
    def edit_x0(self, step: Step, clean: Tensor) -> Tensor | None:
        if not self._acts(step.progress):
            return None
        wanted = clean.clone()
        for row, picture in self._pictures.items():
            if picture.trace:
                picture.trace.add_picture("estimate", step.progress, step.backbone.decode(clean[row, None])[0])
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
            picture.sites = find_sites(draft, picture.layout, texts, tokens, given, step.backbone.spec.vae_scale_factor)
            picture.mask = editable_cells(picture.sites, step.grid)[None].to(step.backbone.device)
            picture.goals = goals_for(step, picture.sites, self._plan.single, self._plan.word)
            if picture.trace:
                picture.trace.add_picture("draft", step.progress, draft.pixels)
                picture.trace.add_heat("attention to\nthe text", step.progress, draft.heat([*chain(*tokens)]))
            if self._plan.prior:
                picture.hold = None if picture.goals else hold_for(picture.sites, step.grid)
                pixels = corrected(draft.pixels, picture.sites, picture.layout)
                picture.prior, picture.noise = step.backbone.encode_image(pixels[None])[0][0], draft.noise
                if picture.trace:
                    picture.trace.add_picture("prior", step.progress, pixels)

    def _result(self, picture: _Picture | None) -> Lettered:
        if picture is None or not picture.sites:
            return Lettered()
        bounds = {index: glyphs.outline.bounds for site in picture.sites for index, glyphs in site.texts.items()}
        texts = tuple(self._texts[picture.prompt])
        trace = picture.trace.draw() if picture.trace else None
        return Lettered(texts, tuple(bounds[index] for index in range(len(texts))), trace)
