"""The one generation path: a checked request becomes batches for the backend's sampler, and those become pictures."""

import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, groupby, islice
from typing import NamedTuple

from stratype.backends.protocols import PipelineBackbone, PromptBatch, Sample, SamplerOptions
from stratype.concepts.embedding import concept_vectors, concept_weights
from stratype.concepts.provenance import warn_if_learned_elsewhere
from stratype.core.conditioning import ConceptVectors
from stratype.core.step import StepHook
from stratype.distributed import broadcast, map_across, num_processes
from stratype.generation.notices import report
from stratype.generation.pictures import Picture
from stratype.generation.prompts import PicturePrompt
from stratype.generation.recipes import write_recipe
from stratype.generation.request import Request
from stratype.generation.resolve import CheckedRequest, resolve
from stratype.lettering.edges import edge_boxes, edge_map
from stratype.lettering.guidance import GlyphGuidance, Lettered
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
        self._sampler = backbone.sampler(self._sampler_options())

    def __len__(self) -> int:
        return len(self.checked.prompts) * self._request.sampling.count

    def __iter__(self) -> Iterator[Picture]:
        """Under a launcher each process samples one batch at a time, and every process gets all the pictures."""
        batches = self._batches()
        while one_each := list(islice(batches, num_processes())):
            yield from chain.from_iterable(map_across(self._finished, one_each))

    def _sampler_options(self) -> SamplerOptions:
        checked = self.checked
        init_image = checked.init_image
        return SamplerOptions(
            steps=checked.steps,
            guidance=checked.guidance,
            width=checked.layout.width,
            height=checked.layout.height,
            scheduler=self._request.sampling.scheduler,
            timestep_spacing=self._request.sampling.timestep_spacing,
            image=init_image.image if init_image else None,
            mask=init_image.mask if init_image else None,
            strength=init_image.strength if init_image else None,
            controlnet=load_controlnet(checked.controlnet, self.backbone.pipe) if checked.controlnet else None,
        )

    def _batches(self) -> Iterator[PictureBatch]:
        """Only prompts that need the same padding and pipeline share a batch, so that batching changes no picture."""
        sampling = self._request.sampling
        seeds = (_wrapped(self._first_seed + index) for index in range(len(self)))

        def batch_key(prompt: PicturePrompt) -> tuple[int, bool]:
            return self.backbone.padded_length(prompt.prompts, self._vectors), bool(prompt.texts)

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
        lettering = self._request.lettering
        layout = self.checked.layout
        is_lettered = bool(batch.prompts[0].texts)
        lettering_hook = None
        edges = []
        if is_lettered and self.checked.controlnet:
            edges = [edge_map(prompt.texts, lettering, layout) for prompt in batch.prompts]
        elif is_lettered:
            lettering_hook = glyph_guidance(
                self.backbone, batch.prompts, self._vectors, lettering, layout, self._request.letters_as_version_1
            )

        prompts = PromptBatch(batch.prompts, self._vectors, self._request.sampling.clip_skip, self._weights)
        hooks = [lettering_hook, *self._hooks] if lettering_hook else self._hooks
        samples = self._sampler.sample(prompts, batch.seeds, hooks, edges, self._on_progress)

        if lettering_hook:
            lettered = lettering_hook.results
        else:
            lettered = [Lettered(prompt.texts, edge_boxes(prompt.texts, lettering, layout)) for prompt in batch.prompts]
        return list(map(self._picture, batch.prompts, batch.seeds, samples, lettered))

    def _picture(self, prompt: PicturePrompt, seed: int, sample: Sample, lettered: Lettered) -> Picture:
        recipe = write_recipe(self.backbone, self.checked, prompt, seed, self._sampler.scheduler_facts)
        if sample.blanked:
            return Picture(sample.image, recipe, blanked=True)
        init_image = self.checked.init_image
        image = init_image.inpainting.paste(sample.image) if init_image and init_image.inpainting else sample.image
        boxes = lettered.boxes or [self.checked.layout.bounds] * len(prompt.texts)  # Too few steps place nothing.
        wrong = misread(image, prompt.texts, boxes) if self._request.verify else []
        return Picture(image, recipe, lettered.texts, lettered.boxes, misread=tuple(wrong), trace=lettered.trace)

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
) -> GlyphGuidance:
    """The hook that letters these prompts' texts. It is told where each text lies among its prompt's tokens."""
    token_positions = []
    for prompt in prompts:
        spellings = map(prompt.spelling_of, prompt.texts)
        token_positions.append([backbone.token_positions(prompt.base, vectors, *spelling) for spelling in spellings])
    texts = [prompt.texts for prompt in prompts]
    text_bounds = [prompt.text_regions for prompt in prompts]
    colours = [prompt.text_colours for prompt in prompts]
    return GlyphGuidance(texts, token_positions, lettering, layout, text_bounds, colours, as_version_1)


def _reads_wrong(picture: Picture) -> bool:
    return any(text.checked for text in picture.misread)


def _wrapped(seed: int) -> int:
    return seed % (MAX_SEED + 1)
