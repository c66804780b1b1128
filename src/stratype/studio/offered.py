"""Which settings and methods the page offers for a model. It goes by what the `ModelSpec` says that it can do."""

from stratype.core.spec import ModelSpec
from stratype.generation.mixing import shape_ranges
from stratype.lettering.methods import Method
from stratype.settings import choices


def sampling_settings(spec: ModelSpec) -> list[str]:
    """The fields of `SamplingConfig` that can act on one picture."""
    is_offered = {
        "seed": True,
        "steps": True,
        "guidance": not spec.ignores_guidance,
        "true_cfg": spec.takes_true_cfg,
        "width": True,
        "height": True,
        "negative_prompt": spec.takes_true_cfg or not spec.has_distilled_guidance,
        "scheduler": True,
        "timestep_spacing": spec.prediction_type != "flow",
        "clip_skip": spec.reads_clip_tokens,
        "plain": True,
    }
    return [name for name in is_offered if is_offered[name]]


def lettering_methods(spec: ModelSpec) -> list[str]:
    return [method for method in choices(Method) if method != "edges" or spec.edge_controlnet]


def default_range(spec: ModelSpec) -> str:
    """The selector of the layers that carry shape. Where those are not known, it is the middle one of a sweep."""
    ranges = shape_ranges(spec)
    for selector in ranges:
        if spec.layers.select(selector) == spec.layers.groups.get("shape"):
            return selector
    return ranges[(len(ranges) - 1) // 2]
