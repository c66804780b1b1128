"""The one generation path: a checked request becomes batches for the backend's sampler, and those become pictures."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, groupby, islice
from typing import NamedTuple

from PIL import Image

from stratype.backends.protocols import PipelineBackbone, PromptBatch, Sampler, SamplerOptions
from stratype.concepts.embedding import concept_vectors, concept_weights
from stratype.concepts.provenance import warn_if_learned_elsewhere
from stratype.core.conditioning import ConceptVectors
from stratype.core.step import StepHook
from stratype.distributed import broadcast, map_across, num_processes
from stratype.generation.canvases import Canvas, first_canvas, lettering_of_one, small_text_canvas
from stratype.generation.notices import report
from stratype.generation.pictures import Picture
from stratype.generation.prompts import PicturePrompt
from stratype.generation.recipes import Recipe, asks_for_same_picture, write_recipe
from stratype.generation.request import Request
from stratype.generation.resolve import CheckedRequest, resolve
from stratype.generation.surroundings import WithinSurroundings
from stratype.glyphs.boxes import clipped
from stratype.lettering.drafts import already_right, reads_drafts
from stratype.lettering.edges import edge_control
from stratype.lettering.guidance import GlyphGuidance, LeftAlone, Lettered
from stratype.lettering.layout import Layout
from stratype.lettering.reading import misread
from stratype.lettering.settings import Lettering
from stratype.loading.components import load_controlnet
from stratype.settings import MAX_SEED

logger = logging.getLogger(__name__)

RETRIES = 3
_RETRY_STRIDE = 1_000_003  # Far from the seeds of the run's other pictures.

OnProgress = Callable[[float], object]
"""Hears what share of a batch's steps is done. It may raise to abandon the run, which leaves the model clean."""


class PictureBatch(NamedTuple):
    """A prompt and a seed for each picture."""

    prompts: Sequence[PicturePrompt]
    seeds: Sequence[int]


class Drawn(NamedTuple):
    """A picture at its finished size, after one pass or more."""

    image: Image.Image
    lettered: Lettered
    blanked: bool


def generate_pictures(
    backbone: PipelineBackbone,
    request: Request,
    on_progress: OnProgress = lambda _: None,
    hooks: Sequence[StepHook] = (),
) -> "Generation":
    """For a front end whose model is already loaded."""
    checked = resolve(request, backbone.spec)
    report(checked.notices)
    return Generation(backbone, checked, on_progress, hooks)


class Generation:
    """Yields each picture as it is finished, in the order of prompts, then seeds. `hooks` act after any lettering."""

    def __init__(
        self,
        backbone: PipelineBackbone,
        checked: CheckedRequest,
        on_progress: OnProgress = lambda _: None,
        hooks: Sequence[StepHook] = (),
    ) -> None:
        self.backbone = backbone
        self.checked = checked
        self._request = checked.request
        self._on_progress = on_progress
        self._hooks = hooks
        self._first_seed = broadcast(checked.request.sampling.seed_or_random())
        for concept in checked.request.concepts:
            warn_if_learned_elsewhere(concept, backbone.spec.identity)
        self._vectors = concept_vectors(backbone, checked.request.concepts)
        self._weights = concept_weights(backbone, checked.request.concepts)
        self._controlnet = load_controlnet(checked.controlnet, backbone.pipe) if checked.controlnet else None
        whole = Canvas(checked.layout, checked.request.lettering, checked.init_image)
        self._first_canvas = lru_cache(maxsize=1)(partial(first_canvas, whole, checked.request, backbone.spec))
        self._sampler = self._sampler_for(whole)

    def __len__(self) -> int:
        return len(self.checked.prompts) * self._request.sampling.count

    def __iter__(self) -> Iterator[Picture]:
        """Under a launcher each process samples one batch at a time, and every process gets all the pictures."""
        batches = self._batches()
        while one_each := list(islice(batches, num_processes())):
            yield from chain.from_iterable(map_across(self._finished, one_each))

    def _sampler_for(self, canvas: Canvas) -> Sampler:
        init_image = canvas.init_image
        options = SamplerOptions(
            steps=self.checked.steps,
            guidance=self.checked.guidance,
            true_cfg=self._request.sampling.true_cfg,
            width=canvas.layout.width,
            height=canvas.layout.height,
            scheduler=self._request.sampling.scheduler,
            timestep_spacing=self._request.sampling.timestep_spacing,
            image=init_image.image if init_image else None,
            mask=init_image.mask if init_image else None,
            strength=init_image.strength if init_image else None,
            controlnet=self._controlnet,
        )
        return self.backbone.sampler(options)

    def _batches(self) -> Iterator[PictureBatch]:
        """Only prompts that need the same padding, pipeline and canvas share a batch, so it changes no picture."""
        sampling = self._request.sampling
        seeds = (_wrapped(self._first_seed + index) for index in range(len(self)))

        def batch_key(prompt: PicturePrompt) -> tuple[object, ...]:
            length = self.backbone.padded_length(prompt.prompts, self._vectors)
            canvas = self._first_canvas(prompt.texts)
            return length, bool(prompt.texts), canvas.close_up, canvas.lettering

        for _, alike in groupby(self.checked.prompts, batch_key):
            queue = chain.from_iterable([prompt] * sampling.count for prompt in alike)
            while prompts := list(islice(queue, sampling.batch_size)):
                yield PictureBatch(prompts, list(islice(seeds, len(prompts))))

    def _finished(self, batch: PictureBatch) -> list[Picture]:
        pictures = []
        for prompt, picture in zip(batch.prompts, self._sample(batch), strict=True):
            if _reads_wrong(picture):
                picture = self._retry(prompt, picture)
            for text in picture.misread:
                if not text.checked:
                    logger.warning("With seed %d, %s.", picture.seed, text)
            if picture.blanked:
                logger.warning("The model's safety checker blanked the picture of seed %d.", picture.seed)
            pictures.append(picture)
        return pictures

    def _sample(self, batch: PictureBatch) -> list[Picture]:
        canvas = self._first_canvas(batch.prompts[0].texts)
        pictures = []
        left_alone = [self._texts_to_leave(prompt, seed, canvas) for prompt, seed in zip(*batch, strict=True)]
        first_pass = self._draw(canvas, batch, self._on_progress, left_alone)
        for prompt, seed, drawn, given in zip(*batch, first_pass, left_alone, strict=True):
            if given is None and drawn.lettered.left_alone:
                drawn = self._with_draft_confirmed(drawn, prompt, seed, canvas)
            if not self._request.letters_as_version_1:
                drawn = self._with_small_texts_redrawn(drawn, prompt, seed, canvas)
            pictures.append(self._picture(prompt, seed, drawn, canvas))
        return pictures

    def _texts_to_leave(self, prompt: PicturePrompt, seed: int, canvas: Canvas) -> LeftAlone:
        """A redrawn picture goes by its recipe, so that it does not depend on whether a reader is installed."""
        recorded = self._request.redrawn
        if (
            recorded
            and "left_alone" in recorded
            and asks_for_same_picture(recorded, self._recipe(prompt, seed, canvas))
        ):
            return tuple(recorded["left_alone"])
        return None if reads_drafts(self.backbone.spec, canvas.lettering) else ()

    def _with_draft_confirmed(self, drawn: Drawn, prompt: PicturePrompt, seed: int, canvas: Canvas) -> Drawn:
        """A text can still go wrong after its draft. The picture is then drawn again, with every text lettered."""
        bounds = [clipped(region, canvas.picture_layout.bounds) for region in prompt.text_regions]
        left_alone = drawn.lettered.left_alone
        if set(left_alone) <= set(already_right(drawn.image, prompt.texts, bounds)):
            for index in left_alone:
                logger.info("With seed %d the model spelled %r right, so it is left alone.", seed, prompt.texts[index])
            return drawn
        logger.info("With seed %d a text went wrong after its draft, so the picture is drawn again.", seed)
        [redrawn] = self._draw(canvas, PictureBatch([prompt], [seed]), lambda _: self._on_progress(1))
        return redrawn

    def _draw(
        self, canvas: Canvas, batch: PictureBatch, on_progress: OnProgress, left_alone: Sequence[LeftAlone] = ()
    ) -> list[Drawn]:
        """One pass of the sampler."""
        prompts = [canvas.prompt(prompt) for prompt in batch.prompts]
        texts = [prompt.texts for prompt in prompts]
        as_version_1 = self._request.letters_as_version_1
        lettering_hook = None
        control = None
        if texts[0] and self._controlnet:
            control = edge_control(texts, batch.seeds, canvas.lettering, canvas.layout, as_version_1)
        elif texts[0]:
            lettering_hook = glyph_guidance(
                self.backbone,
                prompts,
                self._vectors,
                canvas.lettering,
                canvas.layout,
                as_version_1,
                canvas.ink_colour,
                left_alone,
            )

        sampler = self._sampler_for(canvas) if canvas.close_up or canvas.is_mending else self._sampler
        prompt_batch = PromptBatch(prompts, self._vectors, self._request.sampling.clip_skip, self._weights)
        hooks = [self._within_surroundings(lettering_hook, canvas), *self._hooks] if lettering_hook else self._hooks
        samples = sampler.sample(prompt_batch, batch.seeds, hooks, control, on_progress)

        results = [Lettered()] * len(prompts)
        if lettering_hook:
            results = lettering_hook.results
        elif control:
            results = [Lettered(each, maps.boxes) for each, maps in zip(texts, control.maps, strict=True)]

        drawn = []
        for sample, lettered in zip(samples, results, strict=True):
            image = sample.image if sample.blanked else canvas.picture(sample.image)
            boxes = tuple(map(canvas.in_picture, lettered.boxes))
            drawn.append(Drawn(image, replace(lettered, boxes=boxes), sample.blanked))
        return drawn

    def _within_surroundings(self, hook: StepHook, canvas: Canvas) -> StepHook:
        init_image = canvas.init_image
        if init_image is None or init_image.mask is None or self._request.letters_as_version_1:
            return hook
        is_known_throughout = canvas.ink_colour is not None  # The old lettering is erased, and the board is to stay.
        mask = Image.new("L", init_image.mask.size) if is_known_throughout else init_image.mask
        return WithinSurroundings(hook, self.backbone, init_image.image, mask)

    def _with_small_texts_redrawn(self, drawn: Drawn, prompt: PicturePrompt, seed: int, first: Canvas) -> Drawn:
        """Each text that was too small for the latents is lettered again in a close-up, where the first pass put it."""
        boxes = list(drawn.lettered.boxes)
        for index, placed in enumerate(drawn.lettered.boxes):
            text = prompt.texts[index]
            lettering = lettering_of_one(self._request.lettering, index, placed)
            canvas = small_text_canvas(drawn.image, text, lettering, first, self.backbone.spec, self.checked.steps)
            if canvas is None or drawn.blanked or index in drawn.lettered.left_alone:
                continue
            logger.info("Redrawing %r in a close-up, since its type is small.", text)
            last_prompt = prompt.at_end(self.checked.steps) if canvas.is_mending else prompt
            batch = PictureBatch([replace(last_prompt, texts=(text,))], [seed])
            [redrawn] = self._draw(canvas, batch, lambda _: self._on_progress(1))
            [boxes[index]] = redrawn.lettered.boxes or [placed]
            drawn = redrawn._replace(lettered=replace(drawn.lettered, boxes=tuple(boxes)))
        return drawn

    def _recipe(self, prompt: PicturePrompt, seed: int, canvas: Canvas) -> Recipe:
        recipe = write_recipe(self.backbone, self.checked, prompt, seed, self._sampler.scheduler_facts)
        if canvas.is_mending:  # Its default strength follows the steps, which a redraw may change.
            recipe["sampling"]["strength"] = self._request.sampling.strength
        return recipe

    def _picture(self, prompt: PicturePrompt, seed: int, drawn: Drawn, canvas: Canvas) -> Picture:
        recipe = self._recipe(prompt, seed, canvas)
        if drawn.blanked:
            return Picture(drawn.image, recipe, blanked=True)
        lettered = drawn.lettered
        if lettered.left_alone:
            recipe["left_alone"] = list(lettered.left_alone)
        wrong = []
        if self._request.verify:
            boxes = lettered.boxes or [canvas.picture_layout.bounds] * len(prompt.texts)  # Too few steps place nothing.
            wrong = misread(drawn.image, prompt.texts, boxes, self._request.lettering.boxes, lettered.left_alone)
        return Picture(drawn.image, recipe, lettered.texts, lettered.boxes, misread=tuple(wrong), trace=lettered.trace)

    def _retry(self, prompt: PicturePrompt, first: Picture) -> Picture:
        """The first picture of other seeds that reads right, or else the picture that was asked for."""
        wrong = ", ".join(str(text) for text in first.misread if text.checked)
        for attempt in range(1, RETRIES + 1):
            seed = _wrapped(first.seed + attempt * _RETRY_STRIDE)
            [picture] = self._sample(PictureBatch([prompt], [seed]))
            if not _reads_wrong(picture) and not picture.blanked:
                logger.info("With seed %d, %s. Seed %d reads right, and takes its place.", first.seed, wrong, seed)
                return picture
        logger.warning("The text is still wrong after %d more seeds. With seed %d, %s.", RETRIES, first.seed, wrong)
        return first


def glyph_guidance(
    backbone: PipelineBackbone,
    prompts: Sequence[PicturePrompt],
    vectors: ConceptVectors,
    lettering: Lettering,
    layout: Layout,
    as_version_1: bool = False,
    default_colour: str | None = None,
    left_alone: Sequence[LeftAlone] = (),
) -> GlyphGuidance:
    """The hook that letters these prompts' texts. It is told where each text lies among its prompt's tokens."""
    token_positions = []
    colours = []
    for prompt in prompts:
        spellings = map(prompt.spelling_of, prompt.texts)
        token_positions.append([backbone.token_positions(prompt.base, vectors, *spelling) for spelling in spellings])
        colours.append([colour or default_colour for colour in prompt.text_colours])
    texts = [prompt.texts for prompt in prompts]
    text_bounds = [prompt.text_regions for prompt in prompts]
    return GlyphGuidance(texts, token_positions, lettering, layout, text_bounds, colours, as_version_1, left_alone)


def _reads_wrong(picture: Picture) -> bool:
    return any(text.checked for text in picture.misread)


def _wrapped(seed: int) -> int:
    return seed % (MAX_SEED + 1)
