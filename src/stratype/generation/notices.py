"""What a user should be told about a request that is sound. Nothing that they asked for is dropped in silence."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from stratype.core.layers import POOLED
from stratype.core.prompts import Route
from stratype.core.regions import WHOLE_PICTURE
from stratype.core.schedulers import FEW_STEPS, SchedulerName
from stratype.core.selectors import ALWAYS, Selector
from stratype.core.spec import ModelSpec
from stratype.errors import option
from stratype.generation.prompts import PicturePrompt, with_breaks
from stratype.generation.request import AUTO, Request
from stratype.generation.settings import SamplingConfig
from stratype.lettering.settings import Lettering
from stratype.prompts.finding.texts import passed_over

logger = logging.getLogger(__name__)

_MOST_NAMED = 3
_FEWEST_STEPS: dict[SchedulerName | None, int] = {"pndm": FEW_STEPS + 1, "dpm++-karras": 6, "dpm++-2m-sde-karras": 9}
"""These extrapolate from earlier steps, and overshoot when the steps are long. The limits are as seen on `mini`."""


class Notice(NamedTuple):
    level: int
    text: str


def info(text: str) -> Notice:
    return Notice(logging.INFO, text)


def warning(text: str) -> Notice:
    return Notice(logging.WARNING, text)


def report(notices: Iterable[Notice], lowest_level: int = logging.INFO) -> None:
    for notice in dict.fromkeys(notices):
        if notice.level >= lowest_level:
            logger.log(notice.level, "%s", notice.text)


def about_prompts(request: Request, pictures: Sequence[PicturePrompt]) -> Iterator[Notice]:
    yield from _foreign_syntax(pictures)
    if request.text == AUTO:
        yield from _quotations_passed_over(pictures)
    has_lettering_options = request.verify or request.lettering != Lettering()
    if has_lettering_options and not any(picture.texts for picture in pictures):
        yield warning(
            f"There is no text to letter, so the lettering options do nothing. Give it with {option('text')}."
        )


def about_regions(pictures: Sequence[PicturePrompt], spec: ModelSpec) -> Iterator[Notice]:
    """Names the prompts that regions hide. The base prompt is still of use if it asks for a text."""
    picture = pictures[0]
    if not picture.regions:
        return
    if picture.base.source and not picture.texts:
        base = Route(Selector.parse("all"), picture.base)
        if _is_hidden(base, picture.regions, spec):
            yield warning("The regions cover the picture, so the main prompt does nothing. Put the scene in each.")
    for index, route in enumerate(picture.all_routes):
        later_regions = picture.all_routes[max(index + 1, len(picture.routes)) :]
        if _is_hidden(route, later_regions, spec):
            yield warning(
                f"The prompt for {route.selector.source!r} does nothing, since regions cover it. "
                "A region can keep to some layers, as in left:shape."
            )


def _is_hidden(route: Route, regions: Sequence[Route], spec: ModelSpec) -> bool:
    lasting = [other for other in regions if other.selector.window in (ALWAYS, route.selector.window)]
    for layer in spec.layers.resolve(route.selector):
        covering = [other.region for other in lasting if layer in spec.layers.resolve(other.selector)]
        if layer == POOLED and route.region == WHOLE_PICTURE:
            return False
        if not route.region.is_covered_by(covering):
            return False
    return True


def about_unknown_words(pictures: Sequence[PicturePrompt], spec: ModelSpec) -> Iterator[Notice]:
    if not spec.profile.words:
        return
    used = set[str]().union(*(picture.words for picture in pictures))
    if unknown := sorted(used.difference(spec.profile.words)):
        yield warning(f"This model does not know: {', '.join(unknown)}. Its README.md lists its words.")


def about_guidance(guidance: float, steps: int, sampling: SamplingConfig, spec: ModelSpec) -> Iterator[Notice]:
    is_family_default = sampling.guidance is None and spec.profile.guidance is None
    if spec.has_distilled_guidance:
        if sampling.negative_prompt and (sampling.true_cfg or 1) == 1:
            advice = f" It needs {option('true_cfg')} above 1." if spec.takes_true_cfg else ""
            yield warning(
                f"This model has its guidance distilled into it, so the negative prompt does nothing.{advice}"
            )
        if spec.ignores_guidance and guidance > 1:
            yield warning(f"This model is distilled to run without guidance, so {option('guidance')} does nothing.")
    elif guidance <= 1:
        if sampling.negative_prompt:
            yield warning(f"At a guidance of {guidance:g} the negative prompt does nothing. It needs more than 1.")
        if 0 < guidance < 1:  # Turbo's model card writes 0 for none.
            yield warning(f"A guidance of {guidance:g} is taken as 1, which turns it off.")
    elif is_family_default and steps <= FEW_STEPS:
        yield info(f"The guidance is {guidance:g}. A Turbo, Lightning or LCM model needs {option('guidance')} 1 to 2.")


def about_scheduler(scheduler: SchedulerName | None, steps: int) -> Iterator[Notice]:
    fewest = _FEWEST_STEPS.get(scheduler, 1)
    if steps < fewest:
        yield warning(f"{scheduler} is unstable with fewer than {fewest} steps. Try {option('scheduler', 'euler')}.")


def _foreign_syntax(pictures: Sequence[PicturePrompt]) -> Iterator[Notice]:
    notes: list[str] = []
    for picture in pictures:
        for prompt in picture.prompts:
            notes += prompt.notes
    notes = list(dict.fromkeys(notes))
    yield from map(warning, notes[:_MOST_NAMED])
    if len(notes) > _MOST_NAMED:
        yield warning(f"{len(notes) - _MOST_NAMED} more pieces of other tools' syntax are read as words.")


def _quotations_passed_over(pictures: Sequence[PicturePrompt]) -> Iterator[Notice]:
    quotations: list[str] = []
    for picture in pictures:
        for prompt in (picture.base, *(route.prompt for route in picture.all_routes)):
            texts = [quotation.text for quotation in passed_over(prompt.source)]
            quotations += [text for text in texts if with_breaks(text) not in picture.texts]
    quotations = list(dict.fromkeys(quotations))
    if not quotations:
        return
    named = ", ".join(repr(text[:40]) for text in quotations[:_MOST_NAMED])
    if len(quotations) > _MOST_NAMED:
        named += f" and {len(quotations) - _MOST_NAMED} more"
    yield info(f"Not lettering {named}: the prompt does not say that it is written. {option('text')} would letter it.")
