"""Steer a frozen Stable Diffusion model from the inside.

Names are imported on first use, so that the command line starts without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stratype.concepts.concept import Concept as Concept
    from stratype.concepts.files import load_concept as load_concept
    from stratype.concepts.files import save_concept as save_concept
    from stratype.errors import StratypeError as StratypeError
    from stratype.generation.drawing import generate as generate
    from stratype.generation.mixing import mix as mix
    from stratype.generation.mixing import sweep as sweep
    from stratype.generation.pictures import Picture as Picture
    from stratype.generation.steering import steer as steer
    from stratype.inversion.learning import Progress as Progress
    from stratype.inversion.learning import learn as learn
    from stratype.inversion.objective import Attempt as Attempt
    from stratype.lettering.settings import Lettering as Lettering
    from stratype.model.loading import load_pipeline as load_pipeline
else:
    _HOMES = {
        "Concept": "concepts.concept",
        "load_concept": "concepts.files",
        "save_concept": "concepts.files",
        "StratypeError": "errors",
        "generate": "generation.drawing",
        "mix": "generation.mixing",
        "sweep": "generation.mixing",
        "Picture": "generation.pictures",
        "steer": "generation.steering",
        "Progress": "inversion.learning",
        "learn": "inversion.learning",
        "Attempt": "inversion.objective",
        "Lettering": "lettering.settings",
        "load_pipeline": "model.loading",
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'stratype' has no attribute {name!r}")
        return getattr(import_module(f"stratype.{_HOMES[name]}"), name)
