"""Steer a frozen Stable Diffusion model from the inside.

Names are imported on first use, so that the command line starts without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stratype.api.drawing import generate as generate
    from stratype.api.drawing import mix as mix
    from stratype.api.drawing import steer as steer
    from stratype.api.drawing import sweep as sweep
    from stratype.api.exporting import export_concept as export_concept
    from stratype.api.learning import learn as learn
    from stratype.api.learning import predict as predict
    from stratype.api.steps import SamplingStep as SamplingStep
    from stratype.api.verifying import verify as verify
    from stratype.concepts.concept import Concept as Concept
    from stratype.concepts.files import load_concept as load_concept
    from stratype.concepts.files import save_concept as save_concept
    from stratype.concepts.inspection import inspect_concept as inspect_concept
    from stratype.errors import StratypeError as StratypeError
    from stratype.generation.pictures import Picture as Picture
    from stratype.lettering.reading import ReadBack as ReadBack
    from stratype.lettering.settings import Lettering as Lettering
    from stratype.loading.pipelines import load_pipeline as load_pipeline
    from stratype.training.loop import Progress as Progress
    from stratype.training.objective import Attempt as Attempt

    __version__: str
else:
    _HOMES = {
        "Concept": "concepts.concept",
        "load_concept": "concepts.files",
        "save_concept": "concepts.files",
        "export_concept": "api.exporting",
        "inspect_concept": "concepts.inspection",
        "predict": "api.learning",
        "StratypeError": "errors",
        "generate": "api.drawing",
        "mix": "api.drawing",
        "sweep": "api.drawing",
        "verify": "api.verifying",
        "ReadBack": "lettering.reading",
        "Picture": "generation.pictures",
        "steer": "api.drawing",
        "SamplingStep": "api.steps",
        "Progress": "training.loop",
        "learn": "api.learning",
        "Attempt": "training.objective",
        "Lettering": "lettering.settings",
        "load_pipeline": "loading.pipelines",
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("stratype")
        if name not in _HOMES:
            raise AttributeError(f"module 'stratype' has no attribute {name!r}")
        return getattr(import_module(f"stratype.{_HOMES[name]}"), name)
