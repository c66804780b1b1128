"""What a run of pictures is asked for. Imports no torch, so that `--dry-run` answers at once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Final, get_args

from stratype.core.schedulers import check_lcm_steps
from stratype.errors import StratypeError, option
from stratype.generation.settings import MaskRedraws, SamplingConfig
from stratype.lettering.settings import Lettering

if TYPE_CHECKING:
    from PIL.Image import Image

    from stratype.concepts.concept import Concept
    from stratype.generation.recipes import Recipe

AUTO: Final = "auto"

Prompts = str | Sequence[str]
"""One prompt for every picture, or one for each."""
Text = str | Sequence[str] | None
"""The words to letter, several such texts, `"auto"` for those that the prompt asks for, or `None`."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """As a front end builds it. `resolve` checks it against a model."""

    prompts: Sequence[str]
    layers: Sequence[tuple[str, Prompts]] = ()
    """Prompts by selector. Where two claim a layer, the later wins."""
    regions: Sequence[tuple[str, Prompts]] = ()
    """Prompts by place. Where two overlap, the later wins, and either wins over `layers`."""
    concepts: Sequence["Concept"] = ()
    text: Text = AUTO
    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    lettering: Lettering = field(default_factory=Lettering)
    verify: bool = False
    """Read the lettering back, and try other seeds where it is wrong."""
    controlnet: str | None = None
    """The ControlNet of the `edges` method, where it is not the model's usual one."""
    image: "Image | None" = None
    """A picture to start from."""
    mask: "Image | None" = None
    """Marks where `image` is to be redrawn."""
    mask_redraws: MaskRedraws | None = None
    """Which part of `mask` is redrawn, where the mask itself does not tell."""
    crops_inpainting: bool = False
    """Crop and scale `image` and `mask` to the working size, and return that size, as recipes of version 1 did."""
    letters_as_version_1: bool = False
    """Place and paint the texts as recipes of version 1 did."""
    redrawn: "Recipe | None" = None
    """The recipe that this request came from. It says which texts its picture's draft had right."""

    @property
    def route_prompts(self) -> list[Prompts]:
        """Those of the layers, and then those of the regions."""
        return [prompts for _, prompts in (*self.layers, *self.regions)]


def check_combinations(request: Request) -> None:
    """Refuses settings that go together on no model."""
    if request.sampling.scheduler == "lcm" and request.sampling.steps:
        check_lcm_steps(request.sampling.steps)
    if request.image is None and (request.mask is not None or request.sampling.strength):
        raise StratypeError(
            f"{option('mask')} and {option('strength')} say how to redraw a picture. Give it with {option('image')}."
        )
    if request.mask_redraws and request.mask is None:
        raise StratypeError(f"{option('mask_redraws')} says how to read a mask. Give it with {option('mask')}.")
    if request.mask_redraws not in (None, *get_args(MaskRedraws)):
        raise StratypeError(f"{option('mask_redraws')} is one of {', '.join(get_args(MaskRedraws))}.")
    if request.controlnet and request.lettering.method != "edges":
        raise StratypeError(f"{option('controlnet')} is used by {option('text_method', 'edges')} alone.")
