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
from stratype.glyphs.boxes import WHOLE, clipped
from stratype.glyphs.outlines import Box
from stratype.lettering import version_1
from stratype.lettering.alignment import LossTarget, align, loss_targets
from stratype.lettering.drafts import already_right
from stratype.lettering.layout import Layout
from stratype.lettering.methods import METHODS, VERSION_1_METHODS
from stratype.lettering.painting import prior_image
from stratype.lettering.placement import TextRegion, WantedText, find_regions
from stratype.lettering.previews import Preview, make_previews
from stratype.lettering.prior import PUBLISHED_WINDOW, default_hold_end, edit_mask, hold_window, repainted
from stratype.lettering.settings import AUTO_COLOUR, Lettering, for_each_text, parse_colour, parse_corners
from stratype.lettering.timing import RunClock
from stratype.lettering.trace import Trace
from stratype.lettering.typefaces import draw_lot, find_regions_in_any_typeface

logger = logging.getLogger(__name__)

_MIN_ACTIVE_STEPS = 3
_SHORT_STEP = 0.08  # In sigma.
_MIN_UPDATES = 12  # As many as a diffusion run of 20 steps makes.
_MIN_SIZE_FOR_LOSSES = 5  # Latent pixels to a character. Unlike the prior, a map holds nothing finer than its cells.
_LATENT_PIXELS_PER_PASS = 64 * 64  # Our extra passes take small pictures together, and those of 512 pixels singly.

LeftAlone = tuple[int, ...] | None
"""The indices of a picture's texts to leave to the model, or `None` for those that its draft has right."""


@dataclass(frozen=True)
class Lettered:
    """The texts that were lettered in one picture, and where, as fractions of its sides."""

    texts: tuple[str, ...] = ()
    boxes: tuple[Box, ...] = ()
    trace: Image.Image | None = None
    left_alone: tuple[int, ...] = ()
    """The indices of the texts that the model's draft had right."""


@dataclass
class _PictureState:
    """One picture's lettering during a run. The fields after `trace` are set when its texts are placed."""

    row: int
    """Its index in the batch."""
    texts: Sequence[WantedText]
    lot: int
    """Picks its typeface."""
    hold: Window
    """When the prior acts, in fractions of the run."""
    left_alone: LeftAlone
    trace: Trace | None

    boxes: tuple[Box, ...] = ()
    regions: list[TextRegion] = field(default_factory=list)
    """Those that are lettered."""
    targets: list[LossTarget] = field(default_factory=list)
    updates: int = 0
    """How often the losses have been descended."""
    mask: Tensor = field(init=False)
    prior_x0: Tensor = field(init=False)
    prior_epsilon: Tensor = field(init=False)


class GlyphGuidance(StepHook):
    """Letters `texts[p]` in the pictures of prompt `p`, and leaves a prompt with none untouched.

    `token_positions[p][k]` says where text `k` lies among the prompt's tokens. The texts must have passed `checks`.
    `text_bounds[p][k]` keeps that text to a part of the layout, unless the user gave it a box, and
    `prompt_colours[p][k]` is the colour that the prompt gives it. `as_version_1` redraws a recipe of that version.
    `left_alone` has an item for each prompt. Without it, every text is lettered.
    """

    def __init__(
        self,
        texts: Sequence[Sequence[str]],
        token_positions: Sequence[Sequence[Sequence[int]]],
        settings: Lettering,
        layout: Layout,
        text_bounds: Sequence[Sequence[Box]] = (),
        prompt_colours: Sequence[Sequence[str | None]] = (),
        as_version_1: bool = False,
        left_alone: Sequence[LeftAlone] = (),
    ) -> None:
        self._left_alone = left_alone or [()] * len(texts)
        self._texts = []
        for prompt, words in enumerate(texts):
            bounds = text_bounds[prompt] if text_bounds else ()
            colours = prompt_colours[prompt] if prompt_colours else ()
            self._texts.append(_wanted_texts(words, token_positions[prompt], bounds, colours, settings, layout))
        self._as_version_1 = as_version_1
        self._settings = settings
        self._method = (VERSION_1_METHODS if as_version_1 else METHODS)[settings.method]
        self._layout = layout

        self._batch_size = 0
        self._clock = RunClock()
        self._schedule: set[float] = set()
        self._pictures: list[_PictureState] = []
        """Those that have something to letter."""
        self._placed: list[_PictureState] = []
        self._latest_estimate: tuple[float, Tensor] | None = None

    @property
    def results(self) -> list[Lettered]:
        """For each picture of the latest run."""
        results = [Lettered()] * self._batch_size
        for picture in self._placed:
            words = tuple(text.words for text in picture.texts)
            trace = picture.trace.draw() if picture.trace else None
            results[picture.row] = Lettered(words, picture.boxes, trace, picture.left_alone or ())
        return results

    def begin(self, step: Step, schedule: Sequence[float]) -> None:
        self._batch_size = len(step.latents)
        self._clock = RunClock(step.progress, is_flow=step.backbone.spec.prediction_type == "flow")
        self._schedule = set(schedule)

        self._pictures = []
        self._placed = []
        self._latest_estimate = None
        pictures_per_prompt = self._batch_size // len(self._texts)
        for row in range(self._batch_size):
            prompt = row // pictures_per_prompt
            if self._texts[prompt]:
                trace = Trace(step.grid) if self._settings.trace else None
                lot = draw_lot(step.latents[row])
                state = _PictureState(
                    row, self._texts[prompt], lot, self._first_hold(), self._left_alone[prompt], trace
                )
                self._pictures.append(state)
        if self._pictures:
            self._warn_if_too_few_steps()

    @torch.no_grad()
    def edit_latents(self, step: Step) -> Tensor | None:
        """Puts the noised prior into the latents, and descends the losses, each in its own window."""
        progress = step.progress  # Reading it waits for the device.
        if not self._is_active(progress):
            return None
        if not self._placed:
            self._place_texts(step)
        if not self._pictures:
            return None

        latents = step.latents.clone()
        for picture in self._pictures:
            if self._prior_is_active(progress, picture):
                noisy_prior = step.noise_level.add_noise(picture.prior_x0, picture.prior_epsilon)[0]
                latents[picture.row] = latents[picture.row].lerp(noisy_prior, picture.mask)
        if self._losses_are_active(progress):
            for rows, pictures in self._micro_batches(step):
                micro_batch = step.with_latents(latents).select(rows)
                latents[rows] = _align_pictures(micro_batch, pictures, *self._updates())
        return latents

    @torch.no_grad()
    def edit_x0(self, step: Step, x0: Tensor) -> Tensor | None:
        """Puts the prior into the model's estimate of the finished latents."""
        progress = step.progress
        self._latest_estimate = progress, x0
        if not self._is_active(progress):
            return None
        edited = x0.clone()
        for picture in self._pictures:
            row = picture.row
            if picture.trace:
                picture.trace.add_picture("estimate", progress, step.backbone.decode(x0[row, None])[0])
            if self._prior_is_active(progress, picture):
                edited[row] = x0[row].lerp(picture.prior_x0, picture.mask)
                if picture.trace:
                    squared_error = (edited[row] - x0[row]).square().mean()
                    picture.trace.add_loss("prior", progress, float(squared_error))
                if self._clock.is_flow and progress == max(self._schedule):
                    edited[row] = self._blended_in(step.select([row]), edited[row], picture)
        return edited if self._method.uses_prior else None

    def _place_texts(self, step: Step) -> None:
        x0 = self._recent_x0(step)
        for rows, pictures in self._micro_batches(step):
            previews = make_previews(step.select(rows), None if x0 is None else x0[rows])
            for picture, preview in zip(pictures, previews, strict=True):
                self._place(step, picture, preview)
                if self._method.uses_prior and picture.regions:
                    self._make_prior(step, picture, preview)
        self._placed = self._pictures
        self._pictures = [picture for picture in self._placed if picture.regions]

    def _recent_x0(self, step: Step) -> Tensor | None:
        """A flow model's paths are nearly straight, so after a short step its last estimate still holds."""
        if not self._clock.is_flow or self._latest_estimate is None:
            return None
        progress, x0 = self._latest_estimate
        return x0 if step.progress - progress < _SHORT_STEP else None

    def _place(self, step: Step, picture: _PictureState, preview: Preview) -> None:
        scale = step.backbone.spec.vae_scale_factor
        if self._as_version_1:
            picture.regions = version_1.find_regions(preview, self._layout, picture.texts, scale)
        elif self._method.uses_prior:
            picture.regions = find_regions_in_any_typeface(preview, self._layout, picture.texts, scale, picture.lot)
        else:
            picture.regions = find_regions(preview, self._layout, picture.texts, scale, _MIN_SIZE_FOR_LOSSES)
        picture.boxes = _boxes_of(picture.regions)
        self._leave_right_texts_alone(picture, preview)
        picture.mask = edit_mask(picture.regions, step.grid)[None].to(step.backbone.device)
        picture.targets = loss_targets(step, picture.regions, self._method)
        if picture.trace:
            all_positions = list(chain.from_iterable(text.token_positions for text in picture.texts))
            picture.trace.add_picture("preview", step.progress, preview.pixels)
            picture.trace.add_heatmap("attention to\nthe text", step.progress, preview.attention_to(all_positions))

    def _leave_right_texts_alone(self, picture: _PictureState, preview: Preview) -> None:
        """All are placed first, so that a recipe needs only their indices. Texts that share a region share its fate."""
        right = picture.left_alone
        if right is None:
            bounds = [clipped(text.bounds, self._layout.bounds) for text in picture.texts]
            right = already_right(preview.image, [text.words for text in picture.texts], bounds)
        picture.regions = [region for region in picture.regions if not set(region.texts) <= set(right)]
        lettered = set[int]().union(*(region.texts for region in picture.regions))
        picture.left_alone = tuple(index for index in right if index not in lettered)

    def _make_prior(self, step: Step, picture: _PictureState, preview: Preview) -> None:
        if self._as_version_1:
            pixels = version_1.prior_image(preview.pixels, picture.regions, self._layout)
            hold_end = version_1.hold_end(picture.regions, step.grid)
        else:
            scale = step.backbone.spec.vae_scale_factor
            pixels = prior_image(preview.pixels, picture.regions, picture.texts, self._layout, scale)
            hold_end = default_hold_end(picture.regions, step.grid)
            picture.mask = picture.mask.maximum(repainted(preview.pixels, pixels, step.grid).to(picture.mask))
        mean, _ = step.backbone.encode_image(pixels[None])
        picture.prior_x0 = mean[0]
        picture.prior_epsilon = preview.epsilon
        if not (self._settings.hold or picture.targets):
            picture.hold = Window(picture.hold.start, max(picture.hold.end, hold_end))
        if picture.trace:
            picture.trace.add_picture("prior", step.progress, pixels)

    def _blended_in(self, step: Step, x0: Tensor, picture: _PictureState) -> Tensor:
        """A few-step run ends while the glyphs are held, so the model gets one more pass, from where the hold ends."""
        progress = self._clock.progress(picture.hold.end)
        timestep = torch.full_like(step.timestep, (1 - progress) * step.backbone.spec.num_train_timesteps)
        later = step.with_timestep(timestep)
        later = later.with_latents(later.noise_level.add_noise(x0, picture.prior_epsilon))
        return x0.lerp(later.noise_level.x0(later.latents, later.predict())[0], picture.mask)

    def _updates(self) -> tuple[int, int]:
        """How often each step descends the losses, and the length of a diffusion run with as many updates in all.

        A flow model's steps crowd at high noise, so few of them fall in the losses' window.
        """
        if not self._clock.is_flow:
            return 1, len(self._schedule)
        active_steps = max(1, sum(map(self._losses_are_active, self._schedule)))
        repeats = math.ceil(_MIN_UPDATES / active_steps)
        window = self._method.loss_window
        return repeats, round(repeats * active_steps / (window.end - window.start))

    def _micro_batches(self, step: Step) -> Iterator[tuple[list[int], list[_PictureState]]]:
        """The lettered pictures and their rows, as many at a time as go through one pass."""
        size = max(1, _LATENT_PIXELS_PER_PASS // math.prod(step.grid))
        for first in range(0, len(self._pictures), size):
            pictures = self._pictures[first : first + size]
            yield [picture.row for picture in pictures], pictures

    def _is_active(self, progress: float) -> bool:
        if self._pictures and self._losses_are_active(progress):
            return True
        return any(self._prior_is_active(progress, picture) for picture in self._pictures)

    def _losses_are_active(self, progress: float) -> bool:
        has_losses = bool(self._method.character_losses or self._method.word_losses)
        return has_losses and self._clock.fraction(progress) in self._method.loss_window

    def _prior_is_active(self, progress: float, picture: _PictureState) -> bool:
        return self._method.uses_prior and self._clock.fraction(progress) in picture.hold

    def _first_hold(self) -> Window:
        """The prior's window, as far as it is known before the texts have a size."""
        if self._as_version_1:
            return Window(PUBLISHED_WINDOW.start, self._settings.hold or PUBLISHED_WINDOW.end)
        has_losses = self._method.character_losses or self._method.word_losses
        end = self._settings.hold or (self._method.loss_window.start if has_losses else None)  # Losses follow it.
        return hold_window(end, [self._clock.fraction(progress) for progress in self._schedule])

    def _warn_if_too_few_steps(self) -> None:
        active_steps = sum(map(self._is_active, self._schedule))
        repeats, _ = self._updates()
        if active_steps * repeats < _MIN_ACTIVE_STEPS and not self._method.uses_prior:  # The prior needs only one.
            logger.warning(
                "Too few steps for lettering: it acts on %d of this run's %d, and needs %d to be reliable. "
                "Use more steps.",
                active_steps,
                len(self._schedule),
                _MIN_ACTIVE_STEPS,
            )


def _wanted_texts(
    texts: Sequence[str],
    token_positions: Sequence[Sequence[int]],
    bounds: Sequence[Box],
    prompt_colours: Sequence[str | None],
    settings: Lettering,
    layout: Layout,
) -> list[WantedText]:
    """Gives each of a prompt's texts its share of the settings."""
    fonts = for_each_text(settings.fonts, len(texts), layout.font)
    colours = for_each_text(settings.text_colour, len(texts), AUTO_COLOUR)
    wanted = []
    for index, words in enumerate(texts):
        prompt_colour = prompt_colours[index] if prompt_colours else None
        text = WantedText(
            words,
            token_positions[index],
            place=parse_corners(settings.boxes[index]) if settings.boxes else None,
            bounds=bounds[index] if bounds else WHOLE,
            font=fonts[index],
            colour=parse_colour(colours[index]) or parse_colour(prompt_colour or AUTO_COLOUR),
        )
        wanted.append(text)
    return wanted


def _align_pictures(step: Step, pictures: Sequence[_PictureState], repeats: int, step_count: int) -> Tensor:
    """New latents for a step that holds just these pictures."""
    targets = [picture.targets for picture in pictures]
    masks = torch.stack([picture.mask for picture in pictures])
    latents = step.latents
    for _ in range(repeats):
        latents, results = align(step.with_latents(latents), targets, masks, step_count, pictures[0].updates)
        for picture in pictures:
            picture.updates += 1
    for picture, picture_results in zip(pictures, results, strict=True):
        if picture.trace:
            picture.trace.add_loss_results(step.progress, picture_results)
    return latents


def _boxes_of(regions: Sequence[TextRegion]) -> tuple[Box, ...]:
    """In the order of the picture's texts."""
    glyphs_by_index = {}
    for region in regions:
        glyphs_by_index.update(region.texts)
    return tuple(glyphs_by_index[index].outline.bounds for index in sorted(glyphs_by_index))
