"""The one generation path: a request becomes steered calls of a stock pipeline, and those become pictures."""

import logging
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice
from typing import Any

import torch
from PIL import Image, ImageOps

from stratype.concepts.concept import Concept
from stratype.errors import StratypeError
from stratype.generation.canvas import Canvas
from stratype.generation.pictures import Picture
from stratype.generation.pipelines import make_pipeline
from stratype.generation.recipes import write_recipe
from stratype.generation.request import Request
from stratype.generation.schedulers import make_scheduler
from stratype.generation.scripts import AUTO, Layers, Prompts, Script, Text, report_foreign_syntax, report_passed_over
from stratype.generation.settings import FEW_STEPS, MaskRedraws, Sampling
from stratype.generation.steering import check_concepts, steering
from stratype.lettering.boxes import WHOLE
from stratype.lettering.edges import edge_boxes, edge_map
from stratype.lettering.letterer import Lettered, check_fit, check_options
from stratype.lettering.reading import misread, require_reader
from stratype.lettering.settings import Lettering
from stratype.model.crew import Crew
from stratype.model.loading import load_controlnet
from stratype.model.model import Model, Pipeline
from stratype.prompts.encoding import tokenise
from stratype.settings import MAX_SEED

RETRIES = 3
_RETRY_STRIDE = 1_000_003  # Far from the seeds of the run's other pictures.

OnStep = Callable[[float], object]
"""Hears what share of a batch's steps is done. It may raise to abandon the drawing, which leaves the model clean."""

_Batch = tuple[list[Script], list[int]]
"""A script and a seed for each picture."""

logger = logging.getLogger(__name__)


def generate(
    pipe: Pipeline,
    prompt: Prompts,
    *,
    layers: Layers = (),
    concepts: Sequence[Concept] = (),
    text: Text = AUTO,
    lettering: Lettering | None = None,
    verify: bool = False,
    controlnet: str | None = None,
    image: Image.Image | None = None,
    mask: Image.Image | None = None,
    mask_redraws: MaskRedraws | None = None,
    **sampling: Any,
) -> list[Picture]:
    """Draw pictures as the command line does, in the order of prompts, then seeds. `sampling` is as in `Sampling`."""
    request = Request(
        prompts=[prompt] if isinstance(prompt, str) else prompt,
        layers=list(layers.items()) if isinstance(layers, Mapping) else layers,
        concepts=concepts,
        text=text,
        sampling=Sampling(**sampling),
        lettering=lettering or Lettering(),
        verify=verify,
        controlnet=controlnet,
        image=image and ImageOps.exif_transpose(image),
        mask=mask and ImageOps.exif_transpose(mask),
        mask_redraws=mask_redraws,
    )
    return list(Drawing(Model(pipe), request))


class Drawing:
    """Checks a whole request when it is made, and yields each picture as it is finished."""

    def __init__(self, model: Model, request: Request, on_step: OnStep = lambda _: None) -> None:
        scripts = request.scripts(model.pipe.tokenizer.get_added_vocab())
        self.model, self.canvas, sampling = model, Canvas.of(request, model.size, model.cell), request.sampling
        self.seed = secrets.randbelow(2**32) if sampling.seed is None else sampling.seed
        self.steps = sampling.steps or model.steps
        guidance = model.guidance if sampling.guidance is None else sampling.guidance
        width, height, strength = self.canvas.width, self.canvas.height, self.canvas.strength
        settled = replace(sampling, steps=self.steps, guidance=guidance, strength=strength)
        if request.mask is None:
            self.request = replace(request, sampling=replace(settled, width=width, height=height))
        else:
            self.request = replace(request, sampling=settled, mask=self.canvas.full_mask, mask_redraws="white")
        _report_canvas(self.canvas, request.image)
        _report_guidance(model, sampling, guidance)
        self._layout = request.lettering, width, height, self.canvas.region
        if self.canvas.strength and self.steps * self.canvas.strength < 1:
            raise StratypeError(f"A strength of {self.canvas.strength} leaves none of the {self.steps} steps.")
        if model.unet.config.in_channels != model.unet.config.out_channels and request.mask is None:
            raise StratypeError("This is an inpainting model. Give it an --image and a --mask.")
        check_concepts(model, request.concepts)
        report_foreign_syntax(scripts)
        if request.text == AUTO:
            report_passed_over(scripts)
        said = (word for script in scripts for word in script.words)
        if model.profile.words and (unknown := sorted(set(said).difference(model.profile.words))):
            logger.warning("This model does not know: %s. Its README.md lists its words.", ", ".join(unknown))
        self.scripts = [self._letterable(script) for script in scripts]
        lettered = any(script.texts for script in self.scripts)
        if not any(script.texts for script in scripts) and (request.verify or request.lettering != Lettering()):
            logger.warning("There is no text to letter, so the lettering options do nothing. Give it with --text.")
        if request.verify and lettered:
            require_reader()
        self._controlnet = self._load_controlnet() if lettered and request.lettering.method == "edges" else None
        self._scheduler = make_scheduler(
            model.pipe.scheduler, sampling.scheduler, self.steps, sampling.timestep_spacing
        )
        self._on_step = on_step

    def __len__(self) -> int:
        return len(self.scripts) * self.request.sampling.count

    def __iter__(self) -> Iterator[Picture]:
        crew, batches = Crew(self, Drawing, self.model, self.request), self._batches()
        while shares := list(islice(batches, crew.size)):
            yield from chain.from_iterable(crew.map(Drawing._finish, shares))

    def here(self) -> Iterator[Picture]:
        """The same pictures, all drawn in this process, for a caller that has hooks on the model."""
        return chain.from_iterable(map(self._finish, self._batches()))

    def _finish(self, batch: _Batch) -> list[Picture]:
        drawn = zip(batch[0], self._draw(*batch), strict=True)
        pictures = [self._retry(script, picture) if _reads_wrong(picture) else picture for script, picture in drawn]
        for picture in pictures:
            for unchecked in (text for text in picture.misread if not text.checked):
                logger.warning("With seed %d, %s.", picture.seed, unchecked)
            if picture.blanked:
                logger.warning("The model's safety checker blanked the picture of seed %d.", picture.seed)
        return pictures

    def _batches(self) -> Iterator[_Batch]:
        """Only scripts that need the same padding and pipeline share a batch, so that batching changes no picture."""
        count, vectors = self.request.sampling.count, {own.name: own.vectors for own in self.request.concepts}
        seeds = ((self.seed + index) % (MAX_SEED + 1) for index in range(len(self)))

        def kind(script: Script) -> tuple[int, bool]:
            return len(tokenise(self.model, script.prompts, vectors)[script.prompt][0]), bool(script.texts)

        for _, alike in groupby(self.scripts, kind):
            queue = (script for script in alike for _ in range(count))
            while batch := list(islice(queue, self.request.sampling.batch_size)):
                yield batch, list(islice(seeds, len(batch)))

    def _draw(self, scripts: Sequence[Script], seeds: Sequence[int]) -> list[Picture]:
        request, canvas = self.request, self.canvas
        controlnet = self._controlnet if scripts[0].texts else None
        arguments = canvas.arguments(len(seeds))
        if controlnet is not None:
            edges = [edge_map(script.texts, *self._layout) for script in scripts]
            arguments["control_image" if canvas.task else "image"] = edges
        pipe = make_pipeline(self.model, canvas.task, self._scheduler, controlnet)
        mentioned = {name for script in scripts for name in script.mentions}
        concepts = [concept for concept in request.concepts if concept.name in mentioned]
        lettering = request.lettering if controlnet is None else None
        clip_skip = request.sampling.clip_skip
        with steering(Model(pipe), scripts, concepts, clip_skip, lettering, canvas.region, sliced=True) as run:
            output = pipe(
                **run.inputs,
                **arguments,
                num_inference_steps=self.steps,
                guidance_scale=request.sampling.guidance,
                generator=[torch.Generator().manual_seed(seed) for seed in seeds],
                callback_on_step_end=self._after_step,
            )
            self.model.pipe.maybe_free_model_hooks()  # With offloading, the VAE would stay on the GPU.
        lettered = run.letterer.results if run.letterer else [self._edged(script.texts) for script in scripts]
        blanked = output.get("nsfw_content_detected") or [False] * len(seeds)
        return list(map(self._picture, scripts, seeds, output.images, lettered, blanked))

    def _after_step(self, pipe: Pipeline, step: int, _timestep: Any, _tensors: Any) -> dict[str, Any]:
        self._on_step((step + 1) / pipe.num_timesteps)
        return {}

    def _edged(self, texts: tuple[str, ...]) -> Lettered:
        return Lettered(texts, edge_boxes(texts, *self._layout)) if texts else Lettered()

    def _picture(self, script: Script, seed: int, drawn: Image.Image, lettered: Lettered, blanked: bool) -> Picture:
        recipe = write_recipe(self.model, self.request, script, seed, self._scheduler)
        if blanked:
            return Picture(drawn, recipe, blanked=True)
        image = self.canvas.finish(drawn)
        places = lettered.boxes or [self.canvas.region or WHOLE] * len(script.texts)  # Too few steps place nothing.
        wrong = misread(image, script.texts, places) if self.request.verify else []
        return Picture(image, recipe, lettered.texts, lettered.boxes, misread=tuple(wrong), trace=lettered.trace)

    def _retry(self, script: Script, first: Picture) -> Picture:
        """The first picture of other seeds that reads right, or else the picture that was asked for."""
        wrong = ", ".join(str(text) for text in first.misread if text.checked)
        for attempt in range(1, RETRIES + 1):
            [picture] = self._draw([script], [(first.seed + attempt * _RETRY_STRIDE) % (MAX_SEED + 1)])
            if not _reads_wrong(picture) and not picture.blanked:
                logger.info(
                    "With seed %d, %s. Seed %d reads right, and takes its place.", first.seed, wrong, picture.seed
                )
                return picture
        logger.warning("The text is still wrong after %d more seeds. With seed %d, %s.", RETRIES, first.seed, wrong)
        return first

    def _letterable(self, script: Script) -> Script:
        """Text that cannot be drawn is an error if it was asked for, and is left to the model if we inferred it."""
        if not script.texts:
            return script
        check_options(script.texts, self.request.lettering, self.canvas.region)
        try:
            check_fit(self.model, script.texts, *self._layout)
        except StratypeError as error:
            if script.texts_required:
                raise
            logger.warning("Drawing %r without lettering. %s", script.prompt.source, error)
            return replace(script, texts=())
        logger.info("Lettering %s.", " and ".join(map(repr, script.texts)))
        return script

    def _load_controlnet(self) -> Any:
        family = self.model.family
        if not (name := self.request.controlnet or (family.canny if self.model.widths == family.widths else None)):
            raise StratypeError("We know of no edge ControlNet for this model. Name one with --controlnet.")
        return load_controlnet(name, self.model.pipe)


def _reads_wrong(picture: Picture) -> bool:
    return any(text.checked for text in picture.misread)


def _report_canvas(canvas: Canvas, image: Image.Image | None) -> None:
    if canvas.mask is not None:
        logger.info("The mask redraws %.3g%% of the picture.", round(100 * canvas.redrawn_share, 2))
    if image is not None and image.size != (canvas.width, canvas.height):
        afterwards = "" if canvas.mask is None else ", and the new part is scaled to fit it"
        logger.info("The %d×%d picture is redrawn at %d×%d%s.", *image.size, canvas.width, canvas.height, afterwards)


def _report_guidance(model: Model, sampling: Sampling, guidance: float) -> None:
    if model.unet.config.time_cond_proj_dim is not None:
        if sampling.negative_prompt:
            logger.warning("This model has its guidance distilled into it, so the negative prompt does nothing.")
    elif guidance <= 1:
        if sampling.negative_prompt:
            logger.warning("At a guidance of %g the negative prompt does nothing. It needs more than 1.", guidance)
        if guidance < 1 and guidance != 0:  # Turbo's model card writes 0 for none.
            logger.warning("A guidance of %g is taken as 1, which turns it off.", guidance)
    elif sampling.guidance is None and model.profile.guidance is None and (sampling.steps or model.steps) <= FEW_STEPS:
        logger.info("The guidance is %g. A Turbo, Lightning or LCM model needs --guidance 1 to 2.", guidance)
