"""Pictures of a concept while it is being learned."""

from stratype.backends.protocols import PipelineBackbone
from stratype.concepts.concept import Concept
from stratype.core.schedulers import SchedulerName
from stratype.generation.pictures import Picture
from stratype.generation.request import Request
from stratype.generation.run import generate_pictures
from stratype.generation.settings import SamplingConfig

_EARLY_STEP = 25
_STEPS_BETWEEN = 100
_MAX_SAMPLING_STEPS = 8


def preview_due(step: int, steps: int) -> bool:
    return step % _STEPS_BETWEEN == 0 or step in (_EARLY_STEP, steps)


def draw_previews(backbone: PipelineBackbone, concept: Concept, caption: str, size: int) -> list[Picture]:
    """One of the training captions, from the same seed each time. It costs about as much as two steps of learning."""
    steps = min(backbone.spec.steps, _MAX_SAMPLING_STEPS)
    scheduler: SchedulerName | None = "dpm++" if steps < backbone.spec.steps else None
    sampling = SamplingConfig(seed=0, steps=steps, scheduler=scheduler, width=size, height=size, plain=True)
    request = Request(prompts=[caption], concepts=[concept], text=None, sampling=sampling)
    return list(generate_pictures(backbone, request))
