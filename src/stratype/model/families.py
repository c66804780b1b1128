"""What sets SD 1, SD 2 and SDXL apart, as data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Family:
    name: str
    title: str
    widths: tuple[int, ...]
    """The width of each text encoder in the released models."""
    groups: Mapping[str, str]
    """The `shape` and `coarse` layers, as selectors. `look` and `fine` are the rest."""
    sweep: tuple[str, ...]
    """Ever wider sets of layers for the shape, from the middle outwards."""
    steps: int
    guidance: float
    canny: str | None = None
    """The Hub name of a ControlNet for edges."""


_PAPER_GROUPS = {"shape": "IN08-OUT03", "coarse": "IN07-OUT05"}  # P+, section 8.1
_XL_GROUPS = {"shape": "IN04-OUT00,OUT02-OUT05,POOLED", "coarse": "IN07-OUT02,POOLED"}  # Style is in OUT01: B-LoRA
_PAPER_SWEEP = ("MID", "MID-OUT03", "IN08-OUT03", "IN07-OUT03", "IN07-OUT05", "IN07-OUT08", "IN04-OUT08", "all")
_XL_SWEEP = ("MID", "MID-OUT00", "IN07-OUT00", "IN04-OUT00,POOLED", "IN04-OUT00,OUT02-OUT05,POOLED", "all")

SD1 = Family("sd1", "SD 1", (768,), _PAPER_GROUPS, _PAPER_SWEEP, 50, 7.5, "lllyasviel/sd-controlnet-canny")
SD2 = Family("sd2", "SD 2", (1024,), _PAPER_GROUPS, _PAPER_SWEEP, 50, 7.5)
SDXL = Family("sdxl", "SDXL", (768, 1280), _XL_GROUPS, _XL_SWEEP, 50, 5.0, "diffusers/controlnet-canny-sdxl-1.0")
FAMILIES = {family.name: family for family in (SD1, SD2, SDXL)}


def family_of(unet_config: Mapping[str, Any]) -> Family:
    """Tell the family from the U-Net's structure rather than its size, so that miniatures belong to one too."""
    if unet_config.get("addition_embed_type") == "text_time":
        return SDXL
    return SD2 if unet_config.get("use_linear_projection") else SD1
