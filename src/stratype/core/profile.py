"""The defaults that a checkpoint carries beside its weights, in `stratype.json`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from stratype.core.lora import TunedModules
from stratype.core.selectors import ALWAYS, Selector
from stratype.errors import StratypeError
from stratype.settings import MAX_STEPS
from stratype.textfiles import read_text
from stratype.validation import suggestion, validated

PROFILE_FILE = "stratype.json"

Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class TuningProfile:
    """How `learn --tune` trains. The defaults are ED-LoRA's (Gu et al. 2023)."""

    rank: Annotated[int, Field(ge=1, le=128)] = 4
    modules: TunedModules = "attention"
    optimiser: Literal["adam", "muon"] = "adam"
    learning_rate: Annotated[float, Field(ge=1e-8, le=1)] = 1e-4
    vector_learning_rate: Annotated[float, Field(ge=1e-8, le=1)] = 1e-3
    batch_size: Annotated[int, Field(ge=1, le=1024)] = 4
    steps: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """The most that a run takes unasked. By default, they go by the number of photos."""
    noise_range: tuple[Share, Share] | None = None
    """The timesteps to train on, as shares of all."""
    align_photos: bool = False
    """Whether to bring a subject to the same place, size and tilt in each photo."""
    preserved_prompts: Sequence[str] = ()
    """Each step then has one more sample, which holds the model to what it draws for one of these."""
    preservation_weight: Annotated[float, Field(ge=0, le=100)] = 1.0

    def __post_init__(self) -> None:
        if self.noise_range and self.noise_range[1] - self.noise_range[0] < 0.01:
            raise StratypeError(f"The noise range must run from low to high, unlike {list(self.noise_range)}.")


@dataclass(frozen=True)
class Profile:
    """Whatever is left out comes from the model's family, or from the paper."""

    steps: Annotated[int, Field(ge=1, le=MAX_STEPS)] | None = None
    guidance: Annotated[float, Field(ge=0, le=100)] | None = None
    groups: Mapping[str, str] = field(default_factory=dict)
    """Selectors for `shape` and `coarse`."""
    isolate_regions: bool = False
    """Whether a region that is as large as the model's own pictures is isolated without being asked."""
    learning_rate: Annotated[float, Field(ge=1e-8, le=1)] | None = None
    learning_steps: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """The most steps of XTI that a run takes unasked."""
    tuning: TuningProfile = TuningProfile()
    captions: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Caption templates for `subject` and `style`, with `{}` for the concept."""
    words: Sequence[str] = ()
    """All the words that a model of a small world knows, in lower case."""
    edge_controlnet: str | None = None
    """The folder or file of the model's own Canny ControlNet. `read` takes it to lie beside the profile."""

    def __post_init__(self) -> None:
        _check_keys("groups", self.groups, ("shape", "coarse"))
        _check_keys("captions", self.captions, ("subject", "style"))
        for group, selector in self.groups.items():
            if Selector.parse(selector).window != ALWAYS:
                raise StratypeError(f"The group {group} must be a selector with no window, not {selector!r}.")
        for kind, captions in self.captions.items():
            if not captions or not all("{}" in caption for caption in captions):
                raise StratypeError(f"The {kind} captions must be a list of texts, each with {{}} for the concept.")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            profile: Self = validated(cls, json.loads(read_text(path)), "the file")
        except (OSError, ValueError, RecursionError) as error:
            raise StratypeError(f"{path} is not a model profile. {str(error).rstrip('.')}.") from error
        if profile.edge_controlnet:
            return replace(profile, edge_controlnet=str(path.parent.absolute() / profile.edge_controlnet))
        return profile


def _check_keys(name: str, values: Mapping[str, object], known: Sequence[str]) -> None:
    for key in values:
        if key not in known:
            raise StratypeError(f"There is no key {key!r} in {name}. {suggestion(key, known)}")
