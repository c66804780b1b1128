"""What a run of pictures is asked for. Imports no torch, so that `--dry-run` answers at once."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, get_args

from stratype.errors import StratypeError
from stratype.generation.scripts import AUTO, Prompts, Script, Text, write_scripts
from stratype.generation.settings import MaskRedraws, Sampling
from stratype.lettering.settings import Lettering

if TYPE_CHECKING:
    from PIL.Image import Image

    from stratype.concepts.concept import Concept


@dataclass(frozen=True, kw_only=True)
class Request:
    prompts: Sequence[str]
    layers: Sequence[tuple[str, Prompts]] = ()
    concepts: Sequence["Concept"] = ()
    text: Text = AUTO
    sampling: Sampling = field(default_factory=Sampling)
    lettering: Lettering = field(default_factory=Lettering)
    verify: bool = False
    """Read the lettering back, and try other seeds where it is wrong."""
    controlnet: str | None = None
    """The ControlNet of the `edges` method, where it is not the family's."""
    image: "Image | None" = None
    """A picture to start from."""
    mask: "Image | None" = None
    """Marks where `image` is to be redrawn."""
    mask_redraws: MaskRedraws | None = None
    """Which part of `mask` is redrawn, where the mask itself does not tell."""

    def scripts(self, tokens: Collection[str] = (), *, all_used: bool = True) -> list[Script]:
        """Check the request, and give a script for each prompt. The arguments are as in `write_scripts`."""
        if self.image is None and (self.mask is not None or self.sampling.strength):
            raise StratypeError("--mask and --strength say how to redraw a picture. Give it with --image.")
        if self.mask_redraws and self.mask is None:
            raise StratypeError("--mask-redraws says how to read a mask. Give it with --mask.")
        if self.mask_redraws not in (None, *get_args(MaskRedraws)):
            raise StratypeError(f"--mask-redraws is one of {', '.join(get_args(MaskRedraws))}.")
        if self.controlnet and self.lettering.method != "edges":
            raise StratypeError("--controlnet is used by --text-method edges alone.")
        return write_scripts(
            self.prompts,
            layers=self.layers,
            negative=self.sampling.negative_prompt or None,
            text=self.text,
            concepts=[concept.name for concept in self.concepts],
            plain=self.sampling.plain,
            tokens=tokens,
            all_used=all_used,
        )
