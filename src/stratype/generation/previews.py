"""Pictures of a concept while it is being learned."""

from stratype.generation.drawing import Drawing
from stratype.generation.pictures import Picture
from stratype.generation.request import Request
from stratype.generation.settings import Sampling
from stratype.inversion.learning import Progress
from stratype.inversion.lesson import Lesson
from stratype.model.model import Model

_PREVIEWS_A_RUN, _LEAST_GAP, _MOST_STEPS = 4, 25, 20


def preview_due(progress: Progress) -> bool:
    return progress.step % max(_LEAST_GAP, progress.steps // _PREVIEWS_A_RUN) == 0 or progress.step == progress.steps


def draw_previews(model: Model, lesson: Lesson, progress: Progress) -> list[Picture]:
    """The lesson's first caption, from the same two seeds each time."""
    steps = min(model.steps, _MOST_STEPS)
    sampling = Sampling(seed=0, count=2, steps=steps, width=lesson.size, height=lesson.size, plain=True)
    request = Request(prompts=[lesson.captions[0][0].source], concepts=[progress.concept], text=None, sampling=sampling)
    return list(Drawing(model, request))
