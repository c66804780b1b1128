"""Pictures of a concept while it is being learned."""

from stratype.backends.protocols import PipelineBackbone
from stratype.concepts.concept import Concept
from stratype.generation.pictures import Picture
from stratype.generation.request import Request
from stratype.generation.run import generate_pictures
from stratype.generation.settings import SamplingConfig

_PREVIEWS_PER_RUN = 4
_MIN_STEPS_BETWEEN = 25
_MAX_SAMPLING_STEPS = 20


def preview_due(step: int, steps: int) -> bool:
    interval = max(_MIN_STEPS_BETWEEN, steps // _PREVIEWS_PER_RUN)
    return step % interval == 0 or step == steps


def draw_previews(backbone: PipelineBackbone, concept: Concept, caption: str, size: int) -> list[Picture]:
    """One of the training captions, from the same two seeds each time."""
    steps = min(backbone.spec.steps, _MAX_SAMPLING_STEPS)
    sampling = SamplingConfig(seed=0, count=2, steps=steps, width=size, height=size, plain=True)
    request = Request(prompts=[caption], concepts=[concept], text=None, sampling=sampling)
    return list(generate_pictures(backbone, request))
