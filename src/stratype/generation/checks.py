"""The first checks of a request against a model. Imports no torch, so that the command line refuses at once."""

from collections.abc import Sequence

from stratype.concepts.fitting import ConceptOutline, check_fits
from stratype.core.layers import POOLED
from stratype.core.spec import ModelSpec
from stratype.errors import StratypeError, option
from stratype.generation.prompts import PicturePrompt, read_prompts
from stratype.generation.request import Prompts, Request, check_combinations
from stratype.generation.settings import SamplingConfig
from stratype.glyphs.shaping import check_font


def checked_prompts(request: Request, spec: ModelSpec) -> list[PicturePrompt]:
    """The prompts of a request whose settings, selectors and concepts suit the model."""
    check_combinations(request)
    check_sampling(request.sampling, spec)
    for font in request.lettering.fonts:
        check_font(font)
    prompts = read_prompts_for(spec, request)
    check_routes_and_concepts(prompts, request.concepts, spec)
    return prompts


def read_prompts_for(spec: ModelSpec, request: Request, negatives: Prompts | None = None) -> list[PicturePrompt]:
    """`read_prompts`, with only the syntax that means something to this model."""
    if request.concepts and not spec.reads_concepts:
        check_fits(request.concepts[0], spec)  # Its refusal says more than the one for a mention would.
    prose_for = None if spec.reads_clip_tokens else spec.family.title
    return read_prompts(request, spec.added_tokens, negatives, prose_for)


def check_sampling(sampling: SamplingConfig, spec: ModelSpec) -> None:
    """Refuses settings that suit some models, but not this one."""
    title = spec.family.title
    multiple = spec.side_multiple
    for side in (sampling.width, sampling.height):
        if side and side % multiple:
            raise StratypeError(
                f"With {title}, a picture's sides must be multiples of {multiple}: "
                f"try {side // multiple * multiple}, not {side}."
            )
    if sampling.scheduler and sampling.scheduler not in spec.schedulers:
        raise StratypeError(f"{title} cannot sample with {sampling.scheduler}. It takes {', '.join(spec.schedulers)}.")
    if sampling.clip_skip != 1 and not spec.reads_clip_tokens:
        raise StratypeError(f"{option('clip_skip')} means nothing to {title}, whose layers do not read CLIP's tokens.")
    if sampling.true_cfg is not None and not spec.takes_true_cfg:
        advice = "This one takes no guidance" if spec.has_distilled_guidance else f"Here, use {option('guidance')}"
        raise StratypeError(f"{option('true_cfg')} is for models like FLUX.1 dev, with two scales. {advice}.")


def check_routes_and_concepts(
    prompts: Sequence[PicturePrompt], concepts: Sequence[ConceptOutline], spec: ModelSpec
) -> None:
    for route in prompts[0].routes:
        spec.layers.resolve(route.selector)
    for route in prompts[0].regions:
        if spec.layers.resolve(route.selector) == (POOLED,):
            raise StratypeError(f"{POOLED} conditions the whole picture, so {route.selector.source!r} has no layers.")
    for concept in concepts:
        check_fits(concept, spec)
